//! Crowds of tasks whose requests are merged, some of which are refused. No write may be applied twice, and while
//! nothing is sent again for a fault, each task must get the answers that it would have got alone.

use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join4, join5};
use zk_recipes::{ErrorKind, Transaction};

use super::Scenario;
use crate::run::{one_in, pick};
use crate::worker::Worker;

const PATH: &str = "/merged";

pub struct Pipelines;

impl Pipelines {
    async fn crowd(self: Arc<Self>, worker: Worker) -> Result<()> {
        let folder = worker.client.create(PATH, "").or_set().idempotent();
        folder.await?;
        worker.crowd(&self, Self::pipeline).await
    }

    /// Sends requests together, each of which needs the one before.
    async fn pipeline(self: Arc<Self>, worker: Worker) -> Result<()> {
        let (client, connections) = (&worker.client, || worker.process().traffic().connections);
        let (before, began, was_connected) =
            (connections(), worker.run.sim.now(), client.state().is_connected());
        let parent = &format!("{PATH}/{}", fastrand::u64(..));
        let child = &format!("{parent}/child");
        // Of several kinds, as a kind that has been refused goes alone for a while.
        let doomed = || {
            OptionFuture::from(one_in(40).then(|| {
                match fastrand::u8(..3) {
                    0 => client
                        .set(PATH, "")
                        .if_version(i32::MAX)
                        .into_future()
                        .map(Result::err)
                        .boxed(),
                    1 => client
                        .delete(format!("{parent}-absent"))
                        .into_future()
                        .map(Result::err)
                        .boxed(),
                    _ => client
                        .commit(Transaction::new().set_if_version(PATH, "", i32::MAX))
                        .map(Result::err)
                        .boxed(),
                }
            }))
        };
        let (parent_made, child_made, refused, rewritten, first) = join5(
            client.create(parent, "").into_future(),
            client.create(child, "first").into_future(),
            doomed(),
            OptionFuture::from(
                one_in(40).then(|| client.set(parent, vec![0; pick([1, 10_000])]).into_future()),
            ),
            client.get(child),
        )
        .await;
        let (written, refused_too, second, deleted) = join4(
            client.set(child, "second").into_future(),
            doomed(),
            client.get(child),
            OptionFuture::from(
                one_in(40).then(|| client.delete(child).if_version(1).into_future()),
            ),
        )
        .await;

        let versions =
            written.iter().chain(second.iter().map(|node| &node.stat)).map(|stat| stat.version);
        ensure!(versions.max() <= Some(1), "a write to {child} was applied twice");
        let is_undisturbed = was_connected
            && connections() == before
            && worker.run.sim.now() - began < worker.run.settings.session_timeout / 4
            && client.health().problem.is_none()
            && client.state().is_connected();
        if !is_undisturbed {
            return Ok(());
        }
        let failures =
            [parent_made.err(), child_made.err(), written.err(), deleted.and_then(Result::err)];
        let failure = failures.into_iter().flatten().chain(rewritten.and_then(Result::err)).next();
        ensure!(failure.is_none(), "a request has overtaken the one that it needs: {failure:?}");
        let values = [first, second].map(|node| node.map(|it| it.value));
        ensure!(
            values == [Ok("first".into()), Ok("second".into())],
            "{child} was read as {values:?}"
        );
        for refusal in refused.into_iter().chain(refused_too) {
            ensure!(
                refusal.as_ref().is_some_and(|it| matches!(
                    it.kind(),
                    ErrorKind::BadVersion | ErrorKind::NoNode
                )),
                "{refusal:?}"
            );
        }
        Ok(())
    }
}

impl Scenario for Pipelines {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.repeat("crowd", &self, Self::crowd);
    }
}
