//! Starts a command so that it can always be stopped, even if `zkr` is killed or frozen.
//!
//! ```text
//! zkr ── lease-watchdog ── CMD ── whatever CMD starts
//! ```
//!
//! The watchdog is a second process, which starts the command and kills it unless `zkr` keeps
//! extending a deadline. On Linux it is a subreaper: an orphan among its descendants becomes its child
//! instead of init's. So no process can leave the tree, and once the watchdog has no children, nothing
//! of the command is left. `zkr` is a subreaper too, and takes over if the watchdog is killed. Other
//! systems have no portable subreaper, and there only the command's process group is stopped.

mod descendants;
mod protocol;
mod supervised;
mod sys;
pub mod watchdog;

pub use supervised::{Event, Scope, Supervised};
pub use sys::ignore;
