//! Handing the lead to a chosen candidate.

use std::time::Duration;

use zk_recipes::leader::{Candidacy, LeaderLatch, LeaderObserver};
use zk_recipes::{Client, Credentials, ErrorKind};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::{
    Peer, Result, Rig, SHORT_SESSION, connect_with, kind, require_version, soon,
};

async fn ids(rig: &Rig) -> Vec<String> {
    let participants = LeaderObserver::new(&rig.admin, &rig.path).participants().await.unwrap();
    participants.into_iter().map(|it| it.identity).collect()
}

async fn stand(rig: &Rig, client: &Client, id: &str) -> Result<Candidacy> {
    let candidacy = LeaderLatch::new(client, &rig.path, id).join()?;
    eventually("it stands", async || ids(rig).await.contains(&id.to_owned())).await?;
    Ok(candidacy)
}

#[tokio::test]
async fn the_chosen_one_leads_next_and_nobody_in_between_does() -> Result<()> {
    let rig = Rig::new().await?;
    let (shared, mut all) = (rig.client().await?, Vec::new());
    for id in ["n1", "n2", "n3", "n4", "n5"] {
        let client = if matches!(id, "n3" | "n4") { shared.clone() } else { rig.client().await? };
        all.push(stand(&rig, &client, id).await?);
    }
    let first = soon(all[0].leadership()).await?.fencing_token();
    assert_eq!(kind(all[0].transfer_to("n9").await), ErrorKind::InvalidInput);
    assert_eq!(kind(all[1].transfer_to("n4").await), ErrorKind::HoldLost);
    all[0].transfer_to("n1").await?;

    tokio::select! {
        biased;
        _ = all[1].leadership() => panic!("n2 has led"),
        _ = all[2].leadership() => panic!("n3 has led"),
        outcome = soon(all[0].transfer_to("n4")) => outcome?,
    }
    assert!(!all[0].is_leader() && soon(all[3].leadership()).await?.fencing_token() > first);
    rig.until_children(&rig.path, 5).await?;
    eventually("the old leader is at the back", async || {
        ids(&rig).await.get(4).is_some_and(|it| it == "n1")
    })
    .await?;
    assert_eq!(ids(&rig).await[..2], ["n4", "n5"]);
    drop(all);
    rig.until_clean(&shared).await
}

#[tokio::test]
async fn asked_from_outside_the_successor_waits_for_the_old_leaders_work() -> Result<()> {
    let rig = Rig::new().await?;
    let (n1, n2) = (
        stand(&rig, &rig.client().await?, "n1").await?,
        stand(&rig, &rig.client().await?, "n2").await?,
    );
    let (work, observer) =
        (soon(n1.leadership()).await?, LeaderObserver::new(&rig.admin, &rig.path));
    let finish = async {
        work.lost().await;
        assert_eq!(kind(observer.transfer_to("n2").await), ErrorKind::Conflict);
        assert!(tokio::time::timeout(Duration::from_millis(200), n2.leadership()).await.is_err());
        drop(work);
    };
    soon(async { tokio::join!(observer.transfer_to("n2"), finish) }).await.0?;
    drop(soon(n2.leadership()).await?);
    Ok(())
}

mod java {
    use super::*;

    #[tokio::test]
    async fn it_does_not_make_way_but_can_be_chosen() -> Result<()> {
        require_version((3, 5)).await?;
        let rig = Rig::new().await?;
        let client = connect_with(&rig.server.connect_string(), SHORT_SESSION).await?;
        let (n1, _n2) = (stand(&rig, &client, "n1").await?, stand(&rig, &rig.admin, "n2").await?);
        let mut java = Peer::curator(&rig.server.connect_string()).await?;
        java.ask(format!("stand {} latch java", rig.path)).await?;
        rig.until_children(&rig.path, 3).await?;
        let _n4 = stand(&rig, &rig.admin, "n4").await?;
        let term = soon(n1.leadership()).await?;

        let error = n1.transfer_to("n4").await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Timeout && error.to_string().contains("\"java\" has not"),
            "{error}"
        );
        assert!(term.is_held());

        n1.transfer_to("java").await?;
        eventually("Java leads", async || {
            java.ask(format!("leads {}", rig.path)).await.unwrap() == "true"
        })
        .await?;
        Ok(())
    }
}

#[tokio::test]
async fn the_asker_may_have_credentials_that_the_candidates_lack() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rig.client().await?;
    let (_n1, n2) = (stand(&rig, &client, "n1").await?, stand(&rig, &client, "n2").await?);
    let operator = Client::builder().hosts(rig.server.connect_string());
    let operator = operator.credentials(Credentials::digest("ops", "secret")).connect().await?;
    LeaderObserver::new(&operator, &rig.path).transfer_to("n2").await?;
    drop(soon(n2.leadership()).await?);
    Ok(())
}
