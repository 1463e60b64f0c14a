//! Finds and signals a command's processes: its process group, and on Linux all its descendants.
//!
//! Descendants are read from `/proc`, which can miss a process that forks meanwhile. So callers
//! signal in rounds, and take only the lack of children to reap as proof that none is left.

use std::collections::{HashMap, HashSet};
use std::fs;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getpid};

/// A process group's id, until the group is seen to be empty. After that the number may be another's.
#[derive(Default)]
pub struct ProcessGroup(Option<Pid>);

impl ProcessGroup {
    pub fn new(id: Pid) -> Self {
        Self(Some(id))
    }

    pub fn signal(&mut self, signal: impl Into<Option<Signal>>) {
        self.0 = self.0.filter(|id| killpg(*id, signal) != Err(Errno::ESRCH));
    }

    pub fn is_empty(&mut self) -> bool {
        self.signal(None);
        self.0.is_none()
    }

    pub fn contains(&self, pid: Pid) -> bool {
        self.0.is_some_and(|id| getpgid(Some(pid)) == Ok(id))
    }
}

/// Sends `signal` once to each member of `group`, and to each of `roots` and their descendants.
pub fn signal_all(group: &mut ProcessGroup, roots: Vec<Pid>, signal: Signal) {
    walk(roots, |pid| {
        if !group.contains(pid) {
            let _ = kill(pid, signal);
        }
    });
    group.signal(signal);
}

/// Visits `roots` and all their descendants, parents first.
pub fn walk(mut roots: Vec<Pid>, mut visit: impl FnMut(Pid)) {
    let (tree, mut seen) = (ProcessTree::open(), HashSet::new());
    while let Some(pid) = roots.pop() {
        if seen.insert(pid) {
            // Children are read first, because they move to another parent if the visit ends this one.
            roots.extend(tree.children(pid));
            visit(pid);
        }
    }
}

pub fn children(parent: Pid) -> Vec<Pid> {
    ProcessTree::open().children(parent)
}

/// Whether a process has ended, and only waits for its parent to reap it.
pub fn is_zombie(pid: Pid) -> bool {
    // A process whose first thread has exited shows as a zombie while its other threads run.
    state_and_parent(pid).is_some_and(|(state, _)| state == 'Z') && threads(pid).count() <= 1
}

enum ProcessTree {
    /// The kernel lists each thread's children, which is quick however busy the machine is.
    Listed,
    /// The children of every process, for kernels that are built without those lists.
    Scanned(HashMap<Pid, Vec<Pid>>),
    Unavailable,
}

impl ProcessTree {
    fn open() -> Self {
        let own = getpid();
        // A `/proc` of another PID namespace has other processes under the same numbers.
        let is_ours =
            fs::read_link("/proc/self").is_ok_and(|it| *it.as_os_str() == *own.to_string());
        if !cfg!(target_os = "linux") || !is_ours {
            Self::Unavailable
        } else if fs::exists(format!("/proc/{own}/task/{own}/children")).unwrap_or(false) {
            Self::Listed
        } else {
            Self::scan()
        }
    }

    fn scan() -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        for pid in numbered_entries("/proc".into()) {
            if let Some((_, parent)) = state_and_parent(pid) {
                children.entry(parent).or_default().push(pid);
            }
        }
        Self::Scanned(children)
    }

    fn children(&self, parent: Pid) -> Vec<Pid> {
        let of_thread = |thread| {
            let list = fs::read_to_string(format!("/proc/{parent}/task/{thread}/children"));
            list.unwrap_or_default().split_whitespace().filter_map(parse).collect::<Vec<_>>()
        };
        match self {
            Self::Listed => threads(parent).flat_map(of_thread).collect(),
            Self::Scanned(children) => children.get(&parent).cloned().unwrap_or_default(),
            Self::Unavailable => Vec::new(),
        }
    }
}

fn threads(pid: Pid) -> impl Iterator<Item = Pid> {
    numbered_entries(format!("/proc/{pid}/task"))
}

fn numbered_entries(folder: String) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| parse(entry.file_name().to_str()?))
}

fn state_and_parent(pid: Pid) -> Option<(char, Pid)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The fields follow the program's name, which is in parentheses and may hold any bytes.
    let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut fields = fields.split_whitespace();
    Some((fields.next()?.chars().next()?, parse(fields.next()?)?))
}

fn parse(pid: &str) -> Option<Pid> {
    pid.parse().ok().map(Pid::from_raw)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_scan_finds_a_child_whatever_its_name() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("a) Z 1 (b");
        std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
        let mut child = Command::new(program).stdin(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_raw(child.id().try_into().unwrap());
        assert!(ProcessTree::scan().children(getpid()).contains(&pid) && !is_zombie(pid));
        child.wait().unwrap();
    }
}
