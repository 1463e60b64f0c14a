//! Clients that stay alive and cannot do their part: a slow link, a server that throttles, a future that is
//! not polled.

use std::pin::pin;

use futures_util::poll;
use tokio::time::{sleep, timeout};
use zk_recipes::ErrorKind;
use zk_recipes::lock::Mutex;
use zk_recipes::queue::Queue;
use zk_recipes_sim::Simulation;
use zk_recipes_tests::{Result, Rig, SHORT_SESSION, soon};

use crate::{MILLI, T, connect, problem, within};

#[tokio::test(start_paused = true)]
async fn a_slow_client_steps_aside_says_why_and_comes_back() -> Result<()> {
    for round_trip in [1400, 1900, 2400].map(|millis| millis * MILLI) {
        let sim = Simulation::start()?;
        let ((process, slow), (_, healthy)) =
            (connect(&sim, "slow").await?, connect(&sim, "healthy").await?);
        process.link().delay(round_trip / 2);
        sleep(2 * T).await;
        let (mutex, rival) = (Mutex::new(&slow, "/lock"), Mutex::new(&healthy, "/lock"));
        let error = mutex.lock_timeout(T / 2).await.unwrap_err();
        assert!(error.to_string().contains("a round trip to"), "{error}");

        // Many of its tasks wait, and they all step aside together.
        let waiters = Vec::from_iter((0..30).map(|_| {
            let mutex = mutex.clone();
            process.spawn(async move { mutex.lock().await.map(drop) })
        }));
        sleep(2 * round_trip).await;
        drop(rival.lock_timeout(T + 3 * round_trip).await?);
        for _ in 0..100 {
            sleep(T / 5).await;
            drop(rival.lock_timeout(100 * MILLI).await?);
        }
        assert!(
            slow.health().is_ready() && problem(&slow).contains("a round trip to"),
            "{}",
            slow.health()
        );
        for error in [mutex.try_lock().await.unwrap_err(), mutex.lock_timeout(T).await.unwrap_err()]
        {
            assert!(
                error.kind() == ErrorKind::Unavailable
                    && error.to_string().contains("stepping aside"),
                "{error}"
            );
        }

        process.link().heal();
        for waiter in waiters {
            timeout(T, waiter).await??.unwrap()?;
        }
        assert_eq!(slow.health().problem, None);
    }
    Ok(())
}

#[tokio::test]
async fn a_slow_client_of_a_real_server_steps_aside_and_comes_back() -> Result<()> {
    let rig = Rig::new().await?;
    let (slow, proxy) = rig.proxied_with(SHORT_SESSION).await?;
    proxy.delay(SHORT_SESSION * 8 / 100);
    let (mutex, rival) = (Mutex::new(&slow, &rig.path), Mutex::new(&rig.admin, &rig.path));
    // The lease that it had before the link slowed down does not last.
    soon(soon(mutex.lock()).await?.lost()).await;

    let waiter = tokio::spawn(async move { mutex.lock().await });
    zk_recipes_testkit::eventually("it says why", async || {
        problem(&slow).contains("a round trip to")
    })
    .await?;
    drop(soon(rival.lock()).await?);
    assert!(!waiter.is_finished());
    proxy.heal();
    assert!(soon(waiter).await??.is_held());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_client_on_probation_takes_a_free_lock_and_yields_a_wanted_one() -> Result<()> {
    let sim = Simulation::start()?;
    let ((process, flaky), (_, healthy)) =
        (connect(&sim, "flaky").await?, connect(&sim, "healthy").await?);
    let mutex = Mutex::new(&flaky, "/lock");
    for _ in 0..2 {
        process.link().delay(T / 10);
        sleep(2 * T).await;
        assert!(mutex.lock_timeout(2 * T).await.is_err());
        process.link().heal();
        drop(mutex.lock_timeout(T).await?);
    }
    let held = Mutex::new(&healthy, "/lock").lock().await?;
    let waiter = process.spawn(async move { mutex.lock().await });
    sleep(T).await;
    assert_eq!(sim.tree().children("/lock").len(), 1, "{}", flaky.health());
    drop(held);
    assert!(timeout(T / 2, waiter).await??.unwrap()?.is_held());
    within(12 * T, "its probation is over", || flaky.health().problem.is_none()).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_future_that_is_not_polled_gives_up_what_it_wins_and_wins_again() -> Result<()> {
    let sim = Simulation::start()?;
    let ((_, busy), (_, healthy)) = (connect(&sim, "busy").await?, connect(&sim, "healthy").await?);
    let (mutex, queue) = (Mutex::new(&busy, "/lock"), Queue::<String>::new(&busy, "/jobs"));
    queue.put("job".to_owned()).await?;
    let (mut locking, mut taking) = (pin!(mutex.lock()), pin!(queue.take()));
    // They are polled until their nodes are there, and no further.
    while sim.tree().children("/jobs-locks").is_empty() {
        assert!(poll!(&mut taking).is_pending());
        sleep(MILLI).await;
    }
    assert!(poll!(&mut locking).is_pending());
    sleep(10 * MILLI).await;

    let rival = Mutex::new(&healthy, "/lock").lock_timeout(T).await?;
    timeout(T, Queue::<String>::new(&healthy, "/jobs").take()).await??.release().await?;
    assert!(problem(&busy).contains("nobody polls"), "{}", busy.health());
    assert!(timeout(T, &mut locking).await.is_err());
    drop(rival);
    assert!(locking.await?.is_held() && taking.await?.is_held());
    assert_eq!(busy.health().problem, None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_server_that_throttles_is_named_and_keeps_no_lock_for_ever() -> Result<()> {
    let sim = Simulation::start()?;
    let (overloaded, process) = (sim.followers().remove(0), sim.process("throttled"));
    let client = process.builder().hosts(overloaded.host()).connect().await?;
    let rival =
        sim.process("rival").builder().hosts(sim.leader().unwrap().host()).connect().await?;
    let guard = Mutex::new(&client, "/lock").lock().await?;
    overloaded.throttle(1.0);
    drop(guard);

    let errors = [
        client.get("/").await.unwrap_err(),
        Mutex::new(&client, "/other").lock_timeout(T / 5).await.unwrap_err(),
        process.builder().hosts(overloaded.host()).connect().await.unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.to_string().contains("throttling")), "{errors:?}");
    drop(Mutex::new(&rival, "/lock").lock_timeout(3 * T).await?);
    Ok(())
}
