import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.*;
import java.util.*;
import java.util.concurrent.CountDownLatch;
import java.util.function.BooleanSupplier;
import org.apache.curator.framework.*;
import org.apache.curator.framework.recipes.atomic.*;
import org.apache.curator.framework.recipes.barriers.*;
import org.apache.curator.framework.recipes.leader.*;
import org.apache.curator.framework.recipes.locks.*;
import org.apache.curator.framework.recipes.nodes.GroupMember;
import org.apache.curator.framework.recipes.shared.*;
import org.apache.curator.retry.RetryNTimes;
import org.apache.curator.x.discovery.*;

/** Runs Curator's recipes on command: each line is "command path arguments", and gets one answer. */
public class Peer {
    public static class Zone {
        public String zone;
    }

    static final RetryNTimes RETRY = new RetryNTimes(1000, 5);
    static final Map<String, AutoCloseable> held = new HashMap<>();
    static final Map<String, BooleanSupplier> leads = new HashMap<>();
    static final CountDownLatch revoked = new CountDownLatch(1);
    static CuratorFramework client;
    static GroupMember group;

    public static void main(String[] args) throws Exception {
        client = CuratorFrameworkFactory.newClient(args[0], RETRY);
        client.start();
        client.blockUntilConnected();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        PrintStream output = new PrintStream(System.out, true, UTF_8);
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            output.println(answer(words[0], words[1], Arrays.copyOfRange(words, 2, words.length)));
        }
        System.exit(0);
    }

    static Object answer(String command, String path, String[] args) throws Exception {
        switch (command) {
            case "lock": {
                InterProcessLock lock = lock(args[0], path);
                return keep(path, lock.acquire(Long.parseLong(args[1]), MILLISECONDS) ? lock::release : null);
            }
            case "permit": {
                InterProcessSemaphoreV2 semaphore = new InterProcessSemaphoreV2(client, path, Integer.parseInt(args[0]));
                return keep(path, semaphore.acquire(Long.parseLong(args[1]), MILLISECONDS));
            }
            case "release":
                held.remove(path).close();
                return true;
            case "count-under-lock":
                return countUnderLock(path, args[0], Integer.parseInt(args[1]));
            case "revoked":
                revoked.await();
                return true;
            case "revoke":
                Revoker.attemptRevoke(client, new InterProcessMutex(client, path).getParticipantNodes().iterator().next());
                return true;
            case "stand":
                return args[0].equals("latch") ? latch(path, args[1]) : select(path, args[1]);
            case "leads":
                return leads.get(path).getAsBoolean();
            case "leader":
                return args[0].equals("latch")
                        ? ((LeaderLatch) held.get(path)).getLeader().getId()
                        : ((LeaderSelector) held.get(path)).getLeader().getId();
            case "register": {
                Zone payload = new Zone();
                payload.zone = "java";
                discovery(path).registerService(ServiceInstance.<Zone>builder().name(args[0]).id(args[1]).payload(payload)
                        .address("10.0.0.9").port(9090).uriSpec(new UriSpec("{scheme}://{address}:{port}/{id}")).build());
                return true;
            }
            case "instances": {
                TreeSet<String> found = new TreeSet<>();
                for (ServiceInstance<Zone> it : discovery(path).queryForInstances(args[0])) {
                    found.add(it.buildUriSpec() + " " + it.getPayload().zone + " " + it.isEnabled());
                }
                return found;
            }
            case "payloads": {
                ServiceDiscovery<?> typed = ServiceDiscoveryBuilder.builder(Class.forName(args[1])).client(client).basePath(path).build();
                List<Object> found = new ArrayList<>();
                try {
                    for (ServiceInstance<?> it : typed.queryForInstances(args[0])) found.add(it.getPayload());
                } catch (IOException | ClassCastException unreadable) {
                    return "unreadable";
                }
                return found;
            }
            case "join":
                group = new GroupMember(client, path, args[0], args[1].getBytes(UTF_8));
                group.start();
                return keep(path, group);
            case "members": {
                TreeMap<String, String> members = new TreeMap<>();
                group.getCurrentMembers().forEach((id, payload) -> members.put(id, new String(payload, UTF_8)));
                return members;
            }
            case "set-barrier":
                new DistributedBarrier(client, path).setBarrier();
                return true;
            case "remove-barrier":
                new DistributedBarrier(client, path).removeBarrier();
                return true;
            case "pass-barrier":
                return new DistributedBarrier(client, path).waitOnBarrier(Long.parseLong(args[0]), MILLISECONDS);
            case "enter": {
                DistributedDoubleBarrier barrier = new DistributedDoubleBarrier(client, path, Integer.parseInt(args[0]));
                if (args.length > 1) {
                    // Members leave in the order of their names, which Curator picks at random.
                    java.lang.reflect.Field node = DistributedDoubleBarrier.class.getDeclaredField("ourPath");
                    node.setAccessible(true);
                    node.set(barrier, path + "/" + args[1]);
                }
                barrier.enter();
                return keep(path, barrier::leave);
            }
            case "add-long": {
                DistributedAtomicLong counter = new DistributedAtomicLong(client, path, RETRY);
                for (int i = 0; i < Integer.parseInt(args[0]); i++) {
                    while (!counter.increment().succeeded()) {}
                }
                return counter.get().postValue();
            }
            case "next-cached":
                return new CachedAtomicLong(new DistributedAtomicLong(client, path, RETRY), Integer.parseInt(args[0])).next().postValue();
            case "add-int":
                return new DistributedAtomicInteger(client, path, RETRY).add(Integer.parseInt(args[0])).postValue();
            case "swap-count":
                try (SharedCount count = new SharedCount(client, path, 0)) {
                    count.start();
                    int old = count.getCount();
                    count.setCount(Integer.parseInt(args[0]));
                    return old;
                }
            case "swap-value":
                try (SharedValue value = new SharedValue(client, path, new byte[0])) {
                    value.start();
                    String old = new String(value.getValue(), UTF_8);
                    value.setValue(args[0].getBytes(UTF_8));
                    return old;
                }
            case "create-gzip":
                return client.create().compressed().creatingParentsIfNeeded().forPath(path, (args.length > 0 ? args[0] : "").getBytes(UTF_8));
            case "get-gzip":
                return new String(client.getData().decompressed().forPath(path), UTF_8);
            case "reconfig":
                client.reconfig().withNewMembers(args).forEnsemble();
                return true;
            case "create-null":
                return client.create().creatingParentsIfNeeded().forPath(path, null);
            default:
                if (command.startsWith("queue-")) return Queues.answer(client, command, path, args);
                throw new IllegalArgumentException(command);
        }
    }

    static boolean keep(String path, AutoCloseable hold) {
        if (hold != null) held.put(path, hold);
        return hold != null;
    }

    static InterProcessLock lock(String kind, String path) {
        switch (kind) {
            case "read": return new InterProcessReadWriteLock(client, path).readLock();
            case "write": return new InterProcessReadWriteLock(client, path).writeLock();
            case "semaphore": return new InterProcessSemaphoreMutex(client, path);
            case "multi": return new InterProcessMultiLock(client, List.of(path + "/a", path + "/b"));
            case "revocable":
                InterProcessMutex mutex = new InterProcessMutex(client, path);
                mutex.makeRevocable(asked -> revoked.countDown());
                return mutex;
            default: return new InterProcessMutex(client, path);
        }
    }

    /** Two threads add to a number with no version check, so only the lock keeps it right. */
    static boolean countUnderLock(String path, String counter, int rounds) throws Exception {
        java.util.concurrent.Callable<Boolean> worker = () -> {
            InterProcessMutex mutex = new InterProcessMutex(client, path);
            for (int i = 0; i < rounds; i++) {
                mutex.acquire();
                int count = Integer.parseInt(new String(client.getData().forPath(counter), UTF_8));
                client.setData().forPath(counter, String.valueOf(count + 1).getBytes(UTF_8));
                mutex.release();
            }
            return true;
        };
        for (var done : java.util.concurrent.Executors.newFixedThreadPool(2).invokeAll(List.of(worker, worker))) done.get();
        return true;
    }

    static boolean latch(String path, String id) throws Exception {
        LeaderLatch latch = new LeaderLatch(client, path, id);
        latch.start();
        leads.put(path, latch::hasLeadership);
        return keep(path, latch);
    }

    static boolean select(String path, String id) {
        LeaderSelector selector = new LeaderSelector(client, path, new LeaderSelectorListenerAdapter() {
            public void takeLeadership(CuratorFramework client) throws Exception {
                new CountDownLatch(1).await();
            }
        });
        selector.setId(id);
        selector.start();
        leads.put(path, selector::hasLeadership);
        return keep(path, selector);
    }

    static ServiceDiscovery<Zone> discovery(String base) throws Exception {
        ServiceDiscovery<Zone> discovery = ServiceDiscoveryBuilder.builder(Zone.class).client(client).basePath(base).build();
        discovery.start();
        return discovery;
    }
}
