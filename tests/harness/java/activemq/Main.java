import jakarta.jms.ResourceAllocationException;
import jakarta.jms.Session;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import javax.net.ssl.KeyManager;
import javax.net.ssl.KeyManagerFactory;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.broker.SslContext;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;
import org.apache.activemq.command.ActiveMQBytesMessage;
import org.apache.activemq.command.Message;
import org.apache.activemq.security.SimpleAuthenticationPlugin;

/**
 * Arguments: the desk's port, a folder, a user, a password, a connector, and optionally a
 * TLS connector with its certificate and key.
 */
public class Main {
    public static void main(String[] args) throws Exception {
        var broker = new BrokerService();
        broker.setDataDirectory(args[1]);
        broker.setUseJmx(false);
        broker.setAdvisorySupport(false);
        broker.setSchedulerSupport(true);
        var policy = new PolicyEntry();
        policy.setQueue("contract.priority");
        policy.setPrioritizedMessages(true);
        var policies = new PolicyMap();
        policies.setPolicyEntries(List.of(policy));
        broker.setDestinationPolicy(policies);
        var logins = new SimpleAuthenticationPlugin();
        logins.setUserPasswords(Map.of(args[2], args[3]));
        logins.setUserGroups(Map.of(args[2], Set.of()));
        // The first message with the header "refuse" is turned away, as by a full queue.
        var refused = new AtomicBoolean();
        BrokerPlugin refusing = next -> new BrokerFilter(next) {
            @Override
            public void send(ProducerBrokerExchange exchange, Message m) throws Exception {
                if (m.getProperty("refuse") != null && !refused.getAndSet(true)) {
                    throw new ResourceAllocationException("not now");
                }
                super.send(exchange, m);
            }
        };
        broker.setPlugins(new BrokerPlugin[] {logins, refusing});
        broker.addConnector(args[4]);
        if (args.length > 5) {
            broker.setSslContext(new SslContext(keys(Path.of(args[6]), Path.of(args[7])), null, null));
            broker.addConnector(args[5]);
        }
        broker.start();

        var factory = new ActiveMQConnectionFactory(args[2], args[3], "vm://localhost?create=false");
        factory.setWatchTopicAdvisories(false);
        var connection = factory.createConnection();
        connection.setClientID("reader");
        connection.start();
        Desk.open(args[0], (verb, name, out) -> {
            try (var session = connection.createSession(false, Session.CLIENT_ACKNOWLEDGE)) {
                var consumer = verb.equals("topic")
                    ? session.createDurableSubscriber(session.createTopic(name), name)
                    : session.createConsumer(session.createQueue(name));
                ActiveMQBytesMessage last = null;
                for (ActiveMQBytesMessage m; (m = (ActiveMQBytesMessage) consumer.receive(500)) != null; last = m) {
                    var payload = new byte[(int) m.getBodyLength()];
                    m.readBytes(payload);
                    out.add(payload, m.getProperties(), "key", m.getGroupID(), "persistent", m.isPersistent(),
                        "expiration", m.getJMSExpiration(), "correlation_id", m.getJMSCorrelationID());
                }
                if (last != null) {
                    last.acknowledge();
                }
            }
        });
    }

    private static KeyManager[] keys(Path cert, Path key) throws Exception {
        var der = Base64.getMimeDecoder().decode(Files.readString(key).replaceAll("-----.*-----", ""));
        var chain = CertificateFactory.getInstance("X.509").generateCertificates(Files.newInputStream(cert)).toArray(new Certificate[0]);
        var store = KeyStore.getInstance("JKS");
        store.load(null, null);
        store.setKeyEntry("broker", KeyFactory.getInstance(chain[0].getPublicKey().getAlgorithm())
            .generatePrivate(new PKCS8EncodedKeySpec(der)), new char[0], chain);
        var keys = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
        keys.init(store, new char[0]);
        return keys.getKeyManagers();
    }
}
