//! A session that resumes after the leader has picked it for expiry, and before it has closed it.

use tokio::time::{sleep, timeout};
use zk_recipes::lock::Mutex;
use zk_recipes_sim::Simulation;
use zk_recipes_tests::Result;

use crate::{MILLI, T, connect};

#[tokio::test(start_paused = true)]
async fn a_session_that_resumes_as_it_expires_makes_no_second_holder() -> Result<()> {
    let mut doomed = 0;
    for freeze in (95..140).map(|percent| T * percent / 100) {
        let sim = Simulation::builder().expiry_delay(T / 10).start()?;
        let ((process, first), (_, second)) =
            (connect(&sim, "first").await?, connect(&sim, "second").await?);
        let session = first.session().await?.id();
        process.freeze();
        sleep(freeze).await;
        process.thaw();
        let first_guard = timeout(100 * MILLI, Mutex::new(&first, "/lock").lock()).await;
        let has_resumed = first.session().await?.id() == session;
        process.link().silence();

        let began = sim.now();
        let _second_guard = Mutex::new(&second, "/lock").lock().await?;
        assert!(
            !first_guard.is_ok_and(|guard| guard.is_ok_and(|it| it.is_held())),
            "after {freeze:?}"
        );
        sleep((T / 5).saturating_sub(sim.now() - began)).await;
        doomed += u32::from(
            has_resumed && sim.now() - began < T / 2 && !sim.tree().sessions().contains(&session),
        );
    }
    assert!(doomed > 0, "no freeze ended at the moment that this is about");
    Ok(())
}
