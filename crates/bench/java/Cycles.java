import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.*;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import org.apache.curator.framework.*;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.*;
import org.apache.curator.framework.recipes.nodes.GroupMember;
import org.apache.curator.framework.recipes.shared.SharedValue;
import org.apache.curator.retry.BoundedExponentialBackoffRetry;
import org.apache.curator.x.discovery.*;
import org.apache.zookeeper.KeeperException;

/** Curator's side of ours/cycles.rs. */
class Cycles extends Bench {
    static final String SERVICE = "api";
    static final byte[] DATA = new byte[100];

    interface Cycle {
        void run(long lap) throws Exception;
    }

    /** One thread's cycle. */
    static Cycle cycle(String job, CuratorFramework client) throws Exception {
        switch (job) {
            case "Mutex":
                InterProcessMutex mutex = new InterProcessMutex(client, path);
                return lap -> lockAndRelease(mutex);
            case "NewKey":
                return lap -> lockAndRelease(new InterProcessMutex(client, path + "/" + lap));
            case "Semaphore":
                InterProcessSemaphoreV2 semaphore = new InterProcessSemaphoreV2(client, path, size);
                return lap -> semaphore.acquire().close();
            case "WriteLock", "ReadWriteLock":
                InterProcessReadWriteLock lock = new InterProcessReadWriteLock(client, path);
                int writeEvery = job.equals("WriteLock") ? 1 : 10;
                return lap -> lockAndRelease(lap % writeEvery == 0 ? lock.writeLock() : lock.readLock());
            case "MultiLock":
                InterProcessMultiLock all = new InterProcessMultiLock(client, IntStream.range(0, size).mapToObj(i -> path + "/" + i).toList());
                return lap -> lockAndRelease(all);
            case "Election":
                return lap -> {
                    try (LeaderLatch latch = new LeaderLatch(client, path)) {
                        latch.start();
                        latch.await();
                    }
                };
            case "Counter":
                DistributedAtomicLong counter = new DistributedAtomicLong(client, path + "/count", new BoundedExponentialBackoffRetry(5, 200, 29));
                return lap -> {
                    while (!counter.increment().succeeded()) {}
                };
            case "Get":
                return lap -> client.getData().forPath(node(path, lap));
            case "Set":
                return lap -> client.setData().forPath(node(path, lap), new byte[size]);
            case "Mix":
                return lap -> {
                    try {
                        if (lap % 20 >= 4) client.getData().forPath(node(path, lap));
                        else client.setData().withVersion(lap % 20 == 0 ? Integer.MAX_VALUE : -1).forPath(node(path, lap), new byte[size]);
                    } catch (KeeperException.BadVersionException expected) {
                        if (lap % 20 != 0) throw expected;
                    }
                };
            case "SharedSet", "SharedTrySet":
                SharedValue shared = new SharedValue(client, path, DATA);
                shared.start();
                recipes.add(shared);
                if (job.equals("SharedSet")) return lap -> shared.setValue(new byte[size]);
                return lap -> {
                    while (!shared.trySetValue(shared.getVersionedValue(), new byte[size])) {}
                };
            case "Register":
                ServiceDiscovery<Void> registry = registry(client);
                return lap -> {
                    List<ServiceInstance<Void>> instances = IntStream.range(0, size).mapToObj(i -> instance()).toList();
                    for (ServiceInstance<Void> instance : instances) registry.registerService(instance);
                    for (ServiceInstance<Void> instance : instances) registry.unregisterService(instance);
                };
            case "PutOne":
                var queue = Queues.start(Queues.builder(client, null).putInBackground(false));
                return lap -> queue.put(DATA);
            case "Instances":
                ServiceDiscovery<Void> services = registry(client);
                return lap -> {
                    if (services.queryForInstances(SERVICE).size() != size) throw new IllegalStateException("instances are missing");
                };
            case "Group":
                return lap -> joinAndLeave(client, "new-" + lap);
            default:
                throw new IllegalArgumentException(job);
        }
    }

    static void lockAndRelease(InterProcessLock lock) throws Exception {
        lock.acquire();
        lock.release();
    }

    static ServiceInstance<Void> instance() {
        return new ServiceInstance<>(SERVICE, UUID.randomUUID().toString(), "10.0.0.5", 8080, null, null, 0, ServiceType.DYNAMIC, null);
    }

    static ServiceDiscovery<Void> registry(CuratorFramework client) throws Exception {
        ServiceDiscovery<Void> registry = ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath(path).build();
        registry.start();
        recipes.add(registry);
        return registry;
    }

    /** A member has no call to wait on. Until its view has its node, the view shows the local payload. */
    static void joinAndLeave(CuratorFramework client, String id) {
        try (GroupMember member = new GroupMember(client, path, id, DATA)) {
            byte[] local = member.getCurrentMembers().get(id);
            member.start();
            for (Map<String, byte[]> view; (view = member.getCurrentMembers()).size() <= size || view.get(id) == local; ) {
                LockSupport.parkNanos(200_000 + size * 2_000L);
            }
        }
    }

    static double rate(String job) throws Exception {
        AtomicLong begun = new AtomicLong();
        AtomicBoolean isOver = new AtomicBoolean();
        List<Future<?>> running = new ArrayList<>();
        for (int i = 0; i < sessions * tasks; i++) {
            Cycle cycle = cycle(job, clients.get(i % sessions));
            running.add(spawn(() -> {
                while (!isOver.get()) cycle.run(begun.getAndIncrement());
            }));
        }
        long before = reach(begun, 2L * running.size(), running), start = System.nanoTime();
        Thread.sleep(millis);
        double rate = (reach(begun, begun.get() + 1, running) - before) * 1000 / millisSince(start);
        isOver.set(true);
        await(running);
        laps = begun.get();
        return rate;
    }

    static long reach(AtomicLong begun, long wanted, List<Future<?>> running) throws Exception {
        while (begun.get() < wanted) {
            if (running.get(0).isDone()) running.get(0).get();
            Thread.sleep(1);
        }
        return begun.get();
    }

    static double picks() throws Exception {
        ServiceProvider<Void> provider = registry(clients.get(0)).serviceProviderBuilder().serviceName(SERVICE).build();
        provider.start();
        long picks = 0, start = System.nanoTime();
        for (; millisSince(start) < millis; picks += 1000) {
            for (int i = 0; i < 1000; i++) Objects.requireNonNull(provider.getInstance());
        }
        return picks * 1000 / millisSince(start);
    }

    static String node(String path, long lap) {
        return path + "/" + lap % 1024;
    }
}
