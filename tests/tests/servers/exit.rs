//! A runtime that ends while its client is open, as when a program returns from `main`.

use tokio::runtime::Builder;
use zk_recipes::lock::Mutex;
use zk_recipes::{Client, Guard};
use zk_recipes_tests::{Result, Rig};

/// Runs `main` on a runtime that ends with it. Since that has one thread, nothing is sent after `main` returns.
async fn run_program<T: Send + 'static>(
    rig: &Rig,
    main: impl AsyncFnOnce(Client, Guard) -> T + Send + 'static,
) -> Result<T> {
    let (hosts, path) = (rig.server.connect_string(), rig.path.clone());
    let program = move || {
        Builder::new_current_thread().enable_all().build()?.block_on(async {
            let client = Client::connect(hosts).await?;
            let guard = Mutex::new(&client, path).lock().await?;
            Ok(main(client, guard).await)
        })
    };
    tokio::task::spawn_blocking(program).await?
}

#[tokio::test]
async fn a_guard_that_is_dropped_at_the_end_frees_its_lock_before_the_runtime_has_gone()
-> Result<()> {
    let rig = Rig::new().await?;
    let _client = run_program(&rig, async |client, _guard| client).await?;
    assert_eq!(rig.children(&rig.path).await, [""; 0]);

    let keep_in_task =
        async |_, guard: Guard| drop(tokio::spawn(guard.run(|_| std::future::pending::<()>())));
    run_program(&rig, keep_in_task).await?;
    assert_eq!(rig.children(&rig.path).await, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_guard_that_outlasts_its_runtime_keeps_rivals_out_until_it_is_dropped() -> Result<()> {
    let rig = Rig::new().await?;
    let guard = run_program(&rig, async |_, guard| guard).await?;
    assert!(!guard.is_held());
    assert_eq!(rig.children(&rig.path).await.len(), 1);
    drop(guard);
    assert_eq!(rig.children(&rig.path).await, [""; 0]);
    Ok(())
}
