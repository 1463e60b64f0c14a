//! Random writes among random faults, after which every cache and its replayed stream equal the server.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use zk_recipes::cache::{
    Cache, Change, Entry, NodeCache, PathChildrenCache, Status, TreeCache, TreeOptions,
};
use zk_recipes::{Bytes, Client, Updates, path};
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::{Result, soon};

/// Each node's data and mzxid.
type Model = BTreeMap<String, (Bytes, i64)>;

struct Subject {
    cache: Cache,
    covers: fn(&str) -> bool,
    changes: Updates<Change>,
    replay: Model,
}

fn modelled(entry: &Entry) -> (String, (Bytes, i64)) {
    (entry.path().to_owned(), (entry.value().unwrap().clone(), entry.stat().unwrap().mzxid))
}

impl Subject {
    fn new(cache: &Cache, covers: fn(&str) -> bool) -> Self {
        Self { cache: cache.clone(), covers, changes: cache.changes(), replay: Model::new() }
    }

    fn replay(&mut self) {
        while let Some(change) = tokio::task::unconstrained(self.changes.next()).now_or_never() {
            let (old, new) = match change.unwrap() {
                Change::Added(new) => (None, Some(modelled(&new))),
                Change::Updated { old, new } => (Some(modelled(&old)), Some(modelled(&new))),
                Change::Removed(old) => (Some(modelled(&old)), None),
                Change::Status(_) => continue,
            };
            assert_ne!(old, new);
            let (path, _) = old.as_ref().or(new.as_ref()).unwrap();
            assert_eq!(self.replay.remove_entry(path), old);
            self.replay.extend(new);
        }
    }

    async fn check(&mut self, server: &Model, context: &str) -> Result<()> {
        soon(self.cache.catch_up()).await?;
        let (snapshot, mut expected) = (self.cache.snapshot(), server.clone());
        expected.retain(|path, _| (self.covers)(path));
        assert_eq!(snapshot.iter().map(modelled).collect::<Model>(), expected, "{context}");
        assert_eq!(snapshot.status(), Status::Live);
        self.replay();
        assert_eq!(self.replay, expected, "the stream, {context}");
        Ok(())
    }
}

async fn read_all(client: &Client) -> Result<Model> {
    let (mut model, mut paths) =
        (Model::new(), Vec::from_iter(client.exists("/r").await?.map(|_| "/r".to_owned())));
    while let Some(parent) = paths.pop() {
        paths.extend(client.children(&parent).await?.iter().map(|name| path::join(&parent, name)));
        let node = client.get(&parent).await?;
        model.insert(parent, (node.value, node.stat.mzxid));
    }
    Ok(model)
}

async fn write_at_random(client: &Client, random: &mut fastrand::Rng) -> Result<()> {
    let names = ["/a", "/a-", "/b"];
    let path: String = ["/r"]
        .into_iter()
        .chain((0..random.usize(..4)).map(|_| names[random.usize(..3)]))
        .collect();
    let choice = random.u8(..10);
    if choice < 3 {
        client.delete(&path).recursive().if_exists().await?;
    }
    if choice > 0 {
        client.create(&path, [random.u8(..2)]).with_parents().or_set().idempotent().await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_cache_equals_the_server_after_every_fault() -> Result<()> {
    let server = TestServer::start().await?;
    let (proxy, writer) = (server.proxy()?, Client::connect(server.connect_string()).await?);
    let client = Client::connect(proxy.connect_string()).await?;
    let pruned = TreeOptions::new().max_depth(2).filter(|path| !path.ends_with("/b"));
    let mut subjects = [
        Subject::new(&*TreeCache::new(&client, "/r")?, |_| true),
        Subject::new(&*TreeCache::with_options(&client, "/r", pruned)?, |path| {
            path::depth_below("/r", path) <= Some(2) && !path.contains("/b")
        }),
        Subject::new(&*PathChildrenCache::new(&client, "/r/a")?, |path| {
            path::split(path).0 == "/r/a"
        }),
        Subject::new(&*NodeCache::new(&client, "/r/a")?, |path| path == "/r/a"),
    ];
    let seed = std::env::var("SEED").map_or(Ok(1), |seed| seed.parse())?;
    let mut random = fastrand::Rng::with_seed(seed);
    for round in 0..120 {
        let fault = if round % 40 == 39 { 6 } else { random.u8(..6) };
        match fault {
            0 | 1 => proxy.cut(),
            2 => proxy.lose_reply_after(random.usize(..6)),
            _ => {}
        }
        for _ in 0..random.usize(1..12) {
            write_at_random(&writer, &mut random).await?;
            subjects[random.usize(..4)].replay();
            if fault == 3 && random.bool() {
                proxy.reset();
            }
        }
        match fault {
            1 => proxy.expire_sessions().await?,
            6 => server.restart().await?,
            _ => {}
        }
        proxy.disarm();
        proxy.heal();
        let model = read_all(&writer).await?;
        for (index, subject) in subjects.iter_mut().enumerate() {
            subject
                .check(&model, &format!("cache {index}, seed {seed}, round {round}, fault {fault}"))
                .await?;
        }
    }
    Ok(())
}
