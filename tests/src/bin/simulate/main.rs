//! Runs every recipe on simulated servers under random faults, and checks what the recipes promise.
//! `scripts/simulate` builds and starts it.
//!
//! | Module | Job |
//! |---|---|
//! | `plot` | One run from start to end: faults, healing, and the checks after that |
//! | `faults` | What can go wrong |
//! | `worker` | A simulated process, and the loops that it runs recipes in |
//! | `scenarios` | What workers do with each recipe, and what must be true of it |
//! | `holds` | The checks that every kind of hold shares |
//! | `run` | The settings, history and verdict of one run |

mod faults;
mod holds;
mod plot;
mod run;
mod scenarios;
mod worker;

use std::num::NonZero;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::error::ErrorKind::ArgumentConflict;
use clap::{CommandFactory, Parser};

use self::run::Report;

/// One seed in this many is run twice, to check that it replays.
const REPLAY_EVERY: u64 = 32;
/// Later failures get one line each.
const HISTORIES_SHOWN: u64 = 3;
const LINES_SHOWN: usize = 60;
/// Virtual time stands still while a task spins, so only the real clock can tell.
const LONGEST_RUN: Duration = Duration::from_secs(300);

/// Runs every recipe on simulated servers under random faults. The same seeds give the same output.
#[derive(Parser)]
#[command(name = "scripts/simulate")]
struct Options {
    /// How many runs to make, each with the next seed
    runs: u32,
    /// The seed of the first run
    #[arg(value_parser = clap::value_parser!(u64).range(..1 << 63))]
    first_seed: u64,
    /// Use this scenario in every run
    #[arg(long, value_parser = PossibleValuesParser::new(scenarios::names()))]
    only: Option<String>,
    /// Give one worker a fault that never heals, and check that the others carry on
    #[arg(long)]
    sick: bool,
    /// Print each run's whole history, with every request and reply
    #[arg(long)]
    trace: bool,
}

#[derive(Default)]
struct Totals {
    faults: u64,
    holds: u64,
    violations: u64,
    digest: u64,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if scenarios::choose(0, options.only.as_deref(), options.sick).is_empty() {
        Options::command().error(ArgumentConflict, "this scenario has no sick worker").exit();
    }
    run::record_panics();
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
    let (started, (sender, reports)) = (AtomicU64::new(0), mpsc::channel());
    let totals = std::thread::scope(|scope| {
        for sender in vec![sender; threads] {
            let (options, started) = (&options, &started);
            scope.spawn(move || {
                let indexes = std::iter::repeat_with(|| started.fetch_add(1, Ordering::Relaxed));
                for index in indexes.take_while(|index| *index < options.runs.into()) {
                    let report = play_and_replay(options.first_seed + index, options);
                    sender.send(report).expect("the main thread outlives this one");
                }
            });
        }
        add_up(&reports, &options)
    });
    let Totals { faults, holds, violations, digest } = totals;
    println!(
        "{} runs, {faults} faults, {holds} holds, {violations} violations, digest {digest:016x}",
        options.runs
    );
    ExitCode::from(u8::from(violations > 0))
}

fn play_and_replay(seed: u64, options: &Options) -> Report {
    let play = || plot::play(seed, options);
    let mut report = play();
    if (report.violation.is_some() || seed.is_multiple_of(REPLAY_EVERY))
        && play().digest != report.digest
    {
        let found = report.violation.map_or(String::new(), |found| found + "; and ");
        report.violation = Some(found + "the same seed gave another history");
    }
    if report.violation.is_none() && !options.trace {
        report.history = String::new();
    }
    report
}

/// Takes the reports in the order of their seeds, whichever thread finishes first.
fn add_up(reports: &mpsc::Receiver<Report>, options: &Options) -> Totals {
    let (mut totals, mut early) = (Totals::default(), std::collections::BTreeMap::new());
    for seed in (options.first_seed..).take(options.runs as usize) {
        let deadline = std::time::Instant::now() + LONGEST_RUN;
        let report = loop {
            if let Some(report) = early.remove(&seed) {
                break report;
            }
            let left = deadline.checked_duration_since(std::time::Instant::now());
            match left.map_or(Err(RecvTimeoutError::Timeout), |left| reports.recv_timeout(left)) {
                Ok(report) => drop(early.insert(report.seed, report)),
                Err(_) => {
                    println!("seed {seed} does not end: a task spins without waiting");
                    std::process::exit(1);
                }
            }
        };
        totals.faults += report.faults;
        totals.holds += report.holds;
        totals.digest = run::digest((totals.digest, report.digest));
        totals.violations += u64::from(report.violation.is_some());
        print(&report, options, totals.violations <= HISTORIES_SHOWN);
    }
    totals
}

fn print(report: &Report, options: &Options, with_history: bool) {
    let Report { seed, settings, history, .. } = report;
    if options.trace {
        println!("seed {seed} ({settings})\n{history}");
    }
    let Some(violation) = &report.violation else { return };
    println!("seed {seed} ({settings}): {violation}");
    if with_history && !options.trace {
        let skipped = history.lines().count().saturating_sub(LINES_SHOWN);
        history.lines().skip(skipped).for_each(|line| println!("{line}"));
        let only = options.only.as_ref().map_or(String::new(), |name| format!(" --only {name}"));
        let sick = if options.sick { " --sick" } else { "" };
        println!("To see all of it: scripts/simulate 1 {seed}{only}{sick} --trace\n");
    }
}
