//! Holds the simulator to the truth: the same operations must give the same results and events on it as
//! on the real server.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, try_join_all};
use tokio::task::unconstrained;
use zk_recipes::recipe::Session;
use zk_recipes::{
    Acl, AuthId, Client, ClientBuilder, CreateMode, Credentials, Outcome, Permission, Stat,
    Transaction, WatchEvent,
};
use zk_recipes_sim::{Simulation, Version};
use zk_recipes_testkit::{TestServer, eventually, unique_path};
use zk_recipes_tests::{Result, soon};

const SEEDS: u64 = 6;
const STEPS: usize = 150;
const PATHS: [&str; 7] = ["/a", "/a", "/b", "/a/x", "/a/y", "/b/x", "/a/x/z"];
const HOUR: Duration = Duration::from_secs(3600);

/// Runs `script` on both, and compares what it saw, line by line. Gives those lines.
async fn compare<F>(script: F) -> Result<Vec<String>>
where
    F: AsyncFn(ClientBuilder, Version, &Log) -> Result<()> + Copy + Send + 'static,
{
    let (server, root) = (TestServer::shared().await?, unique_path());
    // Debian's 3.4.13 and 3.8.0 have the ACL checks that came with 3.4.14 and 3.8.4, as the model does.
    let version = match server.version().await? {
        (3, 4) => Version::V3_4,
        old if old < (3, 9) => Version::V3_8,
        _ => Version::V3_9,
    };
    let real = Log::default();
    let builder = Client::builder().hosts(server.connect_string()).namespace(&root);
    soon(script(builder, version, &real)).await?;

    let simulate = move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build()?.block_on(async {
            let builder =
                Simulation::builder().container_check_interval(Duration::from_millis(100));
            let (sim, log) = (builder.version(version).start()?, Log::default());
            // Clients of one server never see each other's writes late, as on a standalone server.
            let builder = sim.process("test").builder().hosts(sim.followers()[0].host());
            soon(script(builder.namespace(root), version, &log)).await?;
            anyhow::Ok(log.lines())
        })
    };
    let (real, simulated) = (real.lines(), tokio::task::spawn_blocking(simulate).await??);
    for line in 0..real.len().max(simulated.len()) {
        let before = real[line.saturating_sub(30)..line.min(real.len())].join("\n");
        assert_eq!(real.get(line), simulated.get(line), "real and simulated, after:\n{before}");
    }
    Ok(real)
}

/// What a script saw, with zxids and session ids numbered in the order of their first appearance.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    lines: Vec<String>,
    ids: HashMap<i64, usize>,
}

impl Log {
    fn add(&self, line: String) {
        self.0.lock().unwrap().lines.push(line);
    }

    fn result<T: std::fmt::Debug>(&self, call: String, result: zk_recipes::Result<T>) {
        let result = result.map_err(|error| (error.kind(), error.failed_step()));
        self.add(format!("{call}: {result:?}"));
    }

    fn stat(&self, stat: Stat) -> Stat {
        let ids = &mut self.0.lock().unwrap().ids;
        let [czxid, mzxid, pzxid, ephemeral_owner] =
            [stat.czxid, stat.mzxid, stat.pzxid, stat.ephemeral_owner].map(|id| {
                let next = ids.len() + 1;
                if id == 0 { 0 } else { *ids.entry(id).or_insert(next) as i64 }
            });
        Stat { czxid, mzxid, pzxid, ephemeral_owner, ctime: 0, mtime: 0, ..stat }
    }

    fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().lines.clone()
    }
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}

/// Draws the arguments of operations.
struct Dice(fastrand::Rng);

impl Dice {
    fn path(&mut self) -> &'static str {
        PATHS[self.0.usize(..PATHS.len())]
    }

    fn data(&mut self) -> String {
        "d".repeat(self.0.usize(..4))
    }

    fn version(&mut self) -> Option<i32> {
        self.0.bool().then(|| self.0.i32(0..2))
    }

    /// Containers are left out, as the real server removes them at a time of its own.
    fn mode(&mut self) -> CreateMode {
        match self.0.u8(..14) {
            0..3 => CreateMode::Ephemeral,
            3 => CreateMode::EphemeralSequential,
            4 => CreateMode::PersistentSequential,
            5 => CreateMode::Ttl(HOUR),
            _ => CreateMode::Persistent,
        }
    }

    fn acl(&mut self) -> Vec<Acl> {
        use Permission as P;
        let some = [P::NONE, P::READ, P::READ | P::CREATE, P::WRITE | P::DELETE, P::ADMIN];
        let open = Acl::new(P::ALL, AuthId::anyone());
        let partial = Acl::new(some[self.0.usize(..some.len())], AuthId::anyone());
        match self.0.u8(..16) {
            0..5 => vec![Acl::new(P::ALL, AuthId::authed()), partial],
            5 => vec![open.clone(), partial, open],
            6 => vec![Acl::new(P::ALL, AuthId::new("digest", "no-hash"))],
            _ => vec![open],
        }
    }

    fn transaction(&mut self) -> Transaction {
        (0..self.0.u8(1..4)).fold(Transaction::new(), |steps, _| {
            let (path, data) = (self.path(), self.data());
            match (self.0.u8(..4), self.version()) {
                (0, _) => steps.create_in_mode(path, data, self.mode()),
                (1, None) => steps.set(path, data),
                (1, Some(version)) => steps.set_if_version(path, data, version),
                (2, None) => steps.delete(path),
                (2, Some(version)) => steps.delete_if_version(path, version),
                (_, None) => steps.check_exists(path),
                (_, Some(version)) => steps.check_version(path, version),
            }
        })
    }
}

