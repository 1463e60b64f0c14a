//! Runs a test again in a process of its own, for what a process can set only once or only at its
//! start.

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::soon;

const INNER: &str = "ZK_RECIPES_INNER_TEST";

/// What the outer test passed to [`rerun`], if this is the inner process.
pub fn inner_argument() -> Option<String> {
    std::env::var(INNER).ok()
}

/// Runs the calling test alone in a new process with this `environment`, and fails if that fails.
pub async fn rerun(argument: &str, environment: &[(&str, &str)]) -> Result<()> {
    let thread = std::thread::current();
    let test = thread.name().context("the harness names each test's thread after the test")?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--exact", test]).env(INNER, argument).envs(environment.iter().copied());
    let output = soon(command.kill_on_drop(true).output()).await?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success() && said.contains(" 1 passed"), "{said}");
    Ok(())
}
