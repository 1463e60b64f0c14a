//! Measures this library beside Apache Curator, on one server. `scripts/bench` runs it.

mod bed;
mod compare;
mod costs;
mod curator;
mod ours;
mod queues;
mod report;
mod scaling;
mod shards;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use crate::bed::Bed;

/// Measures zk-recipes beside Apache Curator.
#[derive(Parser)]
struct Args {
    /// Only the workloads whose names contain this; "scaling", "shards" and "costs" are the last tables
    #[arg(default_value = "")]
    filter: String,
    /// Tiny sizes, to check that it runs; the figures mean nothing
    #[arg(long)]
    quick: bool,
    /// Write the comparison to this file as an SVG chart
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Act as the process whose memory is measured, with the filter as the path
    #[arg(long, hide = true, value_name = "HOSTS")]
    cache_on: Option<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    // In a task, as a service's code is.
    tokio::spawn(run(Args::parse())).await?
}

async fn run(args: Args) -> Result<()> {
    if let Some(hosts) = &args.cache_on {
        return scaling::cache_and_report(hosts, &args.filter).await;
    }
    let bed = Bed::start(args.quick).await?;
    let mut rows = compare::run(&bed, &args.filter).await?;
    rows.extend(queues::run(&bed, &args.filter).await?);
    if let Some(file) = &args.chart {
        std::fs::write(file, report::chart(&rows))?;
    }
    if "queue backlog".contains(&args.filter.to_lowercase()) {
        queues::growth(&bed).await?;
    }
    if "scaling".contains(&args.filter) {
        scaling::run(&bed).await?;
    }
    if "shards".contains(&args.filter) {
        shards::run(&bed).await?;
    }
    if "costs".contains(&args.filter) {
        costs::run(&bed).await?;
    }
    Ok(())
}
