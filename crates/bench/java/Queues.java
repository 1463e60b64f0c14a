import java.util.*;
import java.util.concurrent.*;
import org.apache.curator.framework.*;
import org.apache.curator.framework.recipes.queue.*;
import org.apache.curator.framework.state.ConnectionState;

/** Curator's side of ours/queues.rs, with a lock path, so that it too delivers at least once. */
class Queues extends Bench {
    static final QueueSerializer<byte[]> BYTES = new QueueSerializer<>() {
        public byte[] serialize(byte[] item) { return item; }
        public byte[] deserialize(byte[] bytes) { return bytes; }
    };

    static QueueBuilder<byte[]> builder(CuratorFramework client, QueueConsumer<byte[]> consumer) {
        return QueueBuilder.builder(client, consumer, BYTES, path).lockPath(path + "-locks");
    }

    static DistributedQueue<byte[]> start(QueueBuilder<byte[]> builder) throws Exception {
        DistributedQueue<byte[]> queue = builder.buildQueue();
        recipes.add(queue);
        queue.start();
        return queue;
    }

    /** Items a second, from the first item until the backlog has gone or the time is up. */
    static double drain(boolean hasPool) throws Exception {
        CountDownLatch first = new CountDownLatch(1), left = new CountDownLatch(size);
        QueueConsumer<byte[]> consumer = new QueueConsumer<>() {
            public void consumeMessage(byte[] item) {
                left.countDown();
                first.countDown();
            }
            public void stateChanged(CuratorFramework client, ConnectionState state) {}
        };
        ExecutorService pool = Executors.newFixedThreadPool(tasks);
        for (CuratorFramework client : clients) {
            start(hasPool ? builder(client, consumer).executor(pool) : builder(client, consumer));
        }
        first.await();
        long before = left.getCount(), start = System.nanoTime();
        left.await(millis, TimeUnit.MILLISECONDS);
        double rate = (before - left.getCount()) * 1000 / millisSince(start);
        pool.shutdownNow();
        return rate;
    }

    /** Items a second, after one put to warm up. */
    static double put(boolean inBackground) throws Exception {
        DistributedQueue<byte[]> queue = start(builder(clients.get(0), null).putInBackground(inBackground));
        queue.put(new byte[100]);
        queue.flushPuts(1, TimeUnit.MINUTES);
        long start = System.nanoTime();
        for (int i = 0; i < size; i++) queue.put(new byte[100]);
        queue.flushPuts(1, TimeUnit.MINUTES);
        return size * 1000 / millisSince(start);
    }
}
