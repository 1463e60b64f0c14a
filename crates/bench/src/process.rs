//! Other processes, and their memory. What is weighed runs in a new process, so that the peak is its own.

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::process::Command;
use zk_recipes::Client;

use crate::{callers, trees};

/// The work of such a process. It prints its times in milliseconds, and then its peak memory in MB.
#[derive(clap::Subcommand)]
pub enum Child {
    #[command(hide = true)]
    AsCache { hosts: String, path: String },
    #[command(hide = true)]
    AsCallers { hosts: String, path: String, row: usize, callers: usize },
}

impl Child {
    pub async fn run(self) -> Result<()> {
        let (Self::AsCache { hosts, path } | Self::AsCallers { hosts, path, .. }) = &self;
        let client = Client::connect(hosts).await?;
        let times = match self {
            Self::AsCache { .. } => trees::cache(&client, path).await?.to_vec(),
            Self::AsCallers { row, callers, .. } => {
                vec![callers::call(&client, path, row, callers).await?]
            }
        };
        for figure in times.into_iter().chain([peak_memory(std::process::id())?]) {
            println!("{figure}");
        }
        client.close().await;
        Ok(())
    }

    /// Runs this program with these arguments, and gives the figures that it prints.
    pub async fn figures<const N: usize>(args: &[&str]) -> Result<[f64; N]> {
        let text = output(Command::new(std::env::current_exe()?).args(args)).await?;
        let figures: Vec<f64> = text.lines().map(str::parse).collect::<Result<_, _>>()?;
        figures.try_into().ok().with_context(|| format!("it printed {text:?}"))
    }
}

/// The standard output of a command that must succeed.
pub async fn output(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} ended with {}: {errors}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// The most resident memory that a running process has had, in MB.
pub fn peak_memory(id: u32) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("no VmHWM")?.trim().parse::<f64>()? * 1024.0 / 1e6)
}

/// The processor time that a running process has had.
pub fn cpu_seconds(id: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat"))?;
    let user_and_system = stat.split(' ').skip(13).take(2).map(str::parse::<f64>);
    Ok(user_and_system.sum::<Result<f64, _>>()? / rustix::param::clock_ticks_per_second() as f64)
}

pub fn allow_many_files() -> Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?)
}
