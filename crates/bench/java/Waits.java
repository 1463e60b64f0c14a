import java.util.*;
import java.util.concurrent.*;
import java.util.stream.Stream;
import org.apache.curator.framework.*;
import org.apache.curator.framework.recipes.barriers.DistributedDoubleBarrier;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;

/** Curator's side of ours/waits.rs. */
class Waits extends Bench {
    static double barriers() throws Exception {
        double[] samples = new double[size];
        for (int round = 0; round < size; round++) {
            long start = System.nanoTime();
            List<Future<?>> members = new ArrayList<>();
            for (CuratorFramework client : clients) {
                DistributedDoubleBarrier barrier = new DistributedDoubleBarrier(client, path + "/" + round, sessions);
                members.add(spawn(() -> {
                    barrier.enter();
                    barrier.leave();
                }));
            }
            await(members);
            samples[round] = millisSince(start);
        }
        return percentile(samples, 50);
    }

    static double registrations() throws Exception {
        var registry = Cycles.registry(clients.get(0));
        double[] samples = new double[size];
        for (int round = 0; round < size; round++) {
            long start = System.nanoTime();
            var instances = Stream.generate(Cycles::instance).limit(tasks).toList();
            await(instances.stream().<Future<?>>map(it -> spawn(() -> registry.registerService(it))).toList());
            samples[round] = millisSince(start);
            await(instances.stream().<Future<?>>map(it -> spawn(() -> registry.unregisterService(it))).toList());
        }
        return percentile(samples, 50);
    }

    static double firstLocks() throws Exception {
        Thread.sleep(millis);
        double[] samples = new double[sessions];
        for (int i = 0; i < sessions; i++) {
            long start = System.nanoTime();
            InterProcessMutex mutex = new InterProcessMutex(clients.get(i), path);
            mutex.acquire();
            samples[i] = millisSince(start);
            mutex.release();
        }
        return percentile(samples, 50);
    }

    static double resignations() throws Exception {
        List<LeaderLatch> latches = new ArrayList<>();
        for (CuratorFramework client : clients) {
            LeaderLatch latch = new LeaderLatch(client, path);
            latch.start();
            latches.add(latch);
            while (client.getChildren().forPath(path).size() < latches.size()) Thread.sleep(1);
        }
        Thread.sleep(millis);
        double[] samples = new double[sessions - 1];
        for (int i = 0; i < samples.length; i++) {
            Thread.sleep(5);
            long start = System.nanoTime();
            latches.get(i).close();
            latches.get(i + 1).await();
            samples[i] = millisSince(start);
        }
        latches.get(samples.length).close();
        return percentile(samples, 50);
    }
}
