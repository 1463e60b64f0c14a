//! The system calls that set up the watchdog and the command. All of the unsafe code is here.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::unistd::{Pid, getpgrp, setpgid, tcgetpgrp, tcsetpgrp};

/// Starts a program that inherits `socket`, and gets its number as the last argument.
pub fn spawn_with_socket(mut command: Command, socket: UnixStream) -> io::Result<Child> {
    let fd = socket.as_raw_fd();
    // SAFETY: between fork and exec, this only makes a system call.
    unsafe { command.pre_exec(move || set_descriptor_flags(fd, 0)) }.arg(fd.to_string()).spawn()
}

/// Takes the socket that [`spawn_with_socket`] passed, and keeps it from this process's children.
/// It must be called once, before anything else is opened.
pub fn inherited_socket() -> io::Result<UnixStream> {
    let fd = std::env::args_os().nth(1).and_then(|fd| fd.to_str()?.parse().ok());
    let fd = fd.filter(|fd| *fd > libc::STDERR_FILENO).ok_or(Errno::EBADF)?;
    set_descriptor_flags(fd, libc::FD_CLOEXEC)?;
    // SAFETY: the descriptor is open, and was inherited, so nothing in this process owns it.
    Ok(unsafe { UnixStream::from_raw_fd(fd) })
}

fn set_descriptor_flags(fd: RawFd, flags: i32) -> io::Result<()> {
    // SAFETY: no memory is involved, and a descriptor that is not open gives an error.
    Ok(Errno::result(unsafe { libc::fcntl(fd, libc::F_SETFD, flags) }).map(drop)?)
}

/// Starts the command as the leader of a new process group, with `mask` as its blocked signals.
pub fn spawn_command(words: &[OsString], takes_terminal: bool, mask: SigSet) -> io::Result<Pid> {
    let (program, arguments) = words.split_first().ok_or(Errno::ENOENT)?;
    let prepare = move || {
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        // In case the watchdog is killed together with `zkr`.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        if takes_terminal {
            take_terminal()?;
            // Ctrl-Z would stop the command alone, with the lock held and the shell out of reach.
            ignore(Signal::SIGTSTP)?;
        }
        Ok(mask.thread_set_mask()?)
    };
    let mut command = Command::new(program);
    // SAFETY: between fork and exec, `prepare` only makes system calls. It neither allocates nor locks.
    let child = unsafe { command.args(arguments).pre_exec(prepare) }.spawn()?;
    Ok(pid_of(&child))
}

pub fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// Makes this process the one that reaps its children, and on Linux its orphaned descendants too.
pub fn become_subreaper() -> io::Result<()> {
    // If SIGCHLD is inherited as ignored, the kernel discards the status of every child.
    // SAFETY: no handler is installed.
    unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    Ok(())
}

/// Reaps `child`, or any child, if it has ended, and gives its wait status. It fails if there is no
/// such child. nix's `waitpid` would lose the status of one that a real-time signal has ended.
pub fn reap(child: Option<Pid>) -> nix::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = unsafe { libc::waitpid(child.map_or(-1, Pid::as_raw), &mut status, libc::WNOHANG) };
    Ok((Errno::result(pid)? != 0).then(|| (Pid::from_raw(pid), status)))
}

/// Ignores `signal`, and says whether it was ignored before.
pub fn ignore(signal: Signal) -> nix::Result<bool> {
    // SAFETY: no handler is installed, and the old one is only compared.
    unsafe { signal::signal(signal, SigHandler::SigIgn) }
        .map(|old| matches!(old, SigHandler::SigIgn))
}

/// Whether standard input is a terminal that has this process in the foreground.
pub fn has_terminal() -> bool {
    tcgetpgrp(stdin()) == Ok(getpgrp())
}

/// Makes this process's group the one that may read the terminal.
pub fn take_terminal() -> nix::Result<()> {
    let old_mask = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let taken = tcsetpgrp(stdin(), getpgrp());
    old_mask.thread_set_mask().and(taken)
}

/// `io::stdin` may allocate.
fn stdin() -> BorrowedFd<'static> {
    // SAFETY: the Rust runtime opens standard input at the start, and nothing here closes it.
    unsafe { BorrowedFd::borrow_raw(0) }
}
