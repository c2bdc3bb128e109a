//! Runs the command under a supervisor, out of the user's sight, and gives the time that it took.

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::{Cause, Failure, Runner, Tail};
use crate::cli::trials::supervisor::{Order, Reply, Role, Supervised, Times};

/// A run that makes progress only during its turns. Dropping it ends all its processes.
pub struct TimedRun {
    supervised: Supervised,
    stderr: Tail,
    /// The total length of the turns that it has had.
    used: Duration,
}

/// While this exists, a signal does not end rbolt, but makes the current or the next run fail.
pub struct HeldSignals {
    is_idle: Arc<AtomicBool>,
    was_idle: bool,
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        self.is_idle.store(self.was_idle, SeqCst);
    }
}

impl Runner {
    pub fn hold_signals(&self) -> HeldSignals {
        HeldSignals { is_idle: Arc::clone(&self.is_idle), was_idle: self.is_idle.swap(false, SeqCst) }
    }

    pub fn start_timed(&self, command: &[OsString], core: Option<usize>) -> Result<TimedRun> {
        let stdin = self.input.separate().context("cannot read standard input again")?;
        let (stderr, writer) = Tail::new()?;
        Ok(TimedRun {
            supervised: Supervised::new(command, Role::Timed { core }, stdin, writer.into())?,
            stderr,
            used: Duration::ZERO,
        })
    }

    /// Lets a run go on for at most `length`, and gives `None` if it needs more turns. Only its own turns count towards
    /// its `limit`.
    pub fn take_turn(
        &mut self,
        run: &mut TimedRun,
        length: Duration,
        limit: Option<Duration>,
    ) -> Result<Option<Result<Times, Failure>>> {
        let limit = limit.unwrap_or(Duration::MAX);
        let length = length.min(limit - run.used);
        run.used += length;
        let reply = run.supervised.order(Order::Turn(length), || self.check_signals("the timed command"))?;
        let cause = match reply {
            Reply::Paused | Reply::Serving(_) if run.used < limit => return Ok(None),
            Reply::Paused | Reply::Serving(_) => Cause::TimeLimit(limit),
            Reply::Exited(status, times) if status.success() => return Ok(Some(Ok(times))),
            Reply::Exited(status, _) => Cause::Status(status),
            Reply::CannotStart(error) => Cause::CannotStart(error),
            Reply::Error(reason) => bail!("cannot time the command: {reason}"),
        };
        Ok(Some(Err(Failure { stderr: run.stderr.last_bytes(), ..Failure::new(cause) })))
    }
}
