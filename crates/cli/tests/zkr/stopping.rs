//! How a command and its descendants are stopped, and what `zkr` says about it.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use zk_recipes::lock::Mutex;

use crate::{PATIENCE, Running, Site, ZKR, is_running};

/// Prints its own id, and then those of four descendants that ignore TERM: one in its process group,
/// one in a new group, one in a new session, and one orphan.
const DETACHING: &str = r#"
    echo $$
    work='trap "" TERM; echo $$; exec sleep 60'
    sh -c "$work" &
    timeout 60 sh -c "$work" &
    setsid sh -c "$work" &
    (setsid sh -c "$work" &)
    wait"#;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Partition,
    PartitionWithFrozenWatchdog,
    Zkr(Signal),
    KilledCommand,
    KilledWatchdog,
}

fn signal(pid: &str, signal: Signal) -> Result<()> {
    Ok(kill(Pid::from_raw(pid.parse()?), signal)?)
}

fn watchdog_of(zkr: &Running) -> Result<String> {
    let zkr = zkr.process.id().context("it has exited")?;
    let children = std::fs::read_to_string(format!("/proc/{zkr}/task/{zkr}/children"))?;
    let is_watchdog = |pid: &&str| {
        std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.starts_with(b"lease-"))
    };
    Ok(children.split_whitespace().find(is_watchdog).context("no watchdog")?.to_owned())
}

#[tokio::test]
async fn every_descendant_has_stopped_before_a_rival_is_granted() -> Result<()> {
    let suffer = async |(fault, code)| {
        let site = Site::new().await?;
        let mut zkr = site.start("--session-timeout 4s lock /job", Some(DETACHING))?;
        let mut pids = Vec::new();
        for _ in 0..5 {
            pids.push(zkr.line().await?);
        }
        assert!(pids.iter().all(|pid| is_running(pid)));
        match fault {
            Fault::Partition => site.proxy.silence(),
            Fault::PartitionWithFrozenWatchdog => {
                signal(&watchdog_of(&zkr)?, Signal::SIGSTOP)?;
                site.proxy.silence();
            }
            Fault::Zkr(signal) => zkr.signal(signal)?,
            Fault::KilledCommand => signal(&pids[0], Signal::SIGKILL)?,
            Fault::KilledWatchdog => signal(&watchdog_of(&zkr)?, Signal::SIGKILL)?,
        }
        let _rival = Mutex::new(&site.client, "/job").lock().await?;
        pids.retain(|pid| is_running(pid));
        if matches!(fault, Fault::Zkr(Signal::SIGSTOP)) {
            zkr.signal(Signal::SIGCONT)?;
        }
        let outcome = (pids.len(), zkr.code().await?);
        anyhow::Ok((outcome != (0, code)).then(|| format!("{fault:?}: {outcome:?}")))
    };
    let cases = [
        (Fault::Partition, Some(76)),
        (Fault::PartitionWithFrozenWatchdog, Some(76)),
        (Fault::Zkr(Signal::SIGSTOP), Some(76)),
        (Fault::Zkr(Signal::SIGKILL), None),
        (Fault::Zkr(Signal::SIGTERM), Some(143)),
        (Fault::KilledCommand, Some(137)),
        (Fault::KilledWatchdog, Some(1)),
    ];
    let outcomes: Result<Vec<_>> = join_all(cases.map(suffer)).await.into_iter().collect();
    let failures: Vec<_> = outcomes?.into_iter().flatten().collect();
    assert!(failures.is_empty(), "(survivors, status) after {failures:#?}");
    Ok(())
}

#[tokio::test]
async fn a_deleted_node_stops_every_descendant_with_term_first() -> Result<()> {
    let site = Site::new().await?;
    let script = r#"
        work='trap "echo term; exit 0" TERM; sleep 20 & echo ready; wait'
        setsid sh -c "$work" &
        eval "$work""#;
    let mut zkr = site.start("lock /job", Some(script))?;
    assert_eq!([zkr.line().await?, zkr.line().await?], ["ready", "ready"]);
    site.client.delete("/job").recursive().await?;
    assert_eq!([zkr.line().await?, zkr.line().await?], ["term", "term"]);
    assert_eq!(zkr.code().await?, Some(76));
    Ok(())
}

