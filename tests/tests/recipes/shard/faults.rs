//! Shards when links, sessions, replies and nodes are lost.

use std::future::pending;
use std::time::Duration;

use futures_util::future::try_join_all;
use zk_recipes::lock::Mutex;
use zk_recipes::shard::Shards;
use zk_recipes::{ErrorKind, LossReason, Transaction};
use zk_recipes_testkit::{Direction, Op, eventually};
use zk_recipes_tests::{Result, Rig, SHORT_SESSION, cancel_at, kind, soon};

use super::fleet::Fleet;
use super::{LONG, shards};

const LONG_SESSION: Duration = Duration::from_secs(40);

#[tokio::test]
async fn a_member_that_is_cut_off_stops_before_its_successor_starts_and_then_returns() -> Result<()>
{
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let (client, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    let _a = fleet.join(Shards::new(&client, &rig.path, 4), "a");
    fleet.until(&[("a", 4)]).await?;
    let _b = fleet.join(shards(&rig, 4).await?, "b");
    fleet.until(&[("a", 2), ("b", 2)]).await?;
    let (old, untouched) = (fleet.shard(0), fleet.shard(2));

    proxy.silence();
    fleet.until(&[("b", 4)]).await?;
    assert_eq!(old.lost().await, LossReason::LeaseLapsed);
    assert!(untouched.is_held());
    proxy.heal();
    proxy.reset();
    fleet.until(&[("a", 2), ("b", 2)]).await
}

#[tokio::test]
async fn a_member_that_crashed_gets_its_shards_back_when_its_old_session_has_gone() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let _a = fleet.join(shards(&rig, 4).await?, "a");
    fleet.until(&[("a", 4)]).await?;
    let (client, proxy) = rig.proxied_with(LONG_SESSION).await?;
    let b = fleet.join(Shards::new(&client, &rig.path, 4).restart_grace(LONG), "b");
    fleet.until(&[("a", 2), ("b", 2)]).await?;
    let (owners, session) = (fleet.owners(), client.session().await?.id());

    proxy.cut();
    drop(b);
    fleet.until(&[("a", 2)]).await?;
    let _b = fleet.join(shards(&rig, 4).await?, "b");
    let is_asked = async || rig.admin.get(&rig.at("ids/b")).await.unwrap().value == "who?";
    eventually("it has asked", is_asked).await?;
    rig.server.expire_session(session).await?;
    fleet.until(&[("a", 2), ("b", 2)]).await?;
    assert_eq!((fleet.owners(), fleet.starts()), (owners, 4 + 2 + 2));
    Ok(())
}

#[tokio::test]
async fn the_server_refuses_the_transaction_of_an_owner_that_has_not_heard_of_its_loss()
-> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let (client, proxy) = rig.proxied_with(LONG_SESSION).await?;
    let _a = fleet.join(Shards::new(&client, &rig.path, 1), "a");
    fleet.until(&[("a", 1)]).await?;
    let (shard, offset) = (fleet.shard(0), rig.admin.create(rig.at("offset"), "").await?);
    shard.commit(Transaction::new().set(&offset, "1")).await?;

    proxy.hold(Direction::ToClient);
    rig.admin.delete(shard.nodes().next().unwrap()).await?;
    let successor = Mutex::new(&rig.admin, rig.at("owners/0")).lock().await?;
    let sent = proxy.requests(Op::Transaction);
    let (late, ()) = tokio::join!(shard.commit(Transaction::new().set(&offset, "2")), async {
        let is_sent = async || proxy.requests(Op::Transaction) > sent;
        eventually("it is sent", is_sent).await.unwrap();
        proxy.heal();
    });
    assert_eq!(kind(late), ErrorKind::HoldLost);
    assert_eq!(rig.admin.get(&offset).await?.value, "1");
    drop(successor);
    Ok(eventually("it owns it again", async || fleet.starts() == 2).await?)
}

#[tokio::test]
async fn the_fleet_recovers_from_any_node_that_is_deleted_or_spoilt() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let _a = fleet.join(shards(&rig, 2).await?, "a");
    fleet.until(&[("a", 2)]).await?;
    for folder in ["ids", "members", "plans", "owners/1", "spoil"] {
        let old = fleet.shard(1);
        if folder == "spoil" {
            rig.admin.set(rig.at("plans/a"), "nonsense").await?;
        } else {
            let name = &rig.children(&rig.at(folder)).await[0];
            rig.admin.delete(rig.at(&format!("{folder}/{name}"))).await?;
        }
        soon(old.lost()).await;
        let is_back = async || fleet.owners().len() == 2 && !fleet.shard(1).is_draining();
        eventually(&format!("it has recovered from {folder}"), is_back).await?;
    }
    Ok(())
}

#[tokio::test]
async fn losing_each_reply_of_a_join_in_turn() -> Result<()> {
    let rig = Rig::new().await?;
    // Each has a client of its own, since one that keeps losing its connection waits ever longer.
    let losing = async |skip: usize| {
        let (client, proxy) = rig.proxied().await?;
        let (fleet, path) = (Fleet::default(), rig.at(&skip.to_string()));
        proxy.lose_reply_after(skip);
        let a = fleet.join(Shards::new(&client, &path, 1), "a");
        fleet.until(&[("a", 1)]).await?;
        let was_lost = !proxy.is_armed();
        proxy.disarm();
        a.leave().await?;
        for folder in ["ids", "members", "planner", "owners/0"] {
            rig.until_children(&format!("{path}/{folder}"), 0).await?;
        }
        anyhow::Ok(was_lost)
    };
    for first in (0..).step_by(10) {
        if try_join_all((first..first + 10).map(&losing)).await?.contains(&false) {
            assert!(first > 0);
            break;
        }
    }
    Ok(())
}

#[tokio::test]
async fn dropping_a_member_at_any_point_of_its_join_leaves_no_node_or_watch() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rig.client().await?;
    let shards = Shards::new(&client, &rig.path, 1);
    for point in 0..32 {
        let run = shards.run("a", |shard| async move { shard.draining().await });
        // It never finishes, and has no more chances once it is at rest.
        let _ = tokio::time::timeout(Duration::from_millis(100), cancel_at(point, run)).await;
        client.sync().await?;
        for folder in ["ids", "members", "planner", "owners/0"] {
            rig.until_children(&rig.at(folder), 0).await?;
        }
    }
    if rig.is_at_least((3, 5)).await? { rig.until_watches(0).await } else { Ok(()) }
}

#[tokio::test]
async fn closing_the_client_ends_the_member() -> Result<()> {
    let (rig, fleet) = (Rig::new().await?, Fleet::default());
    let client = rig.client().await?;
    let a = fleet.join_with(Shards::new(&client, &rig.path, 2), "a", |_| pending::<()>());
    fleet.until(&[("a", 2)]).await?;
    client.close().await;
    assert_eq!(kind(a.ended().await), ErrorKind::Closed);
    assert!(fleet.owners().is_empty());
    Ok(())
}
