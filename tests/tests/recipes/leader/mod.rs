pub mod java;
mod transfer;

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use zk_recipes::leader::{
    ActiveStandby, LeaderLatch, LeaderListener, LeaderObserver, LeaderSelector, Leadership, Term,
    WorkEnd, WorkError, async_trait,
};
use zk_recipes::{
    Acl, AuthId, Client, ConnectionState, CreateMode, ErrorKind, LossReason, Permission,
    Transaction,
};
use zk_recipes_testkit::{Op, eventually};
use zk_recipes_tests::{Result, Rig, SHORT_SESSION, is_pending, kind, reconnected, soon};

#[tokio::test]
async fn a_resignation_hands_over_and_the_stream_tells_both() -> Result<()> {
    let rig = Rig::new().await?;
    let first = LeaderLatch::new(&rig.admin, &rig.path, "first").join()?;
    let old = first.leadership().await?;
    let second = LeaderLatch::new(&rig.client().await?, &rig.path, "second").join()?;
    let (mut leaving, mut coming) = (first.changes(), second.changes());
    assert!(matches!(leaving.next().await, Some(Leadership::Leading(_))));
    assert!(matches!(coming.next().await, Some(Leadership::Following)));

    first.resign().await?;
    assert!(!old.is_held());
    assert!(matches!(leaving.next().await, Some(Leadership::Following)));
    assert!(leaving.next().await.is_none());
    assert!(
        matches!(soon(coming.next()).await, Some(Leadership::Leading(new)) if new.fencing_token() > old.fencing_token())
    );
    Ok(())
}

#[tokio::test]
async fn a_deposed_leader_rejoins_only_once_its_old_work_has_stopped() -> Result<()> {
    let rig = Rig::new().await?;
    let candidacy = LeaderLatch::new(&rig.client().await?, &rig.path, "id").join()?;
    let old = candidacy.leadership().await?;
    let worker = old.clone();
    rig.admin.delete(old.nodes().next().unwrap()).await?;
    assert_eq!(soon(old.lost()).await, LossReason::NodeDeleted);
    assert_eq!(soon(worker.lost()).await, LossReason::NodeDeleted);
    assert!(is_pending(candidacy.leadership()).await && !candidacy.is_leader());
    drop(worker);
    assert!(soon(candidacy.leadership()).await?.is_held());
    Ok(())
}

#[tokio::test]
async fn a_loop_that_keeps_its_lost_term_gets_the_next_one() -> Result<()> {
    let rig = Rig::new().await?;
    let candidacy = LeaderLatch::new(&rig.client().await?, &rig.path, "id").join()?;
    let mut term = candidacy.leadership().await?;
    for way_of_noticing in 0..6 {
        let token = term.fencing_token();
        rig.admin.delete(term.nodes().next().unwrap()).await?;
        match way_of_noticing {
            0 => assert_eq!(soon(term.lost()).await, LossReason::NodeDeleted),
            1 => drop(soon(term.while_held(pending::<()>())).await),
            2 => eventually("it is lost", async || !term.is_held()).await?,
            3 => {
                eventually("it is lost", async || {
                    matches!(term.state(), zk_recipes::HoldState::Lost(_))
                })
                .await?
            }
            4 => eventually("it is lost", async || term.lease_remaining().is_zero()).await?,
            _ => drop(term.commit(Transaction::new()).await),
        }
        term = soon(candidacy.leadership()).await?;
        assert!(term.fencing_token() > token);
    }
    Ok(())
}

#[tokio::test]
async fn a_term_that_was_moved_to_another_task_holds_the_next_one_back() -> Result<()> {
    let rig = Rig::new().await?;
    let candidacy = LeaderLatch::new(&rig.client().await?, &rig.path, "id").join()?;
    let term = candidacy.leadership().await?;
    rig.admin.delete(term.nodes().next().unwrap()).await?;
    let worker = tokio::spawn(async move { (term.lost().await, term) });
    let still_working = soon(worker).await?;
    assert!(is_pending(candidacy.leadership()).await);
    drop(still_working);
    assert!(soon(candidacy.leadership()).await?.is_held());
    Ok(())
}

#[tokio::test]
async fn a_requeueing_selector_that_may_not_read_its_node_gives_an_error() -> Result<()> {
    let rig = Rig::new().await?;
    let allowed =
        |path: &str| if path.ends_with("lock-") { Permission::WRITE } else { Permission::ALL };
    let client = Client::builder()
        .hosts(rig.server.connect_string())
        .acl_provider(move |path| vec![Acl::new(allowed(path), AuthId::anyone())])
        .connect()
        .await?;
    let selector = LeaderSelector::new(&client, &rig.path, "id").requeue();
    let mut starts = 0;
    let job = |_| {
        starts += 1;
        assert_eq!(starts, 1);
        pending::<()>()
    };
    let selector = selector.on_term_end(|end| assert!(matches!(end, WorkEnd::Lost(_)), "{end}"));
    assert_eq!(kind(soon(selector.run(job)).await), ErrorKind::NotAuthorized);
    Ok(())
}

