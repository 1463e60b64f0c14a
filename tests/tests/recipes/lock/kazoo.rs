//! Real kazoo on the same paths, set up as `docs/coming-from.md` says.

use zk_recipes::lock::Mutex;
use zk_recipes_tests::{Peer, Result, Rig, is_pending, soon};

use super::lock;

const FOR_WRITERS: &str = "-lock- __WRIT__ __READ__";
const FOR_READERS: &str = "-lock- __WRIT__";

#[tokio::test]
async fn a_waiter_respects_a_kazoo_holder() -> Result<()> {
    let rig = Rig::new().await?;
    let mut kazoo = Peer::kazoo(&rig.server.connect_string())?;
    assert_eq!(kazoo.ask(format!("try {} Lock", rig.path)).await?, "True");
    let mutex = Mutex::new(&rig.admin, &rig.path);
    let mut waiter = Box::pin(mutex.lock());
    assert!(is_pending(&mut waiter).await);
    assert_eq!(mutex.contenders().await?[0].identity, "python");
    assert_eq!(kazoo.ask(format!("release {}", rig.path)).await?, "True");
    assert!(soon(waiter).await?.is_held());
    Ok(())
}

#[tokio::test]
async fn kazoo_respects_the_holders_whose_markers_it_is_given() -> Result<()> {
    let rig = Rig::new().await?;
    let mut kazoo = Peer::kazoo(&rig.server.connect_string())?;
    let cases = [
        ("mutex", "Lock", "", "True"),
        ("mutex", "Lock", FOR_WRITERS, "False"),
        ("write", "WriteLock", "-lock-", "True"),
        ("write", "WriteLock", FOR_WRITERS, "False"),
        ("read", "WriteLock", FOR_WRITERS, "False"),
        ("write", "ReadLock", FOR_READERS, "False"),
    ];
    for (index, (ours, theirs, patterns, enters)) in cases.into_iter().enumerate() {
        let path = &rig.at(&index.to_string());
        let _guard = lock(ours, &rig.admin, path).await?;
        let answer = kazoo.ask(format!("try {path} {theirs} {patterns}")).await?;
        assert_eq!(answer, enters, "{theirs} with {patterns:?} beside {ours}");
    }
    Ok(())
}
