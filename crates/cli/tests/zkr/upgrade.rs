//! The last release's `zkr` beside today's. These need `scripts/test-release`.

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::{Running, Site, ZKR, finish};

fn released() -> Result<String> {
    Ok(std::env::var("RELEASED_PROGRAMS")? + "/zkr")
}

#[tokio::test]
async fn both_releases_exclude_and_see_each_other_needs_release() -> Result<()> {
    let (site, old) = (Site::new().await?, released()?);
    for (first, second) in [(&*old, ZKR), (ZKR, &*old)] {
        let run = async |words: &str| finish(site.command(second).args(words.split(' '))).await;
        for lock in ["lock /mutex", "lock /rw --write", "lock /pool --permits 1"] {
            let script = ["--", "sh", "-c", "echo held; exec sleep 600"];
            let mut holder =
                Running::start(site.command(first).args(lock.split(' ')).args(script))?;
            holder.line().await?;
            assert_eq!(run(&format!("{lock} --timeout 300ms -- true")).await?.0, 75);
            assert!(run("locks").await?.1.contains(&format!(":{}", holder.process.id().unwrap())));
            holder.signal(Signal::SIGTERM)?;
            assert_eq!(run(&format!("{lock} -- true")).await?.0, 0);
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_last_releases_export_imports_whole_needs_release() -> Result<()> {
    let (site, old) = (Site::new().await?, released()?);
    site.client.create("/from/text/deep", "größe\r\n").with_parents().await?;
    site.client.create("/from/bytes", vec![0xff, 0]).await?;
    site.expect("acl /from/bytes --set world:anyone:ra", 0, &[]).await?;
    let export = async |path| finish(site.command(&old).args(["export", path])).await;
    let (file, exported) = (tempfile::NamedTempFile::new()?, export("/from").await?);
    std::fs::write(&file, &exported.1)?;
    site.expect(&format!("import /to --file {}", file.path().display()), 0, &["4 created"]).await?;
    assert_eq!(export("/to").await?, exported);
    Ok(())
}