#[tokio::test]
async fn asking_who_leads_takes_two_requests_however_many_stand() -> Result<()> {
    let rig = Rig::new().await?;
    let stand = |id: usize| {
        let node = rig.admin.create(rig.at("latch-"), id.to_string());
        node.mode(CreateMode::EphemeralSequential).with_parents().into_future()
    };
    stand(0).await?;
    try_join_all((1..1000).map(stand)).await?;
    let (client, proxy) = rig.proxied().await?;
    let reads = || [Op::Children, Op::Get, Op::Exists, Op::MultiRead].map(|op| proxy.requests(op));
    let at_connect: u64 = reads().iter().sum();
    let leader = LeaderObserver::new(&client, &rig.path).leader().await?.unwrap();
    assert_eq!((leader.identity.as_str(), leader.is_holder), ("0", true));
    assert_eq!(reads().iter().sum::<u64>() - at_connect, 2);
    Ok(())
}

#[tokio::test]
async fn a_deposed_standby_does_not_fence_out_its_successor() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied_with(Duration::from_secs(60)).await?;
    let (path, epoch) = (&rig.at("active"), &rig.at("active-epoch"));
    let (old, mut states) = (ActiveStandby::new(&client, path, "old"), client.states());
    // It is not polled again between the loss of its write and its successor's takeover.
    proxy.lose_request(Op::Set);
    let mut standing_by = Box::pin(old.stand_by());
    tokio::select! {
        biased;
        () = async { while states.next().await != Some(ConnectionState::Suspended) {} } => {}
        _ = &mut standing_by => unreachable!("its write was lost"),
    }
    rig.admin.delete(path).await?;
    let new = ActiveStandby::new(&rig.admin, path, "new").stand_by().await?;
    client.sync().await?;
    assert!(is_pending(&mut standing_by).await);
    assert_eq!(rig.admin.get(epoch).await?.value, "new");
    assert!(new.activate().await?.is_held());
    Ok(())
}

#[tokio::test]
async fn after_an_outage_a_candidate_neither_adopts_its_old_node_nor_trusts_old_replies()
-> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    let leader = LeaderLatch::new(&rig.admin, &rig.path, "leader").join()?;
    leader.leadership().await?;
    let candidacy = LeaderLatch::new(&client, &rig.path, "cut off").join()?;
    eventually("it waits", async || proxy.requests(Op::Get) == 2).await?;
    let (old_session, mut states) = (client.session().await?.id(), client.states());

    // The news that it is next is held up until its session has gone and another leads.
    proxy.silence();
    leader.resign().await?;
    let rival = LeaderLatch::new(&rig.admin, &rig.path, "rival").join()?;
    soon(rival.leadership()).await?;
    proxy.heal();
    reconnected(&mut states, ConnectionState::Lost).await;
    assert!(is_pending(candidacy.leadership()).await);

    rival.resign().await?;
    assert_ne!(soon(candidacy.leadership()).await?.session().id(), old_session);
    Ok(())
}

#[tokio::test]
async fn leadership_rides_out_a_disconnect_unless_told_otherwise() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let patient = LeaderLatch::new(&client, rig.at("a"), "id").join()?;
    let strict = LeaderLatch::new(&client, rig.at("b"), "id").end_on_disconnect().join()?;
    let (kept, ended, mut states) =
        (patient.leadership().await?, strict.leadership().await?, client.states());
    proxy.reset();
    reconnected(&mut states, ConnectionState::Suspended).await;
    assert!(kept.is_held());
    assert_eq!(soon(ended.lost()).await, LossReason::Disconnected);
    drop(ended);
    assert!(soon(strict.leadership()).await?.is_held());
    Ok(())
}

#[tokio::test]
async fn a_closed_client_ends_the_candidacy() -> Result<()> {
    let rig = Rig::new().await?;
    let candidacy = LeaderLatch::new(&rig.admin, &rig.path, "id").join()?;
    let _old_work = candidacy.leadership().await?;
    rig.admin.close().await;
    assert_eq!(kind(soon(candidacy.leadership()).await), ErrorKind::Closed);
    Ok(candidacy.resign().await?)
}

struct UntilDeposed(Client);

#[async_trait]
impl LeaderListener for UntilDeposed {
    async fn lead(&self, term: Term) -> Result<(), WorkError> {
        self.0.delete(term.nodes().next().unwrap()).await?;
        pending().await
    }
}

#[tokio::test]
async fn a_selectors_job_is_cancelled_on_loss() -> Result<()> {
    let rig = Rig::new().await?;
    let selector = LeaderSelector::new(&rig.client().await?, &rig.path, "id");
    let listener = UntilDeposed(rig.admin.clone());
    let end = soon(tokio::spawn(async move { selector.run_listener(&listener).await })).await??;
    assert!(matches!(end, WorkEnd::Lost(LossReason::NodeDeleted)), "{end}");
    Ok(())
}

