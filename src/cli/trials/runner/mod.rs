//! Runs the user's command, and says how it went wrong.

mod input;
mod server;
mod timed;

use std::ffi::OsString;
use std::fmt;
use std::io::{PipeReader, PipeWriter, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use self::input::Input;
pub use self::server::Server;
pub use self::timed::{HeldSignals, TimedRun};
use super::group::Group;
use crate::cli::messages;

pub const ENDING: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
/// How often a run that has a time limit is looked at.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How long a command that is over its limit gets between SIGTERM and SIGKILL, so that a script can clean up.
pub const CLEANUP_TIME: Duration = Duration::from_secs(1);
/// How much of the end of a trial's standard error is kept, and how many lines of that are shown.
const TAIL_BYTES: usize = 2048;
const TAIL_LINES: usize = 5;
/// How long to wait for the end of that. A daemon that has left the process group may hold the pipe open for ever.
const TAIL_WAIT: Duration = Duration::from_millis(200);

/// The time that a run took if it passed.
pub type Run = std::result::Result<Duration, Failure>;

pub struct Failure {
    cause: Cause,
    /// The end of its standard error, unless the user has seen that.
    stderr: Vec<u8>,
    /// The end of what the server printed.
    server_log: Vec<u8>,
}

enum Cause {
    Status(ExitStatus),
    TimeLimit(Duration),
    CannotStart(std::io::Error),
    ServerEnded(ExitStatus),
    NeverReady(Duration),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Cause::Status(status) => write!(f, "{status}"),
            Cause::TimeLimit(limit) => write!(f, "still running after {:.1} s", limit.as_secs_f64()),
            Cause::CannotStart(error) => write!(f, "cannot start: {error}{}", advice(error)),
            Cause::ServerEnded(status) if status.success() => {
                write!(f, "the command of -serve has ended, and has left no process running")
            }
            Cause::ServerEnded(status) => write!(f, "the server ended with {status}"),
            Cause::NeverReady(limit) => {
                write!(f, "-ready still fails after {} s; -time-limit allows more", limit.as_secs())
            }
        }
    }
}

impl Failure {
    fn new(cause: Cause) -> Self {
        Self { cause, stderr: Vec::new(), server_log: Vec::new() }
    }

    pub fn show_stderr(&self) {
        for (speaker, bytes) in [("server", &self.server_log), ("command", &self.stderr)] {
            let text = String::from_utf8_lossy(bytes);
            let lines: Vec<_> = text.lines().collect();
            for line in &lines[lines.len().saturating_sub(TAIL_LINES)..] {
                messages::info(format_args!("the {speaker} said: {line}"));
            }
        }
    }
}

fn advice(error: &std::io::Error) -> &'static str {
    let is_foreign = Errno::from_io_error(error) == Some(Errno::NOEXEC);
    if is_foreign { "; a program for another processor needs -runner" } else { "" }
}

pub struct Runner {
    input: Input,
    signals: Signals,
    /// Between commands, a signal ends rbolt as it usually does.
    is_idle: Arc<AtomicBool>,
    /// Whether a signal has ended a run.
    was_interrupted: bool,
}

