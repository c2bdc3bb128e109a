//! The flags that build a counting binary.

use std::ffi::OsString;
use std::num::NonZeroU32;

use clap::Args;
use rbolt::{Instrumentation, Watcher};

use super::path;
use crate::cli::values::integer;

#[derive(Args)]
pub struct Counting {
    /// Build a binary that writes a profile when it exits
    #[arg(long)]
    instrument: bool,
    /// Where that profile goes [default: /tmp/prof.fdata]
    #[arg(long, value_name = "FILE")]
    instrumentation_file: Option<OsString>,
    /// Write FILE.PID.fdata, one for each process
    #[arg(long)]
    instrumentation_file_append_pid: bool,
    /// Keep the counts in FILE itself: all runs add to it, a crash loses nothing, and -data reads it
    #[arg(long)]
    instrumentation_continuous: bool,
    /// Also write the latest counts every N seconds, and when the program dies
    #[arg(long, value_name = "N", value_parser = integer::<u32>)]
    instrumentation_sleep_time: Option<u32>,
    /// With a sleep time, write the counts since the start
    #[arg(long)]
    instrumentation_no_counters_clear: bool,
    /// With a sleep time, go on until the program's forks have ended too
    #[arg(long)]
    instrumentation_wait_forks: bool,
    /// Count every edge, and infer none
    #[arg(long)]
    conservative_instrumentation: bool,
}

impl Counting {
    pub fn instrumentation(&self) -> Option<Instrumentation> {
        let mut instrumentation = Instrumentation::default();
        if let Some(file) = path(&self.instrumentation_file) {
            instrumentation.file = file.into();
        }
        instrumentation.append_pid = self.instrumentation_file_append_pid;
        instrumentation.conservative = self.conservative_instrumentation;
        instrumentation.continuous = self.instrumentation_continuous;
        instrumentation.watcher = self.instrumentation_sleep_time.and_then(NonZeroU32::new).map(|seconds| {
            let mut watcher = Watcher::new(seconds);
            watcher.keep_totals = self.instrumentation_no_counters_clear;
            watcher.wait_for_forks = self.instrumentation_wait_forks;
            watcher
        });
        self.instrument.then_some(instrumentation)
    }
}
