//! Shards while nothing goes wrong with ZooKeeper: moves, drains, restarts, mistakes and routing.

mod faults;
mod fleet;
mod worker_id;

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use zk_recipes::shard::{OwnerChange, Shard, ShardObserver, Shards, Status};
use zk_recipes::{Client, ErrorKind};
use zk_recipes_testkit::{Op, eventually};
use zk_recipes_tests::{Result, Rig, is_pending, kind, soon};

use self::fleet::Fleet;

const LONG: Duration = Duration::from_secs(3600);

async fn shards(rig: &Rig, count: u32) -> Result<Shards> {
    Ok(Shards::new(&rig.client().await?, &rig.path, count).drain_limit(LONG))
}

async fn until_away(rig: &Rig, id: &str) -> Result<()> {
    let plan = rig.at(&format!("plans/{id}"));
    let is_away = async || rig.admin.get(&plan).await.unwrap().value.ends_with(b" away");
    Ok(eventually("its grace has begun", is_away).await?)
}

/// Collects what `on_work_end` is told.
fn reporting(shards: Shards) -> (Shards, Arc<Mutex<Vec<String>>>) {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let sink = Arc::clone(&reports);
    let report = move |index, end: &_| sink.lock().unwrap().push(format!("{index}: {end}"));
    (shards.on_work_end(report), reports)
}

#[tokio::test]
async fn joins_and_leaves_move_only_the_shards_that_must_move() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let a = fleet.join(shards(&rig, 12).await?, "a");
    fleet.until(&[("a", 12)]).await?;
    let b = fleet.join(shards(&rig, 12).await?, "b");
    fleet.until(&[("a", 6), ("b", 6)]).await?;
    let c = fleet.join(shards(&rig, 12).await?, "c");
    fleet.until(&[("a", 4), ("b", 4), ("c", 4)]).await?;
    assert_eq!(fleet.starts(), 12 + 6 + 4);
    assert_eq!(rig.admin.get(&rig.at("plans/a")).await?.value, "shards=0-3 grace=0");

    // The first member is also the planner.
    let kept_clone = fleet.shard(0);
    a.leave().await?;
    fleet.until(&[("b", 6), ("c", 6)]).await?;
    assert!(!kept_clone.is_held() && kept_clone.is_draining());
    drop(b);
    fleet.until(&[("c", 12)]).await?;
    assert_eq!(fleet.starts(), 22 + 4 + 6);

    c.leave().await?;
    let mut left = Vec::new();
    for folder in ["ids", "members", "planner", "plans", "owners/0", "owners/11"] {
        rig.admin.sync().await?;
        left.extend(rig.children(&rig.at(folder)).await);
    }
    assert_eq!(left, ["c"]);
    Ok(())
}

#[tokio::test]
async fn a_shard_moves_when_it_has_drained_and_holds_up_no_other() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let gate = Arc::new(Semaphore::new(0));
    let slow_ends = {
        let gate = Arc::clone(&gate);
        move |shard: Shard| {
            let gate = Arc::clone(&gate);
            async move {
                shard.draining().await;
                if [0, 5].contains(&shard.index()) {
                    drop(gate.acquire().await);
                }
            }
        }
    };
    let mut a = fleet.join_with(shards(&rig, 6).await?, "a", slow_ends);
    fleet.until(&[("a", 6)]).await?;
    let _b = fleet.join(shards(&rig, 6).await?, "b");
    fleet.until(&[("a", 4), ("b", 2)]).await?;
    a.begin_to_leave();
    fleet.until(&[("a", 2), ("b", 4)]).await?;
    assert!(fleet.shard(5).is_held() && fleet.shard(5).is_draining());
    assert_eq!(ShardObserver::new(&rig.admin, &rig.path).owner(5).await?.unwrap().id, "a");

    gate.add_permits(1);
    a.ended().await?;
    fleet.until(&[("b", 6)]).await
}

#[tokio::test]
async fn work_that_will_not_drain_is_dropped() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let (stubborn, reports) =
        reporting(shards(&rig, 2).await?.drain_limit(Duration::from_millis(50)));
    let a = fleet.join_with(stubborn, "a", |_| pending::<()>());
    fleet.until(&[("a", 2)]).await?;
    let _b = fleet.join(shards(&rig, 2).await?, "b");
    fleet.until(&[("a", 1), ("b", 1)]).await?;
    assert_eq!(
        *reports.lock().unwrap(),
        ["1: the work did not drain in time, so its future was dropped"]
    );
    a.leave().await?;
    fleet.until(&[("b", 2)]).await
}

