//! Barriers that are shared with real Curator.

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, select_all, try_join_all};
use zk_recipes::barrier::{Barrier, DoubleBarrier};
use zk_recipes_tests::{Peer, Result, Rig, is_pending, soon};

use crate::curator::{BRIEFLY, PATIENTLY, queue, with_curator, with_two_curators};

#[tokio::test]
async fn barriers_hold_both_languages() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    let path = &rig.at("single");
    let barrier = Barrier::new(&rig.admin, path);
    barrier.set().await?;
    assert_eq!(java.ask(format!("pass-barrier {path} {BRIEFLY}")).await?, "false");
    barrier.remove().await?;
    assert_eq!(java.ask(format!("pass-barrier {path} {PATIENTLY}")).await?, "true");
    java.ask(format!("set-barrier {path}")).await?;
    let mut waiter = Box::pin(barrier.wait());
    assert!(is_pending(&mut waiter).await);
    java.ask(format!("remove-barrier {path}")).await?;
    soon(waiter).await?;

    for is_java_first in [true, false] {
        let path = &rig.at(&format!("double-{is_java_first}"));
        let (barrier, enter, leave) = (
            DoubleBarrier::new(&rig.admin, path, 2),
            format!("enter {path} 2"),
            format!("release {path}"),
        );
        let mut entering = Box::pin(barrier.enter());
        if is_java_first {
            java.tell(enter).await?;
            rig.until_children(path, 1).await?;
            assert!(is_pending(java.answer()).await);
        } else {
            assert!(is_pending(&mut entering).await);
            java.tell(enter).await?;
        }
        let mut leaving = Box::pin(soon(entering).await?.leave());
        java.answer().await?;
        if is_java_first {
            java.tell(leave).await?;
            assert!(is_pending(java.answer()).await);
        } else {
            assert!(is_pending(&mut leaving).await);
            java.tell(leave).await?;
        }
        soon(leaving).await?;
        java.answer().await?;
        assert_eq!(rig.children(path).await, [""; 0]);
    }
    Ok(())
}

#[tokio::test]
async fn nobody_passes_a_barrier_early_whatever_the_order_of_names() -> Result<()> {
    let (rig, mut java) = with_two_curators().await?;
    single_barrier(&rig, &mut java).await?;
    // A Rust member's name is a UUID, which sorts after "+" and before "x".
    let rounds = [
        (["x1", "x2"], "jrj"),
        (["x1", "x2"], "rjj"),
        (["+1", "x2"], "jrj"),
        (["+1", "+2"], "jjr"),
        (["x1", "x2"], "jrrj"),
    ];
    for (index, (names, order)) in rounds.into_iter().enumerate() {
        double_barrier(&rig, &mut java, &rig.at(&index.to_string()), names, order).await?;
    }
    Ok(())
}

async fn single_barrier(rig: &Rig, [waiter, remover]: &mut [Peer; 2]) -> Result<()> {
    let path = &rig.at("single");
    let barrier = Barrier::new(&rig.admin, path);
    barrier.set().await?;
    remover.ask(format!("set-barrier {path}")).await?;
    waiter.tell(format!("pass-barrier {path} {PATIENTLY}")).await?;
    let mut waiting = Box::pin(barrier.wait());
    assert_eq!(tokio::join!(is_pending(waiter.answer()), is_pending(&mut waiting)), (true, true));
    remover.ask(format!("remove-barrier {path}")).await?;
    assert_eq!(waiter.answer().await?, "true");
    Ok(soon(waiting).await?)
}

/// Java (`j`) and Rust (`r`) members enter in this `order`, and leave in it too.
async fn double_barrier(
    rig: &Rig,
    java: &mut [Peer; 2],
    path: &str,
    names: [&str; 2],
    order: &str,
) -> Result<()> {
    type Step<'a, T> = LocalBoxFuture<'a, Result<T>>;
    let barrier = &DoubleBarrier::new(&rig.admin, path, order.len());
    let mut java = java.iter_mut().zip(names);
    let mut entering: Vec<Step<Step<()>>> = Vec::new();
    for (index, language) in order.chars().enumerate() {
        if index > 0 {
            queue(rig, select_all(&mut entering), path, index).await?;
        }
        let java = if language == 'j' { java.next() } else { None };
        entering.push(Box::pin(async move {
            let Some((java, name)) = java else {
                let entered = barrier.enter().await?;
                return Ok(async { Ok(entered.leave().await?) }.boxed_local());
            };
            java.ask(format!("enter {path} {} {name}", order.len())).await?;
            Ok(java.ask(format!("release {path}")).map(|left| left.map(drop)).boxed_local())
        }));
    }
    let mut leaving = soon(try_join_all(entering)).await?;
    for count in 1..order.len() {
        let has_left = !is_pending(select_all(&mut leaving[..count])).await;
        assert!(!has_left, "one of the first {count} of {order} left early, with {names:?}");
    }
    soon(try_join_all(leaving)).await?;
    assert_eq!(rig.children(path).await, [""; 0]);
    Ok(())
}