#[tokio::test]
async fn a_job_that_fails_or_panics_is_reported_and_does_not_spin() -> Result<()> {
    let rig = Rig::new().await?;
    let ends = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&ends);
    let selector = LeaderSelector::new(&rig.admin, &rig.path, "id").requeue();
    let selector = selector
        .on_term_end(move |end| record.lock().unwrap().push((end.to_string(), Instant::now())));
    let mut round = 0;
    let running = selector.run(|_| {
        round += 1;
        assert_ne!(round, 2, "on purpose");
        std::future::ready(if round < 4 { Err("disk full") } else { Ok(()) })
    });
    tokio::select! {
        end = running => unreachable!("it requeues: {end:?}"),
        done = eventually("five terms have ended", async || ends.lock().unwrap().len() >= 5) => done?,
    }
    let ends = ends.lock().unwrap();
    assert_eq!(ends[0].0, "the work failed: disk full");
    assert!(ends[1].0.starts_with("the work panicked") && ends[1].0.contains("on purpose"));
    assert!(ends[3].1 - ends[0].1 >= Duration::from_millis(100 + 200 + 400));
    assert!(ends[4].1 - ends[2].1 >= Duration::from_millis(400 + 100));
    Ok(())
}

#[tokio::test]
async fn an_observer_follows_the_election_without_standing() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let mut changes = LeaderObserver::new(&client, &rig.path).changes()?;
    let mut until = async |ids: &[&str], is_live| loop {
        let election = soon(changes.next()).await.unwrap().unwrap();
        if election.participants.iter().map(|it| &it.identity).eq(ids)
            && election.is_live == is_live
        {
            break;
        }
    };
    until(&[], true).await;
    let first = LeaderLatch::new(&rig.admin, &rig.path, "a").join()?;
    until(&["a"], true).await;
    let _second = LeaderLatch::new(&rig.admin, &rig.path, "b").join()?;
    until(&["a", "b"], true).await;
    proxy.cut();
    until(&["a", "b"], false).await;
    first.resign().await?;
    proxy.expire_sessions().await?;
    proxy.heal();
    until(&["b"], true).await;
    Ok(())
}

#[tokio::test]
async fn the_next_active_is_told_of_a_predecessor_until_it_is_fenced() -> Result<()> {
    let rig = Rig::new().await?;
    let candidate = |id| ActiveStandby::new(&rig.admin, rig.at("active"), id);
    let takeover = candidate("a").stand_by().await?;
    assert_eq!(takeover.unclean_predecessor(), None);
    let crashing = takeover.activate().await?;
    assert!(is_pending(candidate("b").stand_by()).await);
    assert_eq!(candidate("b").active_id().await?.unwrap(), "a");
    drop(crashing);

    assert_eq!(candidate("b").stand_by().await?.unclean_predecessor(), Some("a"));
    let takeover = candidate("c").stand_by().await?;
    assert_eq!(takeover.unclean_predecessor(), Some("a"), "b never fenced it");
    takeover.activate().await?.step_down().await?;
    assert_eq!(candidate("d").stand_by().await?.unclean_predecessor(), None);
    Ok(())
}

#[tokio::test]
async fn an_old_active_can_neither_write_nor_remove_its_successors_node() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied_with(Duration::from_secs(60)).await?;
    let path = &rig.at("active");
    let old = ActiveStandby::new(&client, path, "old").stand_by().await?.activate().await?;
    proxy.silence();
    rig.admin.delete(path).await?;
    let new = ActiveStandby::new(&rig.admin, path, "new").stand_by().await?;
    let (late, ()) = tokio::join!(biased; old.commit(Transaction::new().set(path, "old")), async { proxy.heal() });
    assert_eq!(kind(late), ErrorKind::HoldLost);
    drop(old);
    assert!(is_pending(new.lost()).await);
    assert_eq!(rig.admin.get(path).await?.value, "new");
    Ok(())
}

#[tokio::test]
async fn a_job_may_have_its_own_error_type_and_change_what_it_captures() -> Result<()> {
    let rig = Rig::new().await?;
    let selector = LeaderSelector::new(&rig.admin, &rig.path, "me");
    let mut terms = 0;
    let mut job = move |_| {
        terms += 1;
        async move { if terms == 1 { Ok(()) } else { anyhow::bail!("it failed in term {terms}") } }
    };
    selector.run(&mut job).await?.into_result()?;
    let end = soon(tokio::spawn(async move { selector.run(job).await })).await??;
    let failure = end.into_result().unwrap_err();
    assert_eq!(std::error::Error::source(&failure).unwrap().to_string(), "it failed in term 2");
    Ok(())
}
