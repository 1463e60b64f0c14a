import java.util.concurrent.*;
import java.util.concurrent.atomic.*;
import org.apache.curator.framework.*;
import org.apache.curator.framework.recipes.cache.*;
import org.apache.curator.framework.state.ConnectionState;

/** Curator's side of ours/trees.rs. */
class Trees extends Bench {
    static CuratorCache loaded(CuratorFramework client) throws Exception {
        CuratorCache cache = CuratorCache.build(client, path);
        CountDownLatch ready = new CountDownLatch(1);
        cache.listenable().addListener(CuratorCacheListener.builder().forInitialized(ready::countDown).build());
        cache.start();
        ready.await();
        return cache;
    }

    static double load(int nodes) throws Exception {
        CuratorFramework client = clients.get(0);
        long start = System.nanoTime();
        try (CuratorCache cache = loaded(client)) {
            while (cache.size() < nodes) Thread.sleep(1);
            return millisSince(start);
        }
    }

    static double delete() throws Exception {
        CuratorFramework client = clients.get(0);
        long start = System.nanoTime();
        client.delete().deletingChildrenIfNeeded().forPath(path);
        return millisSince(start);
    }

    /** The clock starts only once Curator has reconnected, so its pause before that is not counted. */
    static double reload(int changes) throws Exception {
        CuratorFramework client = clients.get(0);
        try (CuratorCache cache = loaded(client)) {
            AtomicLong start = new AtomicLong();
            CountDownLatch seen = new CountDownLatch(changes);
            client.getConnectionStateListenable().addListener((same, state) -> {
                if (state == ConnectionState.RECONNECTED) start.compareAndSet(0, System.nanoTime());
            });
            cache.listenable().addListener(CuratorCacheListener.builder().forChanges((old, now) -> seen.countDown()).build());
            System.out.println("loaded");
            seen.await();
            return millisSince(start.get());
        }
    }

    static double[] notifications(int writes) throws Exception {
        CuratorFramework writer = connect();
        try (CuratorCache cache = loaded(clients.get(0))) {
            BlockingQueue<Long> arrivals = new LinkedBlockingQueue<>();
            cache.listenable().addListener(CuratorCacheListener.builder().forChanges((old, now) -> arrivals.add(System.nanoTime())).build());
            double[] samples = new double[writes];
            for (int i = 0; i < writes; i++) {
                long start = System.nanoTime();
                writer.setData().forPath(path, new byte[100]);
                samples[i] = (arrivals.take() - start) / 1e6;
            }
            return samples;
        }
    }
}
