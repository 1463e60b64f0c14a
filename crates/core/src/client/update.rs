//! Read, change and write back, with a version check in place of a lock.

use super::combiner::{Caller, Verdict};
use super::swap::{self, OPERATION};
use super::{Client, Scope};
use crate::types::{Decode, Encode, Error, Result, codec};

impl<S: Scope> Client<S> {
    /// Reads a node, and writes what `change` makes of its value unless the node has changed
    /// meanwhile, in which case it starts over. It gives the value that was written.
    ///
    /// For a missing node `change` gets `None`, and the node and its parents are created.
    ///
    /// Calls of one client on one path never compete: their changes are applied one after another, and
    /// share a write. Each gets its own result, and an error of one fails no other. So `change` may be
    /// shown a value that is not written yet, or out of date, but such a result is never used.
    ///
    /// `change` chooses the error type: this crate's [`Error`], or any that converts from it, such as `anyhow::Error`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_recipes_testkit::TestServer::start().await?;
    /// # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
    /// let add = |regions: Option<String>| Ok::<_, zk_recipes_core::Error>(regions.unwrap_or_default() + "eu\n");
    /// assert_eq!(client.update("/config/regions", add).await?, "eu\n");
    ///
    /// let raise = |port: Option<String>| -> Result<String, Box<dyn std::error::Error>> {
    ///     Ok((port.ok_or("no port is set")?.parse::<u16>()? + 1).to_string())
    /// };
    /// assert_eq!(client.update("/config/port", raise).await.unwrap_err().to_string(), "no port is set");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Any error of `change`, which writes nothing. [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) if a
    /// reply was lost and the node does not show that the write failed: it is never applied twice.
    pub async fn update<T: Encode + Decode, E: From<Error>>(
        &self,
        path: impl AsRef<str>,
        mut change: impl FnMut(Option<T>) -> Result<T, E>,
    ) -> Result<T, E> {
        let path = path.as_ref();
        self.config().resolve(OPERATION, path)?;
        let caller = Caller::new(self, path);
        loop {
            let seen = caller.look().await.map_err(|error| error.during(OPERATION, path))?;
            let changed = (|| {
                let value =
                    change(seen.value.clone().map(|old| self.decode(path, old)).transpose()?)?;
                let data = codec::encode(path, &value)?;
                swap::check(self.config(), path, &data, seen.value.is_none())?;
                Ok((value, data))
            })();
            // Even an error counts only once the value that led to it has turned out to be the node's.
            match caller.join(&seen, changed.as_ref().ok().map(|(_, data)| data.clone())).await {
                Verdict::Applied => return changed.map(|(value, _)| value),
                Verdict::Failed(error) if changed.is_ok() || !error.is_outcome_unknown() => {
                    return Err(error.during(OPERATION, path).into());
                }
                Verdict::Failed(_) | Verdict::Redo => {}
            }
        }
    }
}