#[tokio::test]
async fn a_descendant_that_keeps_changing_its_id_is_stopped() -> Result<()> {
    let (site, folder) = (Site::new().await?, tempfile::tempdir()?);
    // Each generation starts the next in a new session and exits, until the folder is removed.
    let respawn = r#"trap '' TERM; [ -d "$FOLDER" ] && setsid sh -c "$RESPAWN" &"#;
    let mut command = site.zkr("lock /job", Some(r#"sh -c "$RESPAWN"; echo ready; sleep 60"#));
    let mut zkr = Running::start(command.env("RESPAWN", respawn).env("FOLDER", folder.path()))?;
    zkr.line().await?;
    site.client.delete("/job").recursive().await?;
    assert_eq!(zkr.code().await?, Some(76));
    // The pipe ends when the last process that has it open does.
    assert_eq!(timeout(PATIENCE / 6, zkr.lines.next_line()).await??, None);
    Ok(())
}

#[tokio::test]
async fn a_normal_exit_stops_the_process_group_and_spares_a_daemon() -> Result<()> {
    let site = Site::new().await?;
    // The daemon never reaps the child that it leaves behind in the command's group.
    let script = "
        sleep 60 & echo $!
        echo $( (sleep 60 >&- & exec setsid sh -c 'echo $$; exec sleep 60 >&-') & )
        exit 3";
    let mut zkr = site.start("lock /job", Some(script))?;
    let (member, daemon) = (zkr.line().await?, zkr.line().await?);
    let _rival = Mutex::new(&site.client, "/job").lock().await?;
    assert!(!is_running(&member));
    assert_eq!(zkr.code().await?, Some(3));
    assert!(is_running(&daemon));
    signal(&daemon, Signal::SIGKILL)
}

#[tokio::test]
async fn a_child_that_zkr_inherited_is_not_taken_for_the_commands() -> Result<()> {
    let site = Site::new().await?;
    let script =
        format!("sleep 60 & echo $!; exec {ZKR} lock /job -- sh -c 'echo $$; exec sleep 60'");
    let mut zkr = Running::start(site.command("sh").args(["-c", &script]))?;
    let (bystander, command) = (zkr.line().await?, zkr.line().await?);
    signal(&watchdog_of(&zkr)?, Signal::SIGKILL)?;
    assert_eq!(zkr.code().await?, Some(1));
    assert!(is_running(&bystander) && !is_running(&command));
    signal(&bystander, Signal::SIGKILL)
}

/// Root without the capability to kill stands in for a user whose command calls `sudo`.
#[tokio::test]
async fn a_process_that_cannot_be_killed_is_named_and_never_called_stopped_needs_root() -> Result<()>
{
    let without_kill = ["--bounding-set=-kill", "--inh-caps=-kill"];
    let mut probe = std::process::Command::new("setpriv");
    let is_able =
        probe.args(without_kill).args(["--reuid=65534", "true"]).output()?.status.success();
    assert!(is_able, "only root can start a process as another user");
    let run = async |words: &str, code| {
        let site = Site::new().await?;
        let script = "setpriv --reuid=65534 sh -c 'echo $$; exec sleep 30 2>&-' & wait";
        let mut command = site.command("setpriv");
        command.args(without_kill).arg(ZKR).args(words.split(' ')).args(["--", "sh", "-c", script]);
        let mut zkr = Running::with_stderr(&mut command, Stdio::piped())?;
        let mut messages = BufReader::new(zkr.process.stderr.take().context("no pipe")?).lines();
        let survivor = zkr.line().await?;
        let keeps_the_lock = code == 143;
        if keeps_the_lock {
            zkr.signal(Signal::SIGTERM)?;
        } else {
            site.client.delete("/job").recursive().await?;
        }
        loop {
            let message = timeout(PATIENCE, messages.next_line()).await??.context("no message")?;
            assert!(!message.contains("was stopped"), "{message}");
            if message.contains(&format!("cannot stop process {survivor}")) {
                break;
            }
        }
        if keeps_the_lock {
            assert!(Mutex::new(&site.client, "/job").try_lock().await?.is_none());
            signal(&survivor, Signal::SIGKILL)?;
        }
        assert_eq!(zkr.code().await?, Some(code), "{words}");
        if keeps_the_lock { Ok(()) } else { signal(&survivor, Signal::SIGKILL) }
    };
    tokio::try_join!(run("lock /job", 76), run("elect /job", 1), run("lock /job", 143)).map(drop)
}

/// A stream that takes no more, and the end that must stay open for writes to block.
fn full_stream() -> Result<(OwnedFd, UnixStream)> {
    let (mut writer, reader) = UnixStream::pair()?;
    writer.set_nonblocking(true)?;
    while writer.write(&[0; 1024]).is_ok() {}
    writer.set_nonblocking(false)?;
    Ok((writer.into(), reader))
}

#[tokio::test]
async fn a_blocked_standard_error_costs_neither_the_lock_nor_term() -> Result<()> {
    let (site, (stderr, _reader)) = (Site::new().await?, full_stream()?);
    let script = "trap 'exit 3' TERM; sleep 60 & echo $$; wait";
    let mut command = site.zkr("--session-timeout 6s lock /job", Some(script));
    let mut zkr = Running::with_stderr(&mut command, stderr)?;
    let pid = zkr.line().await?;
    // The client logs a warning when its connection drops.
    site.proxy.reset();
    let rival = Mutex::new(&site.client, "/job").lock_timeout(Duration::from_secs(7)).await;
    assert!(rival.is_err() && is_running(&pid));
    zkr.signal(Signal::SIGTERM)?;
    assert_eq!(zkr.code().await?, Some(3));
    Ok(())
}

#[tokio::test]
async fn a_blocked_standard_error_does_not_hold_up_the_next_term() -> Result<()> {
    let (site, (stderr, _reader)) = (Site::new().await?, full_stream()?);
    let mut command = site.zkr("elect /boss", Some("echo $$; exec sleep 60"));
    let mut zkr = Running::with_stderr(&mut command, stderr)?;
    zkr.line().await?;
    site.client.delete("/boss").recursive().await?;
    let second = zkr.line().await?;
    zkr.signal(Signal::SIGTERM)?;
    assert_eq!(zkr.code().await?, Some(0));
    assert!(!is_running(&second));
    Ok(())
}
