//! A client's options once they are checked, and the checks of each call's path and size by them.

use std::sync::Arc;

use crate::session::Settings;
use crate::transport::Runtime;
use crate::types::{Acl, Error, ErrorKind, Result, RetryPolicy, path};

pub(crate) type AclProvider = Arc<dyn Fn(&str) -> Vec<Acl> + Send + Sync>;

/// A request's header, and the length fields, flags and version that go with one path.
const REQUEST_OVERHEAD: usize = 16;

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) settings: Arc<Settings>,
    /// Empty, or a path without a trailing slash.
    pub(crate) namespace: String,
    pub(crate) creates_namespace: bool,
    pub(crate) has_container_parents: bool,
    pub(crate) retry_policy: RetryPolicy,
    /// By the server's path.
    pub(crate) acl: AclProvider,
    pub(crate) identity: String,
}

impl Config {
    pub(crate) fn runtime(&self) -> &Runtime {
        &self.settings.runtime
    }

    /// Checks a caller's path, and gives the one that the server knows.
    pub(crate) fn resolve(&self, operation: &'static str, path: &str) -> Result<String> {
        self.check_size(operation, path, REQUEST_OVERHEAD + self.namespace.len() + path.len())?;
        path::validate(path).map_err(|error| error.during(operation, path))?;
        Ok(self.absolute(path))
    }

    pub(crate) fn absolute(&self, path: &str) -> String {
        if path == "/" && !self.namespace.is_empty() {
            self.namespace.clone()
        } else {
            [&self.namespace, path].concat()
        }
    }

    /// The caller's name for a server's path. The namespace and all above it are `/`.
    pub(crate) fn relative<'a>(&self, path: &'a str) -> &'a str {
        relative(&self.namespace, path)
    }

    /// The most that compression can add to one write of this size.
    pub(crate) fn growth(&self, size: usize) -> usize {
        if self.settings.compresses { 32 + size / 1000 } else { 0 }
    }

    /// A server answers an oversized request by dropping the connection, so none may be sent.
    pub(crate) fn check_size(
        &self,
        operation: &'static str,
        path: &str,
        size: usize,
    ) -> Result<()> {
        let (size, limit) = (size + self.growth(size), self.settings.max_request_size);
        if size <= limit {
            return Ok(());
        }
        Err(Error::new(ErrorKind::TooLarge, operation, path)
            .because(format!("{size} bytes, and the limit is {limit}")))
    }
}

pub(super) fn relative<'a>(namespace: &str, path: &'a str) -> &'a str {
    path.strip_prefix(namespace).filter(|rest| !rest.is_empty()).unwrap_or("/")
}

/// A version reaches -1 after it overflows, and the server takes that to mean any version.
pub(super) fn check_version(
    operation: &'static str,
    path: &str,
    version: Option<i32>,
) -> Result<()> {
    if version != Some(-1) {
        return Ok(());
    }
    let cause = "the server would take version -1 for any version; give none if that is meant";
    Err(Error::new(ErrorKind::InvalidInput, operation, path).because(cause))
}
