//! Two Java processes beside Rust members. Starting them is the slow part, so recipes share them.

use zk_recipes_tests::Result;

use crate::counter::java::{counter, shared_values};
use crate::curator::with_two_curators;
use crate::discovery::java::{group, registry};
use crate::leader::java::election;
use crate::lock::java::{exclusive_lock, read_write_lock, semaphore};

#[tokio::test]
async fn locks_and_elections_pass_along_a_mixed_line() -> Result<()> {
    let (rig, mut java) = with_two_curators().await?;
    for kind in ["mutex", "reentrant", "write", "multi"] {
        exclusive_lock(&rig, &mut java, kind).await?;
    }
    read_write_lock(&rig, &mut java).await?;
    semaphore(&rig, &mut java).await?;
    for kind in ["latch", "selector"] {
        election(&rig, &mut java, kind).await?;
    }
    Ok(())
}

#[tokio::test]
async fn counters_values_groups_and_services_agree_among_four() -> Result<()> {
    let (rig, mut java) = with_two_curators().await?;
    counter(&rig, &mut java).await?;
    shared_values(&rig, &mut java).await?;
    group(&rig, &mut java).await?;
    registry(&rig, &mut java).await
}
