//! The JVM that runs Curator's turns. It answers each line with a figure.

use std::process::Stdio;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::process::output;
use crate::workloads::{Job, Sizes};

const CLASSPATH: &str = "/usr/share/java/curator-recipes.jar:/usr/share/java/curator-x-discovery.jar:/usr/share/java/slf4j-nop.jar";
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/java");

pub struct Curator {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    _classes: TempDir,
}

impl Curator {
    pub async fn start(is_quick: bool) -> Result<Self> {
        let (classes, mut javac) = (TempDir::new()?, Command::new("javac"));
        javac.args(["-J-XX:TieredStopAtLevel=1", "-cp", CLASSPATH, "-sourcepath", SOURCES, "-d"]);
        output(javac.arg(classes.path()).arg(format!("{SOURCES}/Bench.java"))).await?;
        let mut java = Command::new("java");
        java.arg(if is_quick { "-XX:TieredStopAtLevel=1" } else { "-Xms1g" })
            .args(["-cp", &format!("{}:{CLASSPATH}", classes.path().display()), "Bench"])
            .args(is_quick.then_some("quick"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = java.kill_on_drop(true).spawn().context("cannot run Java")?;
        let output = BufReader::new(process.stdout.take().context("no pipe")?).lines();
        Ok(Self { process, output, _classes: classes })
    }

    pub async fn ask(&mut self, job: Job, hosts: &str, path: &str, sizes: Sizes) -> Result<()> {
        let Sizes { sessions, tasks, size, millis } = sizes;
        let line =
            format!("{} {hosts} {path} {sessions} {tasks} {size} {millis}\n", job.java_name());
        Ok(self.process.stdin.as_mut().context("no pipe")?.write_all(line.as_bytes()).await?)
    }

    pub async fn line(&mut self) -> Result<String> {
        self.output.next_line().await?.context("Curator's process has exited")
    }
}
