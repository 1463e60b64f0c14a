//! What a job stores. Times are the servers', in milliseconds since 1970.
//!
//! Operators and new instances write the [`Definition`], which every instance watches. Only whoever begins or ends a run writes the
//! [`History`], so its version can fence that run.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zk_recipes_core::recipe::decode;
use zk_recipes_core::{Bytes, Encode, Error, ErrorKind, Json, Result};

use crate::rule::Written;

pub(crate) const RUNS: &str = "runs";
pub(crate) const RUNNING: &str = "running";
pub(crate) const CLOCK: &str = "clock";

const FORMAT: u32 = 1;
const RUNS_KEPT: usize = 10;
const LONGEST_TEXT: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Definition {
    /// The version of the format.
    schedule: u32,
    /// That of the last instance that started with another one.
    pub(crate) rule: Written,
    /// The rule has no ticks up to this time.
    pub(crate) since: i64,
    pub(crate) paused: bool,
    /// No rule has ticks up to this time.
    pub(crate) resumed: i64,
    /// When a run was last asked for.
    pub(crate) requested: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// The last tick that was begun. It never falls, which is why none begins twice.
    pub(crate) through: i64,
    /// The last request that was begun.
    pub(crate) served: i64,
    pub(crate) succeeded: Option<i64>,
    /// That of the instance that began the last run.
    pub(crate) rule: Option<Written>,
    /// The latest first.
    pub(crate) runs: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) due: i64,
    pub(crate) tries: u32,
    pub(crate) by: String,
    pub(crate) started: i64,
    pub(crate) ms: Option<u64>,
    pub(crate) outcome: RunOutcome,
}

/// How a run has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunOutcome {
    /// It has not, or its instance has died and its session has yet to expire.
    Running,
    /// Its work returned no error.
    Succeeded,
    /// Its work returned an error or panicked, with a text that starts like this.
    Failed(String),
    /// Its instance died, lost its hold or dropped it.
    CutShort,
}

impl RunOutcome {
    /// `running`, `succeeded`, `failed` or `cut_short`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed(_) => "failed",
            Self::CutShort => "cut_short",
        }
    }
}

impl Definition {
    pub(crate) fn new(rule: Written, since: i64) -> Self {
        Self { schedule: FORMAT, rule, since, paused: false, resumed: 0, requested: 0 }
    }

    /// `None` for a node that is only a parent so far.
    pub(crate) fn parse(path: &str, data: Bytes) -> Result<Option<Self>> {
        match parse::<Self>(path, data)? {
            Some(newer) if newer.schedule != FORMAT => {
                Err(Error::new(ErrorKind::BadData, "read the job", path)
                    .because("a later release has written it"))
            }
            found => Ok(found),
        }
    }

    pub(crate) fn to_bytes(&self, path: &str) -> Result<Bytes> {
        Json(self)
            .encode()
            .map(|it| it.into_owned().into())
            .map_err(|cause| Error::new(ErrorKind::BadData, "write the job", path).caused_by(cause))
    }
}

impl History {
    /// One that is empty has no ticks or requests before its node's `ctime`, so that deleting it repeats none.
    pub(crate) fn parse(path: &str, data: Bytes, ctime: i64) -> Result<Self> {
        Ok(parse(path, data)?.unwrap_or(Self {
            through: ctime,
            served: ctime - 1,
            ..Self::default()
        }))
    }

    pub(crate) fn is_running(&self) -> bool {
        self.runs.first().is_some_and(|last| last.outcome == RunOutcome::Running)
    }

    /// For whoever knows that the last run's claim has gone.
    pub(crate) fn note_cut(&mut self) {
        let unfinished = self.runs.iter_mut().filter(|run| run.outcome == RunOutcome::Running);
        unfinished.for_each(|run| run.outcome = RunOutcome::CutShort);
    }

    pub(crate) fn push(&mut self, run: Entry) {
        self.note_cut();
        self.runs.truncate(RUNS_KEPT - 1);
        self.runs.insert(0, run);
    }
}

pub(crate) fn shorten(text: &str) -> String {
    text.chars().take(LONGEST_TEXT).collect()
}

fn parse<T: DeserializeOwned>(path: &str, data: Bytes) -> Result<Option<T>> {
    Ok(decode::<Option<Json<T>>>(path, data)?.map(|json| json.0))
}