#[tokio::test]
async fn work_that_ends_by_itself_is_reported_and_started_again_after_a_pause() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let (shards, reports) = reporting(shards(&rig, 4).await?);
    let began = Instant::now();
    let _a = fleet.join_with(shards, "a", |shard| async move {
        match shard.index() {
            0 => shard.draining().await,
            1 => drop("x".parse::<u8>()?),
            2 => panic!("oh no"),
            _ => {}
        }
        anyhow::Ok(())
    });
    let count = |text: &str| reports.lock().unwrap().iter().filter(|r| r.starts_with(text)).count();
    let ends =
        ["1: the work failed: invalid digit", "2: the work panicked: oh no", "3: the work fin"];
    eventually("each ran thrice", async || ends.iter().all(|end| count(end) >= 3)).await?;
    // A slow machine can only raise this bound.
    assert!(ends.iter().all(|end| count(end) as u128 <= 1 + began.elapsed().as_millis() / 40));
    assert_eq!((count("0"), fleet.owners()[&0].as_str()), (0, "a"));
    Ok(())
}

#[tokio::test]
async fn a_rolling_restart_within_the_grace_moves_nothing() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let (ids, mut members) = (["a", "b", "c"], Vec::new());
    for id in ids {
        members.push(fleet.join(shards(&rig, 6).await?.restart_grace(LONG), id));
    }
    fleet.until(&ids.map(|id| (id, 2))).await?;
    let (owners, starts, mut restarted) = (fleet.owners(), fleet.starts(), Vec::new());
    for (id, member) in ids.into_iter().zip(members) {
        member.leave().await?;
        until_away(&rig, id).await?;
        restarted.push(fleet.join(shards(&rig, 6).await?.restart_grace(LONG), id));
        fleet.until(&ids.map(|id| (id, 2))).await?;
    }
    assert_eq!((fleet.owners(), fleet.starts()), (owners, starts + 6));
    Ok(())
}

#[tokio::test]
async fn a_grace_runs_out_however_often_the_planner_changes() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let a = fleet.join(shards(&rig, 2).await?.restart_grace(Duration::from_secs(1)), "a");
    fleet.until(&[("a", 2)]).await?;
    let _b = fleet.join(shards(&rig, 2).await?, "b");
    fleet.until(&[("a", 1), ("b", 1)]).await?;
    a.leave().await?;
    let is_over = async || {
        for name in rig.children(&rig.at("planner")).await {
            rig.admin.delete(rig.at(&format!("planner/{name}"))).if_exists().await.unwrap();
        }
        // Each planner lasts for less than the grace.
        !is_pending(fleet.until(&[("b", 2)])).await
    };
    Ok(eventually("the grace is over", is_over).await?)
}

#[tokio::test]
async fn a_shared_id_is_refused_and_one_that_is_leaving_is_waited_for() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let client = Client::builder().hosts(rig.server.connect_string()).identity("host-1");
    let first = Shards::new(&client.connect().await?, &rig.path, 2).drain_limit(LONG);
    let mut a = fleet.join_with(first.clone(), "a", |_| pending::<()>());
    fleet.until(&[("a", 2)]).await?;
    for twin in [shards(&rig, 2).await?, first] {
        let error = fleet.join(twin, "a").ended().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Conflict);
        assert!(error.to_string().contains("has this id, which is held by host-1"), "{error}");
    }
    assert_eq!(fleet.starts(), 2);

    a.begin_to_leave();
    rig.until_children(&rig.at("members"), 0).await?;
    let _again = fleet.join(shards(&rig, 2).await?, "a");
    let is_asked = async || rig.admin.get(&rig.at("ids/a")).await.unwrap().value == "who?";
    eventually("it has asked", is_asked).await?;
    drop(a);
    eventually("it has taken over", async || fleet.starts() == 4).await?;
    fleet.until(&[("a", 2)]).await
}

#[tokio::test]
async fn the_count_changes_only_on_request_and_when_all_work_has_stopped() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let (old, new) = (shards(&rig, 4).await?, shards(&rig, 3).await?);
    let mut a = fleet.join_with(old.clone(), "a", |_| pending::<()>());
    fleet.until(&[("a", 4)]).await?;
    let error = fleet.join(new.clone(), "b").ended().await.unwrap_err();
    assert!(error.to_string().contains("expects 3 shards and the fleet has 4"), "{error}");
    assert_eq!(kind(new.change_count().await), ErrorKind::Conflict);
    old.change_count().await?;

    rig.admin.set(rig.at("count"), "3").await?;
    assert_eq!(kind(fleet.join(new.clone(), "b").ended().await), ErrorKind::Conflict);
    rig.admin.set(rig.at("count"), "4").await?;

    a.begin_to_leave();
    rig.until_children(&rig.at("members"), 0).await?;
    assert_eq!(kind(new.change_count().await), ErrorKind::Conflict);
    drop(a);
    rig.until_children(&rig.at("ids"), 0).await?;
    assert_eq!(kind(fleet.join(new.clone(), "b").ended().await), ErrorKind::Conflict);

    new.change_count().await?;
    assert_eq!(kind(fleet.join(old, "a").ended().await), ErrorKind::Conflict);
    let _a = fleet.join(new.clone(), "a");
    fleet.until(&[("a", 3)]).await?;
    assert_eq!((fleet.starts(), new.observer().count().await?), (4 + 3, Some(3)));
    Ok(())
}

