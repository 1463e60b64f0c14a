//! One JVM that runs all of Curator's turns, so that its JIT stays warm.

use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

const CLASSPATH: &str = "/usr/share/java/curator-recipes.jar:/usr/share/java/slf4j-nop.jar";
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/java");

pub struct Curator {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Curator {
    pub fn start(source: &str) -> Result<Self> {
        let mut java = Command::new("java");
        java.args(["-Xms1g", "-cp", CLASSPATH, &format!("{SOURCES}/{source}")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = java.kill_on_drop(true).spawn().context("cannot run Java")?;
        Ok(Self {
            output: BufReader::new(process.stdout.take().context("no pipe")?).lines(),
            process,
        })
    }

    pub async fn ask(
        &mut self,
        workload: &str,
        hosts: &str,
        path: &str,
        numbers: &[usize],
    ) -> Result<()> {
        let numbers: Vec<_> = numbers.iter().map(usize::to_string).collect();
        let line = format!("{workload} {hosts} {path} {}\n", numbers.join(" "));
        Ok(self.process.stdin.as_mut().context("no pipe")?.write_all(line.as_bytes()).await?)
    }

    pub async fn line(&mut self) -> Result<String> {
        self.output.next_line().await?.context("Curator's process has exited")
    }

    pub async fn figures(&mut self) -> Result<Vec<f64>> {
        Ok(self.line().await?.split(' ').map(str::parse).collect::<Result<_, _>>()?)
    }
}
