//! How a counting binary is built.

use std::num::NonZeroU32;
use std::path::PathBuf;

/// How a counting binary counts, and where it writes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Instrumentation {
    /// The profile's path. A relative one starts from the program's working directory at exit.
    pub file: PathBuf,
    /// Write `FILE.PID.fdata`, one for each process.
    pub append_pid: bool,
    /// Count every edge, and infer none.
    pub conservative: bool,
    /// Keep the counters in `file` itself, where all processes add to them and no crash can lose them.
    pub continuous: bool,
    /// Write the profile from another process too, every so often.
    pub watcher: Option<Watcher>,
}

/// A process that writes the profile while the program runs, and once more when it has gone.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Watcher {
    /// The time between writes.
    pub seconds: NonZeroU32,
    /// Write the counts since the start, and not only those since the last write.
    pub keep_totals: bool,
    /// Go on until the program's forks have gone too.
    pub wait_for_forks: bool,
}

impl Watcher {
    /// One that writes each period's counts, for as long as the program's first process lives.
    pub fn new(seconds: NonZeroU32) -> Self {
        Self { seconds, keep_totals: false, wait_for_forks: false }
    }
}

impl Default for Instrumentation {
    fn default() -> Self {
        Self {
            file: "/tmp/prof.fdata".into(),
            append_pid: false,
            conservative: false,
            continuous: false,
            watcher: None,
        }
    }
}
