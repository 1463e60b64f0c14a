//! Elections that are shared with real Curator.
//! The public functions are steps of a test in `across::java`.

use std::future::pending;

use tokio::sync::mpsc;
use zk_recipes::leader::{LeaderLatch, LeaderObserver, LeaderSelector};
use zk_recipes::lock::Mutex;
use zk_recipes_testkit::eventually;
use zk_recipes_tests::{Peer, Result, Rig, is_pending, soon};

use crate::curator::{until_answer, with_curator};

#[tokio::test]
async fn both_elections_pass_between_the_languages() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    for kind in ["latch", "selector"] {
        let path = &rig.at(kind);
        let observer = LeaderObserver::new(&rig.admin, path);
        let stand = || {
            let ((elected, is_elected), client, path) =
                (tokio::sync::watch::channel(false), rig.admin.clone(), path.clone());
            let task = tokio::spawn(async move {
                let lead = async |_term| {
                    elected.send_replace(true);
                    pending::<Result<(), zk_recipes::leader::WorkError>>().await
                };
                if kind == "latch" {
                    lead(LeaderLatch::new(&client, path, "rust-é").join()?.leadership().await?)
                        .await
                        .unwrap();
                } else {
                    LeaderSelector::new(&client, path, "rust-é").run(&lead).await?.into_result()?;
                }
                anyhow::Ok(())
            });
            (task, is_elected)
        };
        let (rust, mut is_elected) = stand();
        soon(is_elected.changed()).await?;
        java.ask(format!("stand {path} {kind} java")).await?;
        rig.until_children(path, 2).await?;
        assert_eq!(java.ask(format!("leader {path} {kind}")).await?, "rust-é");
        assert_eq!(java.ask(format!("leads {path}")).await?, "false");

        rust.abort();
        eventually("Java leads", async || {
            java.ask(format!("leads {path}")).await.unwrap() == "true"
        })
        .await?;
        let (_rust, mut is_elected) = stand();
        assert!(is_pending(is_elected.changed()).await);
        assert_eq!(observer.leader().await?.unwrap().identity, "java");
        java.ask(format!("release {path}")).await?;
        soon(is_elected.changed()).await?;
    }
    Ok(())
}

/// Java, Rust, Java and Rust stand in that order.
pub async fn election(rig: &Rig, java: &mut [Peer; 2], kind: &'static str) -> Result<()> {
    let path = &rig.at(kind);
    let (elected, mut winners) = mpsc::unbounded_channel();
    let mut candidates = Vec::new();
    for (index, java) in java.iter_mut().enumerate() {
        java.ask(format!("stand {path} {kind} java-{index}")).await?;
        rig.until_children(path, 2 * index + 1).await?;
        let (client, at, elected) = (rig.admin.clone(), path.clone(), elected.clone());
        candidates.push(tokio::spawn(async move {
            let id = format!("rust-{index}");
            let lead = |_term| {
                elected.send(index).unwrap();
                pending::<Result<()>>()
            };
            if kind == "selector" {
                return LeaderSelector::new(&client, at, id).run(lead).await.map(drop);
            }
            let candidacy = LeaderLatch::new(&client, at, id).join()?;
            lead(candidacy.leadership().await?).await.unwrap();
            Ok(())
        }));
        rig.until_children(path, 2 * index + 2).await?;
    }
    let observer = LeaderObserver::new(&rig.admin, path);
    for (index, rust) in candidates.iter().enumerate() {
        until_answer(&mut java[index], format!("leads {path}"), "true").await?;
        assert_eq!(observer.leader().await?.unwrap().identity, format!("java-{index}"));
        if kind == "latch" {
            // A write to the leader's node would use up the watch of a Java candidate behind it.
            assert!(!Mutex::new(&rig.admin, path).revoke().await?);
        }
        assert!(is_pending(winners.recv()).await);
        java[index].ask(format!("release {path}")).await?;
        assert_eq!(soon(winners.recv()).await, Some(index));
        if index == 0 {
            assert_eq!(java[1].ask(format!("leader {path} {kind}")).await?, "rust-0");
            assert_eq!(java[1].ask(format!("leads {path}")).await?, "false");
        }
        rust.abort();
    }
    Ok(())
}
