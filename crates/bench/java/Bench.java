import java.io.*;
import java.util.*;
import java.util.concurrent.*;
import org.apache.curator.framework.*;
import org.apache.curator.retry.ExponentialBackoffRetry;

/** Curator's side of the benchmark. It answers "job hosts path sessions tasks size millis" with a figure and its laps. */
public class Bench {
    static final ExecutorService threads = Executors.newCachedThreadPool();
    static final List<CuratorFramework> clients = new ArrayList<>();
    /** What is closed after a turn, before the clients are. */
    static final List<Closeable> recipes = new ArrayList<>();
    static String hosts, path;
    static int sessions, tasks, size, millis;
    /** How many cycles the turn has had, if it repeats one. */
    static long laps;

    public static void main(String[] args) {
        try {
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = input.readLine()) != null; ) {
                System.out.println(turn(new Scanner(line), args.length > 0) + " " + laps);
            }
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    static double turn(Scanner line, boolean isQuick) throws Exception {
        String job = line.next();
        hosts = line.next();
        path = line.next();
        sessions = line.nextInt();
        tasks = line.nextInt();
        size = line.nextInt();
        millis = line.nextInt();
        while (clients.size() < sessions) connect();
        laps = 0;
        double figure = measure(job);
        await(close(recipes));
        List<Future<?>> closing = close(clients);
        // Neither its closing nor its garbage may take from the other side's turn.
        if (!isQuick) {
            await(closing);
            System.gc();
        }
        return figure;
    }

    static double measure(String job) throws Exception {
        return switch (job) {
            case "Pick" -> Cycles.picks();
            case "Drain" -> Queues.drain(false);
            case "DrainWithPool" -> Queues.drain(true);
            case "Put" -> Queues.put(false);
            case "PutMany" -> Queues.put(true);
            case "Barrier" -> Waits.barriers();
            case "RegisterAll" -> Waits.registrations();
            case "FirstLock" -> Waits.firstLocks();
            case "Resign" -> Waits.resignations();
            case "Load" -> Trees.load(size);
            case "Reload" -> Trees.reload(size / 500);
            case "Delete" -> Trees.delete();
            case "NotifyMedian" -> percentile(Trees.notifications(size), 50);
            case "NotifyTail" -> percentile(Trees.notifications(size), 99);
            default -> Cycles.rate(job);
        };
    }

    static CuratorFramework connect() throws Exception {
        CuratorFramework client = CuratorFrameworkFactory.newClient(hosts, 10_000, 10_000, new ExponentialBackoffRetry(100, 3));
        client.start();
        client.blockUntilConnected();
        clients.add(client);
        return client;
    }

    static List<Future<?>> close(List<? extends Closeable> open) {
        List<Future<?>> closing = new ArrayList<>();
        for (Closeable one : open) closing.add(spawn(one::close));
        open.clear();
        return closing;
    }

    interface Work {
        void run() throws Exception;
    }

    static Future<?> spawn(Work work) {
        return threads.submit(() -> {
            work.run();
            return null;
        });
    }

    static void await(List<Future<?>> futures) throws Exception {
        for (Future<?> future : futures) future.get();
    }

    static double millisSince(long start) {
        return (System.nanoTime() - start) / 1e6;
    }

    static double percentile(double[] samples, int percent) {
        Arrays.sort(samples);
        return samples[samples.length * percent / 100];
    }
}
