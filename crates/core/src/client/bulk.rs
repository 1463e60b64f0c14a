//! Reads many nodes in few requests. The server sets no limit on a reply, so batches start small and are
//! sized by the nodes seen so far, to fit the connection's admission window.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::Config;
use crate::session::{Answer, Connection, Fault};
use crate::transport::{Read, Request, Response};
use crate::types::Result;

pub(super) const IN_FLIGHT: usize = 3;
const FIRST_BATCH: usize = 4;
const LARGEST_BATCH: usize = 512;
const PAUSE_WHEN_THROTTLED: Duration = Duration::from_millis(100);

/// Calls `each` once for every path, in no particular order.
pub(crate) async fn read_all(
    config: &Config,
    connection: &Connection,
    read: Read,
    mut paths: Vec<String>,
    mut each: impl FnMut(String, Result<Response>),
) -> Answer<()> {
    scatter(&mut paths, &mut config.runtime().rng());
    let is_alone = paths.len() == 1;
    let request = |batch: Vec<String>| async move {
        (connection.read_many(read, &batch, is_alone).await, batch)
    };
    let (mut batch_size, mut nodes_seen, mut bytes_seen) = (FIRST_BATCH, 0_usize, 0_usize);
    let mut requests = FuturesUnordered::new();
    loop {
        while requests.len() < IN_FLIGHT && !paths.is_empty() {
            requests.push(request(take_batch(config, &mut paths, batch_size)));
        }
        let Some((answer, batch)) = requests.next().await else { return Ok(()) };
        let replies =
            answer.unwrap_or_else(|fault| batch.iter().map(|_| Err(fault.clone())).collect());
        let unread = paths.len();
        for (path, reply) in batch.into_iter().zip(replies) {
            nodes_seen += 1;
            bytes_seen += reply.as_ref().map_or(0, Response::size) + path.len();
            match reply {
                Ok(Response::Names(mut names)) => {
                    // So that neighbours in the next level are neighbours in a sorted map too.
                    names.sort_unstable();
                    each(path, Ok(Response::Names(names)));
                }
                Ok(reply) => each(path, Ok(reply)),
                Err(Fault::Refused(error)) => each(path, Err(error)),
                Err(Fault::Throttled) => paths.push(path),
                Err(Fault::Unsent | Fault::Interrupted) => return Err(Fault::Interrupted),
            }
        }
        if paths.len() > unread {
            config.runtime().sleep(PAUSE_WHEN_THROTTLED).await;
        }
        let average = bytes_seen.div_ceil(nodes_seen.max(1)).max(1);
        let reply_bytes = connection.window() / (IN_FLIGHT + 1);
        batch_size = (reply_bytes / average).clamp(1, (batch_size * 2).min(LARGEST_BATCH));
    }
}

/// Sizes are unknown until read, so each batch has to be a fair sample. A plain shuffle would do, but
/// on a large tree it misses the processor's cache at every node. This keeps neighbours in one window.
fn scatter<T>(paths: &mut [T], random: &mut fastrand::Rng) {
    const NEIGHBOURS: usize = 64;
    const WINDOW: usize = 128 * NEIGHBOURS;
    random.shuffle(paths.as_chunks_mut::<NEIGHBOURS>().0);
    paths.rchunks_mut(WINDOW).for_each(|window| random.shuffle(window));
}

/// Takes up to `most` paths from the end, as many as fit in one request, and at least one.
pub(super) fn take_batch(config: &Config, paths: &mut Vec<String>, most: usize) -> Vec<String> {
    let (mut size, per_step) = Request::BATCH_OVERHEADS;
    let mut batch = Vec::new();
    while let Some(path) = paths.pop_if(|path| {
        size += per_step + path.len();
        batch.is_empty() || (batch.len() < most && size <= config.settings.max_request_size)
    }) {
        batch.push(path);
    }
    batch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_of_large_nodes_is_spread_over_many_batches() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (count, first) = (random.usize(50_000..100_000), random.usize(..49_000));
            let mut is_large = vec![false; count];
            is_large[first..first + 500].fill(true);
            scatter(&mut is_large, &mut random);
            let large_in = |batch: &[bool]| batch.iter().filter(|large| **large).count();
            let most = is_large.rchunks(LARGEST_BATCH).map(large_in).max().unwrap();
            assert!(most <= 40, "seed {seed}: {most}");
        }
    }
}
