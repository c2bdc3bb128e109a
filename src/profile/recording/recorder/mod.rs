//! Samples processes on this machine, and writes perf.data. It needs neither `perf` nor a privilege.
//!
//! [`events`] has the kernel take the samples. Where perf events are forbidden, as they are by Debian's kernel and in
//! Docker, [`polling`] can still find out which files the time is spent in.

mod events;
mod polling;
mod procfs;

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};

use self::events::{Events, Start};
use self::polling::Poller;
use self::procfs::Mappings;
use crate::format::perf::writer::Writer;

/// How often the kernel's buffers are emptied, or the threads are polled.
const INTERVAL: Duration = Duration::from_millis(4);
/// A recording of [`Detail::Files`] ends at this size, which is an hour of one busy core.
const SURVEY_LIMIT: u64 = 128 << 20;

type Output = Writer<BufWriter<File>>;

/// What a recording is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Enough samples for [`time_by_file`](crate::time_by_file), at no noticeable cost.
    Files,
    /// Enough for a profile, with branch stacks if the machine has them.
    Profile,
}

/// A recording in progress. Only time in user mode is sampled.
pub struct Recorder {
    path: PathBuf,
    /// Dropping it ends the thread.
    running: Sender<()>,
    thread: JoinHandle<io::Result<()>>,
}

impl Recorder {
    /// Records the programs that a thread starts from now on, and all that they start. `None` is the calling thread.
    pub fn of_children(path: &Path, thread: Option<u32>, detail: Detail) -> Result<Self> {
        let mut events = Events::open(&[thread.unwrap_or(0)], Start::OnExec, detail)?;
        Self::start(path, events.has_branches, detail, move |out| events.drain(out))
    }

    /// Records processes that are running already, and all that they start, for a profile.
    pub fn of_running(path: &Path, processes: &[u32]) -> Result<Self> {
        let threads: Vec<_> = processes.iter().flat_map(|&pid| procfs::threads(pid)).collect();
        let mut events = Events::open(&threads, Start::Now, Detail::Profile)?;
        let mut undescribed = processes.to_vec();
        Self::start(path, events.has_branches, Detail::Profile, move |out| {
            // The kernel reports only new mappings.
            let mut mappings = Mappings::default();
            undescribed.drain(..).try_for_each(|pid| mappings.write(out, pid, 0, None))?;
            events.drain(out)
        })
    }

    /// Records the processes that `list` gives from time to time, with [`Detail::Files`] and without perf events.
    ///
    /// Their threads are stopped for a moment with ptrace. A `waitpid` of the caller would report that, even without
    /// `WUNTRACED`, so the caller must wait for such a child with `waitid` and `WNOWAIT`.
    pub fn by_polling(path: &Path, mut list: impl FnMut() -> Vec<u32> + Send + 'static) -> Result<Self> {
        let mut poller = Poller::default();
        Self::start(path, false, Detail::Files, move |out| list().into_iter().try_for_each(|pid| poller.poll(out, pid)))
    }

    fn start(
        path: &Path,
        has_branches: bool,
        detail: Detail,
        mut step: impl FnMut(&mut Output) -> io::Result<()> + Send + 'static,
    ) -> Result<Self> {
        let created = File::create(path).and_then(|file| Writer::new(BufWriter::new(file), has_branches));
        let mut out = created.with_context(|| format!("{}: cannot write it", path.display()))?;
        let (running, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            let mut goes_on = true;
            while goes_on && (detail == Detail::Profile || out.size < SURVEY_LIMIT) {
                goes_on = stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout);
                step(&mut out)?;
            }
            out.finish()
        });
        Ok(Self { path: path.into(), running, thread: thread.context("cannot start a thread")? })
    }

    /// Stops sampling, and completes the file.
    pub fn finish(self) -> Result<()> {
        drop(self.running);
        let written = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        written.with_context(|| format!("{}: cannot write it", self.path.display()))
    }
}