#[tokio::test]
async fn bad_input_is_refused_before_anything_is_stored() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let path = rig.path.as_str();
    for (path, count, id) in [
        (path, 0, "a"),
        (path, 65_537, "a"),
        (path, 1, ""),
        (path, 1, "a/b"),
        ("x", 1, "a"),
        ("", 1, "a"),
    ] {
        let ended = fleet.join(Shards::new(&rig.admin, path, count), id).ended().await;
        assert_eq!(kind(ended), ErrorKind::InvalidInput, "{path} {count} {id}");
    }
    assert_eq!(rig.admin.exists(path).await?, None);
    Ok(())
}

#[tokio::test]
async fn an_observer_follows_the_owners_without_joining() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let observer = ShardObserver::new(&rig.admin, &rig.path);
    assert_eq!((observer.count().await?, observer.owner(0).await?), (None, None));
    let cache = observer.follow()?;
    let mut changes = cache.changes();
    assert_eq!(soon(changes.next()).await, Some(OwnerChange::Status(Status::Live)));

    let (mut told, mut count) = (BTreeMap::new(), None);
    let mut agree = async || -> Result<()> {
        while told != fleet.owners() {
            match soon(changes.next()).await.unwrap() {
                OwnerChange::Owner(index, Some(owner)) => drop(told.insert(index, owner.id)),
                OwnerChange::Owner(index, None) => assert!(told.remove(&index).is_some()),
                OwnerChange::Count(new) => count = Some(new),
                _ => {}
            }
        }
        cache.catch_up().await?;
        for index in 0..12 {
            let owner = cache.owner(index);
            assert_eq!(owner, observer.owner(index).await?);
            let token = told.contains_key(&index).then(|| fleet.shard(index).fencing_token());
            assert_eq!(owner.map(|owner| owner.token), token);
        }
        Ok(())
    };
    let a = fleet.join(shards(&rig, 12).await?, "a");
    fleet.until(&[("a", 12)]).await?;
    agree().await?;
    let b = fleet.join(shards(&rig, 12).await?, "b");
    fleet.until(&[("a", 6), ("b", 6)]).await?;
    agree().await?;
    tokio::try_join!(a.leave(), b.leave())?;
    agree().await?;
    assert_eq!((count, cache.count()), (Some(12), Some(12)));
    Ok(())
}

#[tokio::test]
async fn a_member_sends_nothing_at_rest_or_when_none_of_its_shards_moves() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let mut members = vec![fleet.join(shards(&rig, 5).await?, "a")];
    fleet.until(&[("a", 5)]).await?;
    members.push(fleet.join(shards(&rig, 5).await?, "b"));
    fleet.until(&[("a", 3), ("b", 2)]).await?;
    let (client, proxy) = rig.proxied().await?;
    members.push(fleet.join(Shards::new(&client, &rig.path, 5), "c"));
    fleet.until(&[("a", 2), ("b", 2), ("c", 1)]).await?;

    // All but transactions, which renew the lease.
    let ops = [Op::Create, Op::Delete, Op::Set, Op::Get, Op::Exists, Op::Children, Op::MultiRead];
    let sent = || ops.map(|op| proxy.requests(op));
    let is_at_rest = async || {
        let before = sent();
        is_pending(pending::<()>()).await && client.sync().await.is_ok() && sent() == before
    };
    eventually("it is at rest", is_at_rest).await?;
    let before = sent();
    members.push(fleet.join(shards(&rig, 5).await?, "d"));
    fleet.until(&[("a", 2), ("b", 1), ("c", 1), ("d", 1)]).await?;
    client.sync().await?;
    assert_eq!(sent(), before);
    Ok(())
}

#[tokio::test]
async fn plans_that_do_not_fit_in_one_request_are_written_in_several() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let builder = Client::builder().hosts(rig.server.connect_string()).max_request_size(4096);
    let _planner = fleet.join(Shards::new(&builder.connect().await?, &rig.path, 6), "a");
    fleet.until(&[("a", 6)]).await?;
    let ids = ["b", "c", "d", "e", "f"].map(|id| id.repeat(2000));
    let others = shards(&rig, 6).await?;
    let _others = ids.each_ref().map(|id| fleet.join(others.clone(), id));
    let split: Vec<_> = ids.iter().map(String::as_str).chain(["a"]).map(|id| (id, 1)).collect();
    fleet.until(&split).await
}
