import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.*;
import java.util.concurrent.*;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.queue.*;
import org.apache.curator.framework.state.ConnectionState;

/** The commands of Peer that start with "queue-". Each names the kind of queue first. */
class Queues {
    static final QueueSerializer<String> TEXT = new QueueSerializer<>() {
        public byte[] serialize(String item) { return item.getBytes(UTF_8); }
        public String deserialize(byte[] bytes) { return new String(bytes, UTF_8); }
    };
    static final Map<String, BlockingQueue<String>> consumed = new HashMap<>();
    static final Set<String> failed = ConcurrentHashMap.newKeySet();

    static Object answer(CuratorFramework client, String command, String path, String[] args) throws Exception {
        String kind = args[0];
        switch (command) {
            case "queue-put":
                put(client, path, kind, Arrays.copyOfRange(args, 1, args.length));
                return true;
            case "queue-consume": {
                BlockingQueue<String> items = kind.equals("unlocked") ? new SynchronousQueue<>() : new LinkedBlockingQueue<>();
                consumed.put(path, items);
                QueueBuilder<String> builder = builder(client, path, kind, new QueueConsumer<>() {
                    public void consumeMessage(String item) throws InterruptedException {
                        if (item.startsWith("flaky") && failed.add(item)) throw new IllegalStateException(item);
                        items.put(item);
                    }
                    public void stateChanged(CuratorFramework same, ConnectionState state) {}
                });
                QueueBase<String> queue = switch (kind) {
                    case "priority" -> builder.buildPriorityQueue(0);
                    case "delay" -> builder.buildDelayQueue();
                    case "id" -> builder.buildIdQueue();
                    default -> builder.buildQueue();
                };
                queue.start();
                return Peer.keep(path, queue);
            }
            case "queue-next":
                return kind.equals("simple")
                        ? new String(new SimpleDistributedQueue(client, path).take(), UTF_8)
                        : consumed.get(path).poll(60, SECONDS);
            case "queue-consumed":
                return String.join(" ", consumed.get(path));
            case "queue-remove":
                try (var queue = builder(client, path, kind, null).buildIdQueue()) {
                    queue.start();
                    return queue.remove(args[1]);
                }
            default:
                throw new IllegalArgumentException(command);
        }
    }

    /** A kind that starts with "unlocked" has no lock path. */
    static QueueBuilder<String> builder(CuratorFramework client, String path, String kind, QueueConsumer<String> consumer) {
        QueueBuilder<String> builder = QueueBuilder.builder(client, consumer, TEXT, path).putInBackground(false);
        return kind.startsWith("unlocked") ? builder : builder.lockPath(path + "-locks");
    }

    /** The words are a value and its priority, time or id, or for a plain queue the values of one node. */
    static void put(CuratorFramework client, String path, String kind, String[] words) throws Exception {
        QueueBuilder<String> builder = builder(client, path, kind, null);
        switch (kind) {
            case "simple" -> new SimpleDistributedQueue(client, path).offer(words[0].getBytes(UTF_8));
            case "priority" -> {
                try (var queue = builder.buildPriorityQueue(0)) { queue.start(); queue.put(words[0], Integer.parseInt(words[1])); }
            }
            case "delay" -> {
                try (var queue = builder.buildDelayQueue()) { queue.start(); queue.put(words[0], Long.parseLong(words[1])); }
            }
            case "id" -> {
                try (var queue = builder.buildIdQueue()) { queue.start(); queue.put(words[0], words[1]); }
            }
            default -> {
                Iterator<String> values = List.of(words).iterator();
                try (var queue = builder.buildQueue()) { queue.start(); queue.putMulti(() -> values.hasNext() ? values.next() : null); }
            }
        }
    }
}
