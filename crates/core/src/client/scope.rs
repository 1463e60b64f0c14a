//! Which sessions a client's calls may use. It is part of the client's type, so that code which relies
//! on one session cannot be handed a client that moves on to the next.

use std::fmt;
use std::sync::Arc;

use crate::session::SessionState;

/// [`AnySession`] or [`OneSession`]. Take a `&Client<impl Scope>` to accept both.
pub trait Scope: sealed::Scope + Clone + fmt::Debug + Send + Sync + 'static {}

/// The scope of an ordinary [`Client`](crate::Client). Its calls use whichever session is current, and
/// give up as the retry policy says.
#[derive(Clone, Copy, Debug)]
pub struct AnySession;

/// The scope of a [`Session`](crate::recipe::Session)'s client. Its calls wait out any disconnect, and
/// fail with [`SessionLost`](crate::ErrorKind::SessionLost) once that session has ended.
#[derive(Clone)]
pub struct OneSession(pub(crate) Arc<SessionState>);

impl Scope for AnySession {}

impl Scope for OneSession {}

pub(super) mod sealed {
    use super::{AnySession, OneSession};

    pub trait Scope {
        fn only_session(&self) -> Option<&OneSession>;
    }

    impl Scope for AnySession {
        fn only_session(&self) -> Option<&OneSession> {
            None
        }
    }

    impl Scope for OneSession {
        fn only_session(&self) -> Option<&OneSession> {
            Some(self)
        }
    }
}

impl fmt::Debug for OneSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OneSession").field(&self.0.id).finish()
    }
}
