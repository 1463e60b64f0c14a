//! For recipes whose data is the children of a persistent folder that any client may add to and take from: following
//! their names, knowing that a name still means the same node, and adding to them exactly once and within a capacity.

mod capacity;
mod children;
mod receipt;
mod stamp;

use std::pin::pin;

use futures_util::future::{Either, select};

pub use self::capacity::Capacity;
pub use self::children::{ChildChange, Children};
pub use self::receipt::Receipt;
pub use self::stamp::Stamp;
use crate::client::{Client, Scope};
use crate::types::{ErrorKind, Result, Stat, unless};

/// The stat of the node at `path`, which is made as a persistent one if it is absent.
pub async fn ensure(client: &Client<impl Scope>, path: &str) -> Result<Stat> {
    loop {
        if let Some(stat) = client.exists(path).await? {
            return Ok(stat);
        }
        let made = client.create(path, "").with_parents().await;
        unless(ErrorKind::OutcomeUnknown, unless(ErrorKind::NodeExists, made))?;
    }
}

/// Sends two requests together, and sees to it that the read `second` is served after `first`. The order of sending
/// is not enough, since an overloaded server may drop the first, which is then sent again.
async fn in_order<A, B, F: Future<Output = Result<B>>>(
    first: impl Future<Output = Result<A>>,
    second: impl Fn() -> F,
) -> Result<(A, B)> {
    match select(pin!(first), pin!(second())).await {
        Either::Left((first, second)) => Ok((first?, second.await?)),
        Either::Right((_, first)) => Ok((first.await?, second().await?)),
    }
}