impl Runner {
    pub fn new() -> Result<Self> {
        let is_idle = Arc::new(AtomicBool::new(true));
        for signal in ENDING {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_idle))?;
        }
        crate::cli::memory::allow_huge_pages();
        let input = Input::find().context("cannot examine standard input")?;
        let signals = Signals::new(ENDING.into_iter().chain([SIGCHLD]))?;
        Ok(Self { input, signals, is_idle, was_interrupted: false })
    }

    pub fn was_interrupted(&self) -> bool {
        self.was_interrupted
    }

    /// Has the next run in sight leave a copy of a piped standard input for the runs after it.
    pub fn keep_input(&mut self) {
        if self.loses_input() {
            self.input = Input::StreamToCopy;
        }
    }

    pub fn loses_input(&self) -> bool {
        matches!(self.input, Input::Stream)
    }

    /// Runs the command with rbolt's standard input and standard error. `what` names it in errors.
    pub fn run(&mut self, words: &[OsString], stdout: Stdio, limit: Option<Duration>, what: &str) -> Result<Run> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(self.input.in_sight()?).stdout(stdout);
        // In a group of its own the command cannot read the terminal, so it gets one only if it may have to be ended.
        let group = limit.map(|_| Group::new()).transpose()?;
        if group.is_some() && matches!(self.input, Input::Device) {
            command.stdin(Stdio::null());
        }
        match self.run_to_end(command, group, limit, what)? {
            Err(Failure { cause: Cause::CannotStart(error), .. }) => {
                Err(anyhow!("{what} cannot start {}: {error}{}", words[0].display(), advice(&error)))
            }
            run => Ok(run),
        }
    }

    /// Runs the command out of the user's sight, and then ends whatever it has left in its process group.
    pub fn run_quietly(&mut self, words: &[OsString], limit: Option<Duration>) -> Result<Run> {
        let (tail, writer) = Tail::new()?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(self.input.again()?).stdout(Stdio::null()).stderr(writer);
        let run = self.run_to_end(command, Some(Group::new()?), limit, "the command")?;
        Ok(run.map_err(|failure| Failure { stderr: tail.last_bytes(), ..failure }))
    }

    /// Fails if a signal has arrived while signals were held.
    pub fn check_signals(&mut self, what: &str) -> Result<()> {
        self.was_interrupted |= self.signals.pending().any(|signal| signal != SIGCHLD);
        ensure!(!self.was_interrupted, "{what} was interrupted");
        Ok(())
    }

    fn run_to_end(
        &mut self,
        mut command: Command,
        group: Option<Group>,
        limit: Option<Duration>,
        what: &str,
    ) -> Result<Run> {
        if let Some(group) = &group {
            group.admit(&mut command);
        }
        // From here on a signal is for the command, which may send one as soon as it starts.
        let _held = self.hold_signals();
        let spawned = command.spawn();
        // It holds the ends of pipes that must close when the child closes them.
        drop(command);
        match spawned {
            Ok(child) => self.wait(child, group.as_ref(), limit, what),
            Err(error) => Ok(Err(Failure::new(Cause::CannotStart(error)))),
        }
    }

    fn wait(&mut self, mut child: Child, group: Option<&Group>, limit: Option<Duration>, what: &str) -> Result<Run> {
        let (start, pid) = (Instant::now(), Pid::from_child(&child));
        let send = |signal| {
            let _ = kill_process(pid, signal);
            if let Some(group) = group {
                group.signal(signal);
                // Some commands, such as `timeout`, start a group of their own.
                let _ = kill_process_group(pid, signal);
            }
        };
        let (mut interruptions, mut exceeded) = (0, None);
        let status = loop {
            let status = has_ended(pid).and_then(|has| has.then(|| child.wait()).transpose());
            let status = status.with_context(|| format!("cannot wait for {what}"))?;
            let may_block = status.is_none() && limit.is_none();
            let signals = if may_block { self.signals.wait() } else { self.signals.pending() };
            for _ in signals.filter(|&signal| signal != SIGCHLD) {
                interruptions += 1;
                if status.is_none() {
                    send(if interruptions > 1 { Signal::KILL } else { Signal::TERM });
                }
            }
            if let Some(status) = status {
                break status;
            }
            if let Some(limit) = limit {
                if exceeded.is_none() && start.elapsed() > limit {
                    exceeded = Some(limit);
                    send(Signal::TERM);
                } else if start.elapsed() > limit + CLEANUP_TIME {
                    send(Signal::KILL);
                }
                std::thread::sleep(POLL_INTERVAL);
            }
        };
        self.was_interrupted |= interruptions > 0;
        ensure!(interruptions == 0, "{what} was interrupted");
        Ok(match exceeded {
            Some(limit) => Err(Failure::new(Cause::TimeLimit(limit))),
            None if status.success() => Ok(start.elapsed()),
            None => Err(Failure::new(Cause::Status(status))),
        })
    }
}

/// Unlike `Child::try_wait`, this does not take it for the end when a recorder stops the child with ptrace.
fn has_ended(child: Pid) -> std::io::Result<bool> {
    let state = waitid(WaitId::Pid(child), WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT)?;
    Ok(state.is_some_and(|state| state.exited() || state.killed() || state.dumped()))
}

/// The end of what a run writes to its standard error.
struct Tail(mpsc::Receiver<Vec<u8>>);

impl Tail {
    fn new() -> Result<(Self, PipeWriter)> {
        let (reader, writer) = std::io::pipe().context("cannot make a pipe")?;
        let (sender, tail) = mpsc::channel();
        std::thread::Builder::new().spawn(move || sender.send(read_tail(reader))).context("cannot start a thread")?;
        Ok((Self(tail), writer))
    }

    fn last_bytes(&self) -> Vec<u8> {
        self.0.recv_timeout(TAIL_WAIT).unwrap_or_default()
    }
}

/// Reads to the end, and keeps only the last bytes: a broken program may print without end.
fn read_tail(mut reader: PipeReader) -> Vec<u8> {
    let mut tail = Vec::new();
    while reader.by_ref().take(TAIL_BYTES as u64).read_to_end(&mut tail).is_ok_and(|len| len > 0) {
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
    tail
}
