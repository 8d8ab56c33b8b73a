import java.util.HashMap;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.activemq.artemis.api.core.ActiveMQAddressFullException;
import org.apache.activemq.artemis.api.core.ActiveMQException;
import org.apache.activemq.artemis.api.core.Message;
import org.apache.activemq.artemis.api.core.SimpleString;
import org.apache.activemq.artemis.api.core.client.ActiveMQClient;
import org.apache.activemq.artemis.api.core.client.ClientMessage;
import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.security.CheckType;
import org.apache.activemq.artemis.core.security.Role;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.core.server.ServerSession;
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;
import org.apache.activemq.artemis.core.server.plugin.ActiveMQServerMessagePlugin;
import org.apache.activemq.artemis.core.transaction.Transaction;
import org.apache.activemq.artemis.spi.core.security.ActiveMQSecurityManager;

/** Arguments: the desk's port, an address to listen on, a user and a password. */
public class Main {
    public static void main(String[] args) throws Exception {
        var config = new ConfigurationImpl().setJournalType(JournalType.NIO).setJournalFileSize(1 << 20)
            .setJMXManagementEnabled(false).setMaxDiskUsage(-1)
            .addAcceptorConfiguration("amqp", "tcp://" + args[1] + "?protocols=AMQP")
            .addAcceptorConfiguration("reader", "vm://0");
        // The first message with the header "refuse" is turned away, as by a full address.
        var refused = new AtomicBoolean();
        config.registerBrokerPlugin(new ActiveMQServerMessagePlugin() {
            @Override
            public void beforeSend(ServerSession session, Transaction tx, Message m, boolean direct, boolean noQueue) throws ActiveMQException {
                if (m.getObjectProperty("refuse") != null && !refused.getAndSet(true)) {
                    throw new ActiveMQAddressFullException("not now");
                }
            }
        });
        new EmbeddedActiveMQ().setConfiguration(config).setSecurityManager(new ActiveMQSecurityManager() {
            @Override
            public boolean validateUser(String user, String password) {
                return args[2].equals(user) && args[3].equals(password);
            }

            @Override
            public boolean validateUserAndRole(String user, String password, Set<Role> roles, CheckType type) {
                return validateUser(user, password);
            }
        }).start();

        var factory = ActiveMQClient.createServerLocator("vm://0").createSessionFactory();
        Desk.open(args[0], (verb, name, out) -> {
            try (var session = factory.createSession(args[2], args[3], false, true, true, false, 0)) {
                if (!session.queueQuery(SimpleString.of(name)).isExists()) {
                    return;
                }
                var consumer = session.createConsumer(name);
                session.start();
                for (ClientMessage m; (m = consumer.receive(500)) != null; m.acknowledge()) {
                    var payload = new byte[m.getBodySize()];
                    m.getBodyBuffer().readBytes(payload);
                    var headers = new HashMap<String, Object>();
                    for (var header : m.getPropertyNames()) {
                        headers.put(header.toString(), m.getObjectProperty(header));
                    }
                    out.add(payload, headers, "key", m.getGroupID(), "persistent", m.isDurable());
                }
            }
        });
    }
}
