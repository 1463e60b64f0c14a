//! Whose a request is. Those of one origin reach the server in the order in which they were made.

tokio::task_local! {
    static STRAND: u64;
}

/// Who has made a request: a task, and the strand within it if it has several.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Origin(Option<tokio::task::Id>, Option<u64>);

impl Origin {
    pub(super) fn current() -> Self {
        Self(tokio::task::try_id(), STRAND.try_with(|strand| *strand).ok())
    }

    pub(super) fn is_strand(self) -> bool {
        self.1.is_some()
    }
}

/// For a task that works for a crowd of callers: the requests of `work` keep their order among themselves, and not with
/// those of strands with another `number`. Contenders for one lock still join it in the order of asking.
pub fn strand<F: Future>(number: u64, work: F) -> impl Future<Output = F::Output> {
    STRAND.scope(number, work)
}
