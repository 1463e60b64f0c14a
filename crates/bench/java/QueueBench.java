import java.io.*;
import java.util.*;
import java.util.concurrent.*;
import org.apache.curator.framework.*;
import org.apache.curator.framework.recipes.queue.*;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.ExponentialBackoffRetry;

/** Curator's side of queues.rs, with a lock path. A line is "workload hosts path numbers". */
public class QueueBench {
    static final QueueSerializer<byte[]> BYTES = new QueueSerializer<>() {
        public byte[] serialize(byte[] item) { return item; }
        public byte[] deserialize(byte[] bytes) { return bytes; }
    };
    static final Deque<Closeable> open = new ArrayDeque<>();
    static String hosts, path;

    public static void main(String[] args) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            hosts = words[1];
            path = words[2];
            int[] n = Arrays.stream(words).skip(3).mapToInt(Integer::parseInt).toArray();
            double rate = switch (words[0]) {
                case "drain" -> drain(n[0], n[1], n[2]);
                case "put" -> put(n[0], false);
                case "put-many" -> put(n[0], true);
                default -> throw new IllegalArgumentException(line);
            };
            List<Thread> closers = new ArrayList<>();
            while (!open.isEmpty()) {
                Closeable queue = open.pop(), client = open.pop();
                closers.add(new Thread(() -> {
                    try (client; queue) {} catch (IOException e) { throw new UncheckedIOException(e); }
                }));
            }
            closers.forEach(Thread::start);
            for (Thread closer : closers) closer.join();
            System.gc();
            System.out.println(rate);
        }
        System.exit(0);
    }

    static DistributedQueue<byte[]> queue(QueueConsumer<byte[]> consumer, boolean inBackground) throws Exception {
        CuratorFramework client = CuratorFrameworkFactory.newClient(hosts, 10_000, 10_000, new ExponentialBackoffRetry(100, 3));
        client.start();
        client.blockUntilConnected();
        open.push(client);
        DistributedQueue<byte[]> queue = QueueBuilder.builder(client, consumer, BYTES, path)
                .lockPath(path + "-locks").putInBackground(inBackground).buildQueue();
        open.push(queue);
        return queue;
    }

    /** Items a second, from the first item until the backlog has gone or the time is up. */
    static double drain(int consumers, int backlog, int millis) throws Exception {
        CountDownLatch first = new CountDownLatch(1), left = new CountDownLatch(backlog);
        List<DistributedQueue<byte[]>> queues = new ArrayList<>();
        while (queues.size() < consumers) {
            queues.add(queue(new QueueConsumer<>() {
                public void consumeMessage(byte[] item) {
                    left.countDown();
                    first.countDown();
                }
                public void stateChanged(CuratorFramework client, ConnectionState state) {}
            }, false));
        }
        for (DistributedQueue<byte[]> queue : queues) queue.start();
        first.await();
        long before = left.getCount(), start = System.nanoTime();
        left.await(millis, TimeUnit.MILLISECONDS);
        return (before - left.getCount()) * 1e9 / (System.nanoTime() - start);
    }

    /** Items a second, after one put to warm up. */
    static double put(int items, boolean inBackground) throws Exception {
        DistributedQueue<byte[]> queue = queue(null, inBackground);
        queue.start();
        queue.put(new byte[100]);
        queue.flushPuts(1, TimeUnit.MINUTES);
        long start = System.nanoTime();
        for (int i = 0; i < items; i++) queue.put(new byte[100]);
        queue.flushPuts(1, TimeUnit.MINUTES);
        return items * 1e9 / (System.nanoTime() - start);
    }
}
