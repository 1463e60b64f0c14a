//! Selectors, shards and consumers take work in the same forms, inside a spawned task.

use std::future::pending;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use zk_recipes::WorkError;
use zk_recipes::leader::LeaderSelector;
use zk_recipes::queue::Queue;
use zk_recipes::shard::Shards;
use zk_recipes_tests::{Result, Rig, soon};

/// Stands for a connection pool, and notes who has used it.
type Pool = mpsc::UnboundedSender<&'static str>;

macro_rules! every_recipe_runs {
    ($($test:ident: $output:ty = $value:expr;)*) => {$(
        #[tokio::test]
        async fn $test() -> Result<()> {
            async fn work(pool: Pool, user: &'static str) -> $output {
                pool.send(user).unwrap();
                $value
            }
            let (rig, mut tasks) = (Rig::new().await?, JoinSet::new());
            let (shared, mut uses) = mpsc::unbounded_channel();

            let (selector, pool) = (LeaderSelector::new(&rig.admin, rig.at("leader"), "id"), shared.clone());
            tasks.spawn(async move { selector.run(move |_| work(pool.clone(), "selector")).await.map(drop) });
            let (shards, pool) = (Shards::new(&rig.admin, rig.at("a"), 1), shared.clone());
            tasks.spawn(async move { shards.run("id", move |_| work(pool.clone(), "shards")).await });
            let (shards, pool) = (Shards::new(&rig.admin, rig.at("b"), 1), shared.clone());
            tasks.spawn(async move {
                shards.run_until("id", pending::<()>(), move |_| work(pool.clone(), "shards until")).await
            });
            let (queue, pool) = (Queue::<String>::new(&rig.admin, rig.at("c")), shared.clone());
            queue.put("item").await?;
            tasks.spawn(async move { queue.consumer().run(move |_, _| work(pool.clone(), "consumer")).await });
            let (queue, pool) = (Queue::<String>::new(&rig.admin, rig.at("d")), shared.clone());
            queue.put("item").await?;
            tasks.spawn(async move {
                queue.consumer().run_until(pending::<()>(), move |_, _| work(pool.clone(), "consumer until")).await
            });

            let mut users = std::collections::BTreeSet::new();
            while users.len() < 5 {
                users.extend(soon(uses.recv()).await);
            }
            assert!(users.into_iter().eq(["consumer", "consumer until", "selector", "shards", "shards until"]));
            Ok(())
        }
    )*};
}

every_recipe_runs! {
    work_may_return_nothing: () = ();
    work_may_return_an_anyhow_result: anyhow::Result<()> = Ok(());
    work_may_return_our_result: zk_recipes::Result<()> = Ok(());
    work_may_return_an_io_result: std::io::Result<()> = Ok(());
    work_may_return_a_boxed_error: std::result::Result<(), WorkError> = Ok(());
}
