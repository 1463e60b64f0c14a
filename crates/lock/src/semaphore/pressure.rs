//! What a session's last caller had to wait for, from which the next guesses when to create its permits' nodes. One
//! that is created early saves a round trip if it fits, and wastes two writes if it does not. A wrong guess costs only time.

use std::sync::Mutex;
use std::time::Duration;

use zk_recipes_core::internal::{Local, lock};
use zk_recipes_core::recipe::{Session, sleep, spawn};

/// How long contention is remembered while the session has no caller.
const MEMORY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Pressure {
    /// It did not wait.
    #[default]
    None,
    /// It waited at the gate, and then its permits were free.
    AtGate,
    /// It waited for permits.
    OnPermits,
}

pub(super) struct LastWait(Local<Mutex<Pressure>>);

impl LastWait {
    pub(super) fn new(session: &Session, path: &str) -> Self {
        Self(session.local_at(path))
    }

    pub(super) fn read(&self) -> Pressure {
        *lock(&self.0)
    }

    pub(super) fn set(&self, session: &Session, now: Pressure) {
        let before = std::mem::replace(&mut *lock(&self.0), now);
        if before == Pressure::None && now != Pressure::None {
            let (kept, pause) = (self.0.clone(), sleep(session.client(), MEMORY));
            spawn(session.client(), async move {
                pause.await;
                drop(kept);
            });
        }
    }
}
