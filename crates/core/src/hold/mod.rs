//! Owning things on the server: sessions, ephemeral nodes that clean up after themselves, and the
//! guards and holds that tie those nodes to the session's lease.

mod claim;
mod cleanup;
mod commit;
mod contend;
mod driven;
mod guard;
mod node;
mod outage;
mod own_watch;
mod rerun;
mod session;
mod sibling;
mod state;
mod step_back;
mod view;
mod work;

pub use self::cleanup::LONGEST_DELAY;
pub use self::contend::IfTaken;
pub use self::guard::{Guard, HoldOptions};
pub use self::node::{Lease, OwnedNode};
pub use self::outage::{unless_unreachable, until_acknowledged, until_removed, within};
pub use self::session::Session;
pub use self::sibling::{Handover, Sibling};
pub use self::step_back::StepBack;
pub use self::view::{Exclusive, FencingToken, Hold, HoldState, Multiple, Shared};
pub use self::work::{WorkEnd, WorkError, WorkOutput, WorkRunner, run_work};
