//! Adds the next step to an error. The library says what went wrong, but knows nothing of `zkr`'s
//! options.

use anyhow::anyhow;
use zk_recipes::{Error, ErrorKind};

/// For a step that depends on the command.
pub trait Hint<T> {
    fn hint(self, kind: ErrorKind, step: &str) -> anyhow::Result<T>;
}

impl<T, E: Into<anyhow::Error>> Hint<T> for Result<T, E> {
    fn hint(self, kind: ErrorKind, step: &str) -> anyhow::Result<T> {
        self.map_err(Into::into).map_err(|error| match kind_of(&error) {
            Some(found) if found == kind => anyhow!("{}; {step}", describe(&error)),
            _ => error,
        })
    }
}

/// The message for an error that ends `zkr`, with a step that suits any command if there is one.
pub fn explain(error: &anyhow::Error) -> String {
    let step = match kind_of(error) {
        Some(ErrorKind::Unavailable) => "check --connect or ZK_CONNECT, and see `zkr status`",
        Some(ErrorKind::NotAuthorized) => "give credentials in ZK_AUTH, and see `zkr acl`",
        Some(ErrorKind::AuthFailed) => "check ZK_AUTH and the --tls options",
        Some(ErrorKind::TooLarge) => "if the servers take more, see --max-request-size",
        Some(ErrorKind::BadVersion) => "`zkr stat` shows its versions",
        Some(ErrorKind::OutcomeUnknown) => "look at the node before you try again",
        _ => return describe(error),
    };
    format!("{}; {step}", describe(error))
}

/// The error and its causes, up to the library's own error, whose text has the rest.
pub fn describe(error: &anyhow::Error) -> String {
    let own = error.chain().position(|cause| cause.is::<Error>());
    let causes = error.chain().take(own.map_or(usize::MAX, |index| index + 1));
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn kind_of(error: &anyhow::Error) -> Option<ErrorKind> {
    error.downcast_ref().map(Error::kind)
}
