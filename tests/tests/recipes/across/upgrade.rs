//! A worker of the last release beside today's, each way round. These need `scripts/test-release`.

use tokio::process::Command;
use zk_recipes_tests::{Peer, Result, Rig, soon};

/// The old one first, or the new one.
fn workers(rig: &Rig, is_old_first: bool) -> Result<[Peer; 2]> {
    let start = |program: &str| Peer::start(Command::new(program).arg(rig.server.connect_string()));
    let old = start(&(std::env::var("RELEASED_PROGRAMS")? + "/recipe-worker"))?;
    let new = start(env!("CARGO_BIN_EXE_recipe-worker"))?;
    Ok(if is_old_first { [old, new] } else { [new, old] })
}

#[tokio::test]
async fn holders_of_both_releases_exclude_each_other_needs_release() -> Result<()> {
    let alike = ["mutex", "write", "permit", "id", "member", "active", "latch", "selector"]
        .map(|it| (it, it));
    for is_old_first in [true, false] {
        let rig = Rig::new().await?;
        let [mut first, mut second] = workers(&rig, is_old_first)?;
        for (held, wanted) in
            alike.into_iter().chain([("read", "write"), ("write", "read"), ("mutex", "multi")])
        {
            let path = rig.at(&format!("{held}-{wanted}"));
            first.ask(format!("take {held} {path}")).await?;
            assert_eq!(second.ask(format!("try {wanted} {path}")).await?, "false", "{path}");
            second.tell(format!("take {wanted} {path}")).await?;
            first.ask("drop").await?;
            second.answer().await?;
            second.ask("drop").await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn each_release_reads_what_the_other_stores_and_meets_it_needs_release() -> Result<()> {
    for is_old_first in [true, false] {
        let rig = Rig::new().await?;
        let [mut first, mut second] = workers(&rig, is_old_first)?;
        first.ask(format!("store {}", rig.path)).await?;
        assert_eq!(second.ask(format!("load {}", rig.path)).await?, "6 7 true http://10.0.0.5:80");
        let meet = format!("meet {}", rig.at("meeting"));
        tokio::try_join!(first.ask(&meet), second.ask(&meet))?;
    }
    Ok(())
}

#[tokio::test]
async fn a_fleet_of_both_releases_shares_its_shards_under_either_planner_needs_release()
-> Result<()> {
    let until_shares = async |workers: &mut [Peer; 2], wanted: [usize; 2]| loop {
        let mut shares = Vec::<Vec<u32>>::new();
        for worker in &mut *workers {
            shares.push(serde_json::from_str(&worker.ask("shards").await?)?);
        }
        if shares.iter().map(Vec::len).eq(wanted) && (0..8).all(|it| shares.concat().contains(&it))
        {
            return anyhow::Ok(());
        }
    };
    for is_old_first in [true, false] {
        let rig = Rig::new().await?;
        let (mut workers, join) =
            (workers(&rig, is_old_first)?, format!("take shards {}", rig.path));
        for (who, command, shares) in [(0, &*join, [8, 0]), (1, &join, [4, 4]), (0, "drop", [0, 8])]
        {
            workers[who].ask(command).await?;
            soon(until_shares(&mut workers, shares)).await?;
        }
    }
    Ok(())
}
