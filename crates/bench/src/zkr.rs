//! The command line from start to exit, as an operator runs it. `zkr` must be built beside this program.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tempfile::TempDir;
use tokio::process::Command;
use zk_recipes_testkit::unique_path;

use crate::bed::{Bed, leaf};
use crate::ours::{millis_since, sleep_millis};
use crate::process::{output, peak_memory};
use crate::report::{Table, count, figure, spread};

/// `import` reads what `export` wrote.
const COMMANDS: [&str; 5] = ["tree", "du", "export", "import", "watch"];

pub async fn run(bed: &Bed, table: &mut Table) -> Result<()> {
    if bed.scale.wants("lock") {
        table.header("Processes of `zkr lock PATH -- true` at once | Until all have exited");
        for processes in bed.scale.sizes(&[1, 10, 100]) {
            table.row(format!("{processes} | {}", locks(bed, processes).await?));
        }
    }
    let commands = Vec::from_iter(COMMANDS.into_iter().filter(|it| bed.scale.wants(it)));
    if commands.is_empty() {
        return Ok(());
    }
    table.header(&format!("Nodes | `{}`", commands.join("` | `")));
    for leaves in bed.scale.sizes(&[100_000, 1_000_000]) {
        let (root, folder, mut cells) = (bed.plant(leaves).await?, TempDir::new()?, count(leaves));
        for command in &commands {
            match on_tree(bed, command, &root, leaves, folder.path()).await {
                Ok([millis, memory]) => cells += &format!(" | {millis} ms, {memory} MB"),
                Err(error) => {
                    table.fail(command, &error);
                    cells += " | failed";
                }
            }
        }
        table.row(cells);
        bed.admin.delete(&root).recursive().await?;
    }
    Ok(())
}

fn zkr(bed: &Bed) -> Result<Command> {
    let mut zkr = Command::new(std::env::current_exe()?.with_file_name("zkr"));
    zkr.args(["--connect", &bed.hosts()]).stdin(Stdio::null()).kill_on_drop(true);
    Ok(zkr)
}

async fn locks(bed: &Bed, processes: usize) -> Result<String> {
    let (path, mut samples) = (bed.new_node().await?, Vec::new());
    let lock = async || output(zkr(bed)?.args(["lock", &path, "--", "true"])).await;
    for _ in 0..bed.scale.sized(5) {
        let start = Instant::now();
        try_join_all((0..processes).map(|_| lock())).await?;
        samples.push(millis_since(start));
    }
    Ok(spread(&samples, " ms"))
}

/// The time and the peak memory of one command, whose output goes to a file in `folder`.
async fn on_tree(
    bed: &Bed,
    command: &str,
    root: &str,
    leaves: usize,
    folder: &Path,
) -> Result<[String; 2]> {
    let (mut zkr, copy, printed) = (zkr(bed)?, unique_path(), folder.join(command));
    match command {
        "import" => zkr.args([command, &copy, "--file"]).arg(folder.join("export")),
        _ => zkr.args([command, root]),
    };
    let (start, mut memory) = (Instant::now(), 0.0);
    let mut process = zkr.stdout(File::create(&printed)?).spawn().context("cannot run zkr")?;
    let id = process.id().context("zkr has no id")?;
    // `watch` never exits. It has loaded the tree once it says so.
    while !(command == "watch" && ends_with(&printed, b"\nlive\n")?) {
        if let Some(status) = process.try_wait()? {
            ensure!(status.success() && command != "watch", "zkr ended with {status}");
            break;
        }
        memory = peak_memory(id).unwrap_or(memory);
        sleep_millis(2).await;
    }
    let millis = millis_since(start);
    if command == "import" {
        let last = bed.admin.exists(&leaf(&copy, leaves - 1)).await?;
        ensure!(last.is_some(), "the copy is short of nodes");
        bed.admin.delete(&copy).recursive().await?;
    } else if command != "du" {
        let lines = std::fs::read_to_string(printed)?.lines().count();
        ensure!(lines > leaves, "it printed only {lines} lines");
    }
    Ok([millis, memory].map(figure))
}

fn ends_with<const N: usize>(path: &Path, end: &[u8; N]) -> Result<bool> {
    let (file, mut last) = (File::open(path)?, [0; N]);
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(N as u64))?;
    Ok(last == *end)
}
