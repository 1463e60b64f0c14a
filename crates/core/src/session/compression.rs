//! Compresses all that a connection writes and expands all that it reads, as Curator does with
//! `enableCompression()`. It lies below everything else, so that no recipe has to know.

use std::task::{Context, Poll};

use super::{Answer, Fault};
use crate::transport::{ErrorCode, Incoming, RawConnection, Request, Response, WatchId, Write};
use crate::types::{Unexpanded, gzip};

pub(super) struct Compressing(pub(super) Box<dyn RawConnection>);

impl RawConnection for Compressing {
    fn send(&mut self, mut request: Request) {
        let writes = match &mut request {
            Request::Write(write) => std::slice::from_mut(write),
            Request::Multi(writes) => writes,
            _ => &mut [],
        };
        for write in writes {
            // Compressing into memory cannot fail.
            if let Write::Create { data, .. } | Write::Set { data, .. } = write
                && let Ok(compressed) = gzip::compress(data)
            {
                *data = compressed.into();
            }
        }
        self.0.send(request);
    }

    fn remove_watch(&mut self, watch: WatchId) {
        self.0.remove_watch(watch);
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Incoming>> {
        self.0.poll_next(cx)
    }
}

/// Expands a reply. The error for a damaged node keeps that node, so that a recipe can move it out of the way.
pub(super) fn expand_reply(response: Response) -> Answer<Response> {
    let node = if let Response::Node(node) = &response { Some(node.clone()) } else { None };
    expand(response).map_err(|code| match (code.into(), node) {
        (Fault::Refused(error), Some(node)) => Fault::Refused(error.with_source(Unexpanded(node))),
        (fault, _) => fault,
    })
}

/// Plain data is left as it is, since Curator too leaves the parents that it creates empty.
fn expand(response: Response) -> Result<Response, ErrorCode> {
    match response {
        Response::Node(mut node) if gzip::is_gzip(&node.value) => {
            node.value =
                gzip::expand(&node.value, gzip::DEFAULT_LIMIT).or(Err(ErrorCode::BAD_GZIP))?;
            Ok(Response::Node(node))
        }
        Response::Reads(reads) => {
            Ok(Response::Reads(reads.into_iter().map(|read| read.and_then(expand)).collect()))
        }
        other => Ok(other),
    }
}
