use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::OnceCell;

use crate::soon;

const CURATOR: &str = "/usr/share/java/curator-recipes.jar:/usr/share/java/curator-x-discovery.jar:/usr/share/java/slf4j-nop.jar";
const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");

/// Another process that answers each line with one. It ends when this is dropped.
pub struct Peer {
    pub process: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    /// Real Curator. `peers/Peer.java` lists its commands.
    pub async fn curator(hosts: &str) -> Result<Self> {
        static CLASSES: OnceCell<String> = OnceCell::const_new();
        let classes = CLASSES.get_or_try_init(compile).await?;
        let flags = [
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-cp",
            &format!("{classes}:{CURATOR}"),
            "Peer",
            hosts,
        ];
        Self::start(Command::new("java").args(flags))
    }

    /// Real kazoo. `peers/kazoo_peer.py` lists its commands.
    pub fn kazoo(hosts: &str) -> Result<Self> {
        Self::start(
            Command::new("/usr/bin/python3").args([&format!("{PEERS}/kazoo_peer.py"), hosts]),
        )
    }

    pub fn start(command: &mut Command) -> Result<Self> {
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (input, output) =
            process.stdin.take().zip(process.stdout.take()).context("no pipes")?;
        Ok(Self { process, input, output: BufReader::new(output).lines() })
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let id = self.process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(kill_process(id.context("the peer has exited")?, signal)?)
    }

    pub async fn ask(&mut self, line: impl AsRef<str>) -> Result<String> {
        self.tell(line).await?;
        self.answer().await
    }

    pub async fn tell(&mut self, line: impl AsRef<str>) -> Result<()> {
        Ok(self.input.write_all(format!("{}\n", line.as_ref()).as_bytes()).await?)
    }

    pub async fn answer(&mut self) -> Result<String> {
        soon(self.output.next_line())
            .await?
            .context("the peer has exited; scripts/test installs what it needs")
    }
}

async fn compile() -> Result<String> {
    // A folder for each run, since javac empties a file that another run may be loading.
    let classes =
        std::env::current_exe()?.with_extension(format!("classes-{}", std::process::id()));
    let mut javac = Command::new("javac");
    javac
        .args(["-nowarn", "-cp", CURATOR, "-d"])
        .arg(&classes)
        .args(["Peer.java", "Queues.java"].map(|source| Path::new(PEERS).join(source)));
    let output = javac.output().await.context("cannot run javac; scripts/test installs it")?;
    ensure!(
        output.status.success(),
        "scripts/test installs Curator. javac said: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(classes.display().to_string())
}
