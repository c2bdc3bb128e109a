//! How a counting binary is built.

use std::num::NonZeroU32;
use std::path::PathBuf;

/// How a counting binary counts, and where it writes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Instrumentation {
    /// The path that the profile is written to. A relative one starts from the program's working directory at exit.
    pub file: PathBuf,
    /// Write `FILE.PID.fdata`, one for each process.
    pub append_pid: bool,
    /// Give every edge a counter, instead of inferring some counts from the others.
    pub conservative: bool,
    /// Instrument only the functions that ran in [`Options::profile`](super::Options::profile), if there is one.
    pub hot_only: bool,
    /// Keep the counters in `file` itself, where all processes add to them and no crash can lose them.
    pub continuous: bool,
    /// With `continuous`: the caller makes `file`, empty, and hands it to processes that cannot open it, as `rbolt pgo`
    /// does. `runtime/collector.rs` describes the exchange.
    pub has_collector: bool,
    /// Also write the profile periodically, from a separate process.
    pub watcher: Option<Watcher>,
}

/// A process that writes the profile while the program runs, and once more after it has exited.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Watcher {
    /// The time between writes.
    pub seconds: NonZeroU32,
    /// Write the counts since the start, and not only those since the last write.
    pub keep_totals: bool,
    /// Keep running until the processes that the program forked have exited too.
    pub wait_for_forks: bool,
}

impl Watcher {
    /// A watcher that writes each period's counts, for as long as the program's first process lives.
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
            hot_only: false,
            continuous: false,
            has_collector: false,
            watcher: None,
        }
    }
}
