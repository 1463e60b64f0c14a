//! Runs `zkr` against a real server.

mod backup;
mod commands;
mod diagnosing;
mod following;
mod java;
mod locking;
mod mistakes;
mod restoring;
mod scheduling;
mod stopping;
mod stuck;
mod surveying;
mod upgrade;

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use zk_recipes::Client;
use zk_recipes_testkit::{Proxy, TestServer, unique_path};

const ZKR: &str = env!("CARGO_BIN_EXE_zkr");
const PATIENCE: Duration = Duration::from_secs(60);

/// A chroot of one test's own. `zkr` reaches it through the proxy, and the client directly.
struct Site {
    client: Client,
    proxy: Proxy,
}

impl Site {
    async fn new() -> Result<Self> {
        let server = TestServer::shared().await?;
        Ok(Self {
            client: Client::connect(server.connect_string() + &unique_path()).await?,
            proxy: server.proxy()?,
        })
    }

    /// `words` are split at spaces. A `script` is run by `sh` as the command.
    fn zkr(&self, words: &str, script: Option<&str>) -> Command {
        let mut command = self.command(ZKR);
        command
            .args(words.split(' '))
            .args(script.iter().flat_map(|script| ["--", "sh", "-c", script]));
        command
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env("ZK_CONNECT", self.proxy.connect_string() + self.client.namespace())
            .env_remove("ZK_AUTH");
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    async fn run(&self, words: &str) -> Result<(i32, String)> {
        finish(&mut self.zkr(words, None)).await
    }

    async fn json(&self, words: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.run(&format!("{words} --json")).await?.1)?)
    }

    /// Checks the exit status, and that the output has all of `expected` in it.
    async fn expect(&self, words: &str, code: i32, expected: &[&str]) -> Result<()> {
        let (found, output) = self.run(words).await?;
        let is_right = found == code && expected.iter().all(|part| output.contains(part));
        ensure!(is_right, "`{words}` exited with {found}: {output:?}");
        Ok(())
    }

    fn start(&self, words: &str, script: Option<&str>) -> Result<Running> {
        Running::start(&mut self.zkr(words, script))
    }
}

/// The exit status, and all output.
async fn finish(command: &mut Command) -> Result<(i32, String)> {
    let output = tokio::time::timeout(PATIENCE, command.output()).await??;
    Ok((
        output.status.code().context("it was killed")?,
        String::from_utf8([output.stdout, output.stderr].concat())?,
    ))
}

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

struct Running {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    fn start(command: &mut Command) -> Result<Self> {
        Self::with_stderr(command, Stdio::null())
    }

    fn with_stderr(command: &mut Command, stderr: impl Into<Stdio>) -> Result<Self> {
        let mut process = command.stdout(Stdio::piped()).stderr(stderr).spawn()?;
        Ok(Self {
            lines: BufReader::new(process.stdout.take().context("no pipe")?).lines(),
            process,
        })
    }

    async fn line(&mut self) -> Result<String> {
        tokio::time::timeout(PATIENCE, self.lines.next_line())
            .await??
            .context("its output has ended")
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.process.id().context("it has exited")?.try_into()?), signal)?)
    }

    async fn code(&mut self) -> Result<Option<i32>> {
        Ok(tokio::time::timeout(PATIENCE, self.process.wait()).await??.code())
    }
}
