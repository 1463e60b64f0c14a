//! Every constructor and call takes a path as `&str`, `String` or `&String`. A failure here is a compile error.

use std::time::Duration;

use zk_recipes::barrier::{Barrier, DoubleBarrier};
use zk_recipes::cache::{NodeCache, PathChildrenCache, TreeCache, TreeOptions};
use zk_recipes::counter::{AtomicCounter, CachedCounter, SharedCount};
use zk_recipes::discovery::{GroupMember, PersistentNode, ServiceRegistry};
use zk_recipes::leader::{ActiveStandby, LeaderLatch, LeaderObserver, LeaderSelector};
use zk_recipes::lock::{MultiLock, Mutex, ReentrantMutex, RwLock, Semaphore};
use zk_recipes::queue::Queue;
use zk_recipes::shard::{ShardObserver, Shards, WorkerIds};
use zk_recipes::{Bytes, CreateMode, Transaction};
use zk_recipes_tests::{Result, Rig};

/// Builds everything that takes a path inside a closure that is never called, and then reads `$path`.
macro_rules! use_everywhere {
    ($client:expr, $path:expr) => {{
        let c = $client;
        let _compiles = async || {
            let _ = (c.get($path), c.get_as::<String>($path), c.exists($path), c.children($path));
            let _ = (c.get_acl($path), c.get_children($path, |_| true), c.subtree($path));
            let _ = (c.set($path, ""), c.set_acl($path, &[], None), c.delete($path));
            let _ = (
                c.update($path, |_| anyhow::Ok(String::new())),
                c.decode::<String>($path, Bytes::new()),
            );
            let _ = (
                c.watch_node($path),
                c.watch_children($path),
                c.watch_tree($path),
                c.watch_to_depth($path, 1),
            );
            let steps = Transaction::new().create($path, "").create_with_acl($path, "", []);
            let steps = steps.create_in_mode($path, "", CreateMode::Ephemeral);
            let steps = steps.set($path, "").set_if_version($path, "", 0).check_exists($path);
            let _ = steps.delete($path).delete_if_version($path, 0).check_version($path, 0);
            let _ = (Mutex::new(c, $path), ReentrantMutex::new(c, $path), RwLock::new(c, $path));
            let _ = (Semaphore::new(c, $path, 1), Semaphore::with_shared_limit(c, $path, $path));
            let _ = (Semaphore::contenders_at(c, $path), c.create($path, ""));
            let _ = MultiLock::new(c, [$path]).lock().await?.fencing_token($path);
            let _ = (LeaderLatch::new(c, $path, "id"), LeaderSelector::new(c, $path, "id"));
            let _ = (LeaderObserver::new(c, $path), ActiveStandby::new(c, $path, "id"));
            let _ = (
                Shards::new(c, $path, 1),
                ShardObserver::new(c, $path),
                WorkerIds::new(c, $path, 1),
            );
            let _ = Queue::<String>::new(c, $path).lock_path($path).dead_letter_path($path);
            let _ = (Barrier::new(c, $path), DoubleBarrier::new(c, $path, 1));
            let _ = (AtomicCounter::<i64>::new(c, $path), CachedCounter::<i64>::new(c, $path, 1));
            let _ = (SharedCount::open(c, $path, 0), SharedCount::open_lazy(c, $path, 0));
            let _ = (
                NodeCache::<String>::new(c, $path),
                PathChildrenCache::<String>::new(c, $path)?.get($path),
            );
            let _ = TreeCache::<String>::new(c, $path)?.get($path);
            let snapshot =
                TreeCache::<String>::with_options(c, $path, TreeOptions::new())?.snapshot();
            let _ = (snapshot.get($path), snapshot.children($path).count());
            let _ =
                (ServiceRegistry::new(c, $path), GroupMember::join(c, $path, "id", Bytes::new()));
            let _ = GroupMember::join_lazy(c, $path, "id", Bytes::new());
            let _ =
                (PersistentNode::ephemeral(c, $path, ""), PersistentNode::sequential(c, $path, ""));
            let _ = PersistentNode::with_ttl(c, $path, "", Duration::MAX);
            anyhow::Ok(())
        };
        c.get($path).await?.value
    }};
}

#[tokio::test]
async fn a_path_may_be_a_str_a_string_or_a_reference_to_one() -> Result<()> {
    let rig = Rig::new().await?;
    let path = rig.at("node");
    rig.admin.create(&path, "found").with_parents().await?;
    assert_eq!(use_everywhere!(&rig.admin, path.as_str()), "found");
    assert_eq!(use_everywhere!(&rig.admin, path.clone()), "found");
    assert_eq!(use_everywhere!(&rig.admin, &path), "found");
    Ok(())
}
