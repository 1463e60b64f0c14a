//! Deletes a subtree: lists it level by level, then deletes it from the bottom in batches.
//! The listings go on the session for watches, since any one of them may be huge.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::bulk::{IN_FLIGHT, read_all, take_batch};
use super::{Client, Config, Scope};
use crate::session::{Answer, Connection, Fault};
use crate::transport::{Read, Response, Write};
use crate::types::{Error, ErrorKind, path};

/// How often the subtree is listed again because writers have added to it.
const PASSES: usize = 1000;
const DELETES_PER_REQUEST: usize = 500;

pub(super) async fn delete_tree(
    client: &Client<impl Scope>,
    connection: &Connection,
    root: &str,
    version: Option<i32>,
) -> Answer<()> {
    let config = client.config();
    for _ in 0..PASSES {
        let (mut paths, unlisted) = walk(config, &client.bulk_connection().await?, root).await?;
        let batches =
            std::iter::from_fn(|| Some(take_batch(config, &mut paths, DELETES_PER_REQUEST)));
        let version_of = |path: &str| version.filter(|_| path == root);
        let delete_together = |batch: Vec<String>| async move {
            let delete =
                |path: &String| Write::Delete { path: path.clone(), version: version_of(path) };
            let writes: Vec<_> = batch.iter().map(delete).collect();
            (connection.commit(&writes).await, batch)
        };
        let requests: Vec<_> =
            batches.take_while(|batch| !batch.is_empty()).map(delete_together).collect();
        let mut answers = stream::iter(requests).buffered(IN_FLIGHT);
        let mut is_refilled = false;
        while let Some((answer, batch)) = answers.next().await {
            match answer {
                Ok(_) => continue,
                Err(Fault::Refused(_)) => {}
                Err(fault) => return Err(fault),
            }
            // One refusal fails a whole batch, so its nodes go one by one.
            let answers =
                join_all(batch.iter().map(|path| connection.delete(path, version_of(path)))).await;
            for (path, fault) in
                batch.iter().zip(answers).filter_map(|(path, answer)| Some((path, answer.err()?)))
            {
                if fault.is(ErrorKind::NotEmpty) {
                    is_refilled = true;
                } else if !fault.is(ErrorKind::NoNode) {
                    return Err(naming(config, path, fault));
                }
            }
        }
        match unlisted {
            _ if !is_refilled => return Ok(()),
            Some(fault) => return Err(fault),
            None => {}
        }
    }
    Err(Fault::explained(ErrorKind::NotEmpty, "others keep adding nodes to the subtree"))
}

/// Every path, parents first, and a refusal to list one, which matters only if it has children.
async fn walk(
    config: &Config,
    connection: &Connection,
    root: &str,
) -> Answer<(Vec<String>, Option<Fault>)> {
    let (mut paths, mut level, mut unlisted) = (Vec::new(), vec![root.to_owned()], None);
    while !level.is_empty() {
        let parents = std::mem::take(&mut level);
        let note = |parent: String, reply| {
            match reply {
                Ok(Response::Names(names)) => {
                    level.extend(names.iter().map(|name| path::join(&parent, name)))
                }
                Err(error) if Error::kind(&error) != ErrorKind::NoNode => {
                    unlisted = Some(naming(config, &parent, Fault::Refused(error)));
                }
                _ => return,
            }
            paths.push(parent);
        };
        read_all(config, connection, Read::Children, parents, note).await?;
    }
    Ok((paths, unlisted))
}

fn naming(config: &Config, path: &str, fault: Fault) -> Fault {
    let Fault::Refused(error) = fault else { return fault };
    Fault::explained(error.kind(), &error.during("at", config.relative(path)).to_string())
}
