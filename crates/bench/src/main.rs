//! Measures this library beside Apache Curator, and at growing sizes. `scripts/bench` runs it.

mod bed;
mod callers;
mod compare;
mod costs;
mod curator;
mod ours;
mod picks;
mod process;
mod report;
mod schedules;
mod shards;
mod trees;
mod workloads;
mod zkr;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use crate::bed::{Bed, Scale};
use crate::compare::Comparison;
use crate::process::Child;
use crate::report::Table;

/// Measures zk-recipes beside Apache Curator, and prints tables in Markdown.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Args {
    /// The tables to make; all of them by default
    sections: Vec<Section>,
    #[command(flatten)]
    scale: Scale,
    /// Put each finished table in its place in this page, and the chart beside it
    #[arg(long, value_name = "PAGE", conflicts_with_all = ["only", "up_to"])]
    write: Option<PathBuf>,
    #[command(subcommand)]
    child: Option<Child>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Section {
    /// Every recipe beside Curator's, on one server
    Curator,
    /// Locks, elections and counters beside Curator's, on three servers that sync to disk
    Cluster,
    /// Time and memory for up to 100,000 tasks of one client
    Callers,
    /// A cache and a recursive delete of up to 1,000,000 nodes
    Trees,
    /// The command line, on as many nodes
    Zkr,
    /// Joins and leaves in a fleet that shares shards, beside kazoo
    Shards,
    /// How soon scheduled jobs start, and their requests
    Schedules,
    /// Each way to pick a service's instance
    Picks,
    /// What a queue's item costs at a short backlog and a long one
    Backlog,
    /// The requests that one turn at a lock takes
    Requests,
    /// What idle holders cost the server
    Leases,
}

#[tokio::main]
async fn main() -> Result<()> {
    // In a task, as a service's code is.
    tokio::spawn(run(Args::parse())).await?
}

async fn run(args: Args) -> Result<()> {
    if let Some(child) = args.child {
        return child.run().await;
    }
    process::allow_many_files()?;
    let bed = Bed::one_server(args.scale).await?;
    let (mut comparison, mut failed) = (Comparison::default(), Vec::new());
    let sections = Section::value_variants().iter().copied();
    for section in sections.filter(|it| args.sections.is_empty() || args.sections.contains(it)) {
        let (name, start) = (format!("{section:?}").to_lowercase(), Instant::now());
        let mut table = Table::default();
        if let Err(error) = measure(section, &bed, &mut comparison, &mut table).await {
            table.fail(&name, &error);
        }
        eprintln!("({name} took {:.0} s)", start.elapsed().as_secs_f64());
        if let Some(page) = &args.write {
            table.write_into(page, &name)?;
        }
        failed.extend(table.failed);
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join("; "));
    Ok(())
}

async fn measure(
    section: Section,
    bed: &Bed,
    comparison: &mut Comparison,
    table: &mut Table,
) -> Result<()> {
    match section {
        Section::Curator => {
            let rows = comparison.run(bed, workloads::ON_ONE_SERVER, table).await;
            table.chart = Some(report::chart(&rows));
        }
        Section::Cluster if workloads::ON_CLUSTER.iter().any(|it| bed.scale.wants(it.name)) => {
            let bed = Bed::cluster(bed.scale.clone()).await?;
            comparison.run(&bed, workloads::ON_CLUSTER, table).await;
        }
        Section::Cluster => {}
        Section::Callers => callers::run(bed, table).await,
        Section::Trees => trees::run(bed, table).await?,
        Section::Zkr => zkr::run(bed, table).await?,
        Section::Shards => shards::run(bed, table).await?,
        Section::Schedules => schedules::run(bed, table).await?,
        Section::Picks => picks::run(bed, table).await?,
        Section::Backlog => costs::backlog(bed, table).await?,
        Section::Requests => costs::requests(bed, table).await?,
        Section::Leases => costs::leases(bed, table).await?,
    }
    Ok(())
}
