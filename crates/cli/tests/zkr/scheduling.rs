use anyhow::Result;
use nix::sys::signal::Signal;
use zk_recipes_testkit::eventually;

use crate::{Running, Site, ZKR, finish};

fn cron(site: &Site, expression: &str, script: &str) -> tokio::process::Command {
    let mut command = site.command(ZKR);
    command.args(["cron", "/cron/job", expression, "--", "sh", "-c", script]);
    command
}

#[tokio::test]
async fn cron_runs_its_command_for_each_tick_and_stops_with_0() -> Result<()> {
    let site = Site::new().await?;
    let mut running =
        Running::start(&mut cron(&site, "* * * * * *", "echo $ZK_DUE $ZK_FENCING_TOKEN"))?;
    let (first, second) = (running.line().await?, running.line().await?);
    assert!(
        first.split(' ').zip(second.split(' ')).filter(|(a, b)| a != b).count() == 2,
        "{first}"
    );
    running.signal(Signal::SIGTERM)?;
    assert_eq!(running.code().await?, Some(0));
    site.expect("schedules", 0, &["/cron/job", "* * * * * * UTC"]).await?;
    site.expect("schedules /cron/job", 0, &["succeeded"]).await?;
    let (code, output) = finish(&mut cron(&site, "0 25 * * *", "true")).await?;
    assert!(code != 0 && output.contains("0 25"), "{output}");
    Ok(())
}

#[tokio::test]
async fn an_operator_pauses_a_job_runs_it_and_sees_how_it_ended() -> Result<()> {
    let site = Site::new().await?;
    site.expect("pause /cron/job", 1, &["/cron/job"]).await?;
    let mut running = Running::start(&mut cron(&site, "@yearly", "echo ran; exit 3"))?;
    let job = async || site.json("schedules /cron/job").await.unwrap_or_default()[0].clone();
    eventually("it is listed", async || job().await["expression"] == "@yearly").await?;
    site.expect("pause /cron/job", 0, &[]).await?;
    site.expect("run-now /cron/job", 0, &[]).await?;
    assert_eq!(running.line().await?, "ran");
    eventually("it has ended", async || job().await["runs"][0]["outcome"] == "failed").await?;
    site.expect("schedules", 0, &["paused", "failed: the command exited with 3"]).await?;
    site.expect("resume /cron/job", 0, &[]).await?;
    assert!(job().await["next"].as_str().is_some_and(|next| next.contains("-01-01")));
    Ok(())
}