async fn operate(client: &Client, dice: &mut Dice, log: &Log) {
    let (path, data, version) = (dice.path(), dice.data(), dice.version());
    match dice.0.u8(..16) {
        0..4 => {
            let (mode, acl) = (dice.mode(), dice.acl());
            let call = format!("create {path} {mode:?} {acl:?}");
            log.result(call, client.create(path, data).mode(mode).acl(acl).await);
        }
        4 | 5 => {
            let set =
                version.into_iter().fold(client.set(path, data), |set, at| set.if_version(at));
            log.result(format!("set {path} {version:?}"), set.await.map(|stat| log.stat(stat)));
        }
        6 | 7 => {
            let delete =
                version.into_iter().fold(client.delete(path), |del, at| del.if_version(at));
            log.result(format!("delete {path} {version:?}"), delete.await);
        }
        8 => {
            let node = client.get(path).await.map(|node| (node.value, log.stat(node.stat)));
            log.result(format!("get {path}"), node);
        }
        9 => {
            let stat = client.exists(path).await.map(|stat| stat.map(|stat| log.stat(stat)));
            log.result(format!("exists {path}"), stat);
        }
        10 => log.result(format!("children {path}"), client.children(path).await.map(sorted)),
        11 => {
            let acl = client.get_acl(path).await.map(|node| (node.value, log.stat(node.stat)));
            log.result(format!("get_acl {path}"), acl);
        }
        12 => {
            let acl = dice.acl();
            let stat = client.set_acl(path, &acl, version).await.map(|stat| log.stat(stat));
            log.result(format!("set_acl {path} {acl:?} {version:?}"), stat);
        }
        _ => {
            let numbered = |outcome| match outcome {
                Outcome::Set(stat) => Outcome::Set(log.stat(stat)),
                other => other,
            };
            let outcomes = client.commit(dice.transaction()).await;
            let outcomes = outcomes.map(|all| all.into_iter().map(numbered).collect::<Vec<_>>());
            log.result("commit".into(), outcomes);
        }
    }
}

/// Keeps a one-shot watch of some kind on a path, and logs each time that it fires.
fn watcher(session: Session, dice: &mut Dice, log: Log) -> LocalBoxFuture<'static, ()> {
    let (path, kind) = (dice.path(), dice.0.u8(..3));
    let watching = async move {
        let saw = |what: String| {
            log.add(format!("watcher of {path} sees {what}"));
            None::<()>
        };
        let stat = |stat: Option<Stat>| saw(format!("{:?}", stat.map(|stat| log.stat(stat))));
        let names = |names: &[String]| saw(format!("{:?}", sorted(names.to_vec())));
        let data = async {
            if let Some((_, trigger)) = session.get_and_watch(path).await? {
                saw(format!("{:?}", trigger.await));
            }
            Ok(())
        };
        let end = match kind {
            0 => session.wait_for_node(path, stat).await,
            1 => session.wait_for_children(path, names).await,
            _ => data.await,
        };
        log.result(format!("watcher of {path} ends"), end);
    };
    unconstrained(watching).boxed_local()
}

