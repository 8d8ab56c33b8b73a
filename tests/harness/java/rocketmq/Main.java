import java.util.Map;
import java.util.Properties;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.namesrv.NamesrvStartup;
import org.apache.rocketmq.proxy.config.Configuration;
import org.apache.rocketmq.proxy.config.ConfigurationManager;
import org.apache.rocketmq.proxy.processor.DefaultMessagingProcessor;
import org.apache.rocketmq.proxy.remoting.RemotingProtocolServer;
import org.apache.rocketmq.remoting.netty.NettyRemotingServer;
import org.apache.rocketmq.remoting.netty.NettyServerConfig;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.ha.DefaultHAService;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Arguments: the desk's port, the name server's settings, the broker's, a user and a password. */
public class Main {
    @SuppressWarnings("deprecation")
    public static void main(String[] args) throws Exception {
        NamesrvStartup.main0(new String[] {"-c", args[1]});
        var broker = BrokerStartup.createBrokerController(new String[] {"-c", args[2]});
        // The port for replicas cannot be bound to loopback, and there are none.
        var replication = DefaultMessageStore.class.getDeclaredField("haService");
        replication.setAccessible(true);
        replication.set(broker.getMessageStore(), new DefaultHAService() {
            @Override
            public void start() {
                groupTransferService.start();
            }
        });
        BrokerStartup.start(broker);

        var login = new AclClientRPCHook(new SessionCredentials(args[3], args[4]));
        var consumer = new DefaultMQPullConsumer("reader", login);
        consumer.setNamesrvAddr(broker.getBrokerConfig().getNamesrvAddr());
        consumer.start();
        var admin = new DefaultMQAdminExt(login, 60_000);
        admin.setNamesrvAddr(broker.getBrokerConfig().getNamesrvAddr());
        admin.start();
        Desk.open(args[0], (verb, topic, out) -> {
            switch (verb) {
                case "create" -> {
                    var parts = topic.split("=");
                    var config = new TopicConfig(parts[0], 4, 4, 6);
                    if (parts.length > 1) {
                        config.setAttributes(Map.of("+message.type", parts[1]));
                    }
                    admin.createAndUpdateTopicConfig(broker.getBrokerAddr(), config);
                }
                case "widen" -> admin.createAndUpdateTopicConfig(broker.getBrokerAddr(), new TopicConfig(topic, 7, 7, 6));
                case "proxy" -> startProxy(topic);
                case "set" -> {
                    var setting = new Properties();
                    setting.put(topic.split("=")[0], topic.split("=")[1]);
                    admin.updateBrokerConfig(broker.getBrokerAddr(), setting);
                }
                default -> {
                    for (var queue : consumer.fetchSubscribeMessageQueues(topic)) {
                        for (var got = consumer.pull(queue, "*", 0, 32); got.getPullStatus() == PullStatus.FOUND;
                                got = consumer.pull(queue, "*", got.getNextBeginOffset(), 32)) {
                            for (var m : got.getMsgFoundList()) {
                                out.add(m.getBody(), m.getProperties(), "key", m.getProperty("sluice-key"),
                                    "tag", m.getTags(), "keys", m.getKeys(), "queue", m.getQueueId());
                            }
                        }
                    }
                }
            }
        });
    }

    /** Starts the remoting side of a proxy in cluster mode, from the settings in this file. */
    private static void startProxy(String settings) throws Exception {
        System.setProperty(Configuration.CONFIG_PATH_PROPERTY, settings);
        ConfigurationManager.initEnv();
        ConfigurationManager.intConfig();
        var processor = DefaultMessagingProcessor.createForClusterMode();
        var server = new RemotingProtocolServer(processor);
        // A proxy has no setting for the address that it binds.
        var inner = RemotingProtocolServer.class.getDeclaredField("defaultRemotingServer");
        var netty = NettyRemotingServer.class.getDeclaredField("nettyServerConfig");
        inner.setAccessible(true);
        netty.setAccessible(true);
        ((NettyServerConfig) netty.get(inner.get(server))).setBindAddress("127.0.0.1");
        processor.start();
        server.start();
    }
}
