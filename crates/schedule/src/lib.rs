//! Cron for a fleet: every instance runs the same schedule, and each tick runs once, on one of them.
//!
//! ```
//! use zk_recipes_schedule::{Schedule, Tick};
//!
//! # async fn send_report(_: std::time::SystemTime, _: zk_recipes_core::FencingToken) {}
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_recipes_testkit::TestServer::start().await?;
//! # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
//! # let shutdown = async {};
//! let report = Schedule::cron(&client, "/cron/report", "0 9 * * MON-FRI", "Europe/Berlin")?;
//! report.run_until(shutdown, |tick: Tick| send_report(tick.due(), tick.fencing_token())).await?;
//! # Ok(()) }
//! ```
//!
//! [`ScheduleControl`] shows a job's last runs, pauses it and runs it now, as `zkr schedules` does from a shell.
//!
//! # What it promises
//!
//! - **No tick starts twice, and runs of one job never overlap,** through crashes and partitions. A [`Tick`] is a
//!   [`Hold`](zk_recipes_core::Hold), so the future of a run that loses it is dropped before another can start. Threads and tasks that it
//!   started go on. Only [`max_tries`](Schedule::max_tries) repeats a tick.
//! - **While a healthy instance is up, and the job is neither running nor paused, no tick is missed.**
//!   Nobody owns a job between its ticks, and an instance begins one only
//!   once it has proved its lease. So one that is dead or sick delays no tick, unless it is in a run. Then the next
//!   waits until its session has expired, or its work has returned: give work that may hang a timeout. One whose run has failed lets
//!   the others go first for the next 32 ticks.
//! - **After downtime or a long run, the latest missed tick runs once,** unless you [choose otherwise](Missed). A new job runs no
//!   tick from before it was made.
//! - **A run that is cut short is recorded as such.** That includes one whose instance dies or is cut off in the round trip between
//!   beginning the tick and starting the work. It is not tried again, [unless you say so](Schedule::max_tries).
//! - **The servers' clock decides.** A tick begins only after they have stamped a write with a time at which it is due, so an instance
//!   whose clock is wrong runs none early and uses none up. After a server's clock has been ahead, the job waits for the time that was
//!   recorded, and `health()` says so.
//! - **Jobs spread over the instances.** Each waits up to 20 ms at random, and a little more for each job that it is busy with.
//! - **Between ticks a job sends nothing and holds nothing.** It keeps one watch, and the last ten runs.
//!
//! While two versions of an expression meet in a deploy, each instance follows its own, and skips any tick that is no later than the
//! last one begun. After a change of expression, earlier ticks do not run, unless the old expression had missed one.
//!
//! # On the server
//!
//! | Node | Kind | Holds |
//! |---|---|---|
//! | `<path>` | persistent | JSON: the expression, whether it is paused, and a request to run now |
//! | `<path>/runs` | persistent | JSON: the last tick that was begun, and the last runs |
//! | `<path>/running` | ephemeral | The identity of the instance that runs it |
//! | `<path>/clock` | persistent | Nothing. It is written to read the servers' time |
//!
//! To start a job anew, delete all of them. Deleting `runs` alone costs the next tick.
//!
//! # Metrics
//!
//! With the `metrics` feature, and the job's path as the label `job`. Alert when `time() - max by (job) (...)` of the first is too large.
//!
//! | Name | Is |
//! |---|---|
//! | `zk_schedule_last_success_seconds` | When a run last succeeded, or else when the job was made, in seconds since 1970 |
//! | `zk_schedule_runs_total` | This process's runs, by `outcome`: `succeeded`, `failed` or `cut_short` |

// This crate's tests are in the repository's tests/tests/recipes/schedule.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

mod clock;
mod control;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod instance;
mod plan;
mod record;
mod rule;
mod schedule;
mod telemetry;
mod tick;
mod turns;

pub use control::{Run, ScheduleControl, Status};
pub use plan::Missed;
pub use record::RunOutcome;
pub use schedule::Schedule;
pub use tick::Tick;
#[doc(no_inline)]
pub use zk_recipes_core::{WorkError, WorkOutput};