async fn random_steps(
    builder: ClientBuilder,
    version: Version,
    log: &Log,
    seed: u64,
) -> Result<()> {
    let builder = builder.acl([Acl::new(Permission::ALL, AuthId::anyone())]);
    let alice = builder.clone().credentials(Credentials::digest("alice", "secret"));
    let builders = [alice, builder.clone()];
    let mut clients = [builders[0].clone().connect().await?, builder.clone().connect().await?];
    let observer = builder.connect().await?;
    let session = observer.session().await?;
    // On 3.4 the client makes these from one-shot watches, and merges events by its own timing.
    let depths = if version > Version::V3_4 { &[("/", 9), ("/a", 0)][..] } else { &[] };
    let mut streams = Vec::new();
    for (path, depth) in depths {
        let mut stream = observer.watch_to_depth(path, *depth)?;
        assert_eq!(stream.next().await, Some(WatchEvent::Live));
        streams.push(stream);
    }

    let (mut dice, mut watchers) = (Dice(fastrand::Rng::with_seed(seed)), Vec::new());
    for _ in 0..STEPS {
        let who = dice.0.usize(..2);
        match dice.0.u8(..50) {
            0 => {
                clients[who].close().await;
                clients[who] = builders[who].clone().connect().await?;
            }
            1 if !watchers.is_empty() => drop(watchers.remove(0)),
            2..8 => watchers.push(watcher(session.clone(), &mut dice, log.clone())),
            _ => operate(&clients[who], &mut dice, log).await,
        }
        // A watcher hears its event, looks, and looks again with a watch: three round trips.
        for _ in 0..3 {
            observer.exists("/").await?;
            watchers.retain_mut(|watcher| watcher.now_or_never().is_none());
        }
    }

    for mut stream in streams {
        stream.reader().catch_up().await?;
        // A real server deletes the nodes of a closed session in no particular order.
        let events: Vec<_> = std::iter::from_fn(|| stream.try_next()).collect();
        let is_deletion = |event: &WatchEvent| matches!(event, WatchEvent::Deleted(_));
        for run in events.chunk_by(|one, next| is_deletion(one) && is_deletion(next)) {
            let run = sorted(run.iter().map(|event| format!("{event:?}")).collect());
            log.add(format!("stream has {run:?}"));
        }
        let (paths, mut nodes) = (PATHS[1..].iter().map(|path| path.to_string()), BTreeMap::new());
        stream
            .reader()
            .get_many(paths.collect(), |path, node| drop(nodes.insert(path, node)))
            .await?;
        for (path, node) in nodes {
            log.result(format!("multi-read {path}"), node.map(|node| log.stat(node.stat)));
        }
    }
    Ok(())
}

#[tokio::test]
async fn random_operations_give_the_same_results_and_events() -> Result<()> {
    let runs = (0..SEEDS).map(|seed| {
        compare(async move |builder, version, log: &Log| {
            random_steps(builder, version, log, seed).await
        })
    });
    let seen = try_join_all(runs).await?.concat().concat();
    let errors = "NoNode NodeExists BadVersion NotEmpty NotAuthorized InvalidAcl EphemeralParent";
    for wanted in
        errors.split(' ').chain(["sees Deleted", "sees LookAgain", "commit: Ok", "alice:"])
    {
        assert!(seen.contains(wanted), "the sequences never came to {wanted}");
    }
    Ok(())
}

#[tokio::test]
async fn the_same_containers_and_ttl_nodes_are_removed() -> Result<()> {
    let script = async |builder: ClientBuilder, version, log: &Log| {
        let client = builder.connect().await?;
        for path in ["/unused", "/full", "/emptied"] {
            log.result(path.into(), client.create(path, "").mode(CreateMode::Container).await);
        }
        for (path, ttl) in [("/young", HOUR), ("/old", Duration::from_millis(200))] {
            log.result(path.into(), client.create(path, "").mode(CreateMode::Ttl(ttl)).await);
        }
        let children = Transaction::new().create("/full/child", "").create("/emptied/child", "");
        log.result("fill".into(), client.commit(children.delete("/emptied/child")).await);
        if version > Version::V3_4 {
            for path in ["/emptied", "/old"] {
                eventually(path, async || client.exists(path).await.unwrap().is_none()).await?;
            }
        }
        log.result("left".into(), client.children("/").await.map(sorted));
        Ok(())
    };
    compare(script).await.map(drop)
}

#[tokio::test]
async fn the_same_request_is_the_first_to_be_too_large() -> Result<()> {
    let script = async |builder: ClientBuilder, _, log: &Log| {
        let once = zk_recipes::RetryPolicy::exponential(HOUR, HOUR, 0);
        let client = builder.max_request_size(2 << 20).retry_policy(once).connect().await?;
        // The header, the version, and the path and data with their lengths.
        let largest = 0xf_ffff - 20 - client.namespace().len() - "/big".len();
        client.create("/big", "").await?;
        for size in [largest, largest + 1] {
            let set = client.set("/big", vec![0_u8; size]).await;
            log.add(format!("{:?}", set.map(drop).map_err(|error| error.is_outcome_unknown())));
        }
        client.delete("/big").await?;
        Ok(())
    };
    assert_eq!(compare(script).await?, ["Ok(())", "Err(true)"]);
    Ok(())
}
