//! The flags that build an instrumented program.

use std::num::NonZeroU32;

use rbolt::{Instrumentation, Options, Watcher};

use super::Settings;
use super::definition::{Flag, path, switch, value};
use crate::cli::values::integer;

pub static FLAGS: &[Flag<Settings>] = &[
    switch("instrument", "Build a program that counts its branches, and writes a profile when it exits", |s, on| {
        s.counting.is_on = on
    }),
    path(
        "instrumentation-file",
        "FILE",
        "Make the instrumented program write its profile to this file [default: /tmp/prof.fdata]",
        |s, file| s.counting.how.file = file.unwrap_or_else(|| Instrumentation::default().file),
    ),
    switch("instrumentation-file-append-pid", "Write one profile for each process, named FILE.PID.fdata", |s, on| {
        s.counting.how.append_pid = on
    }),
    switch(
        "instrumentation-continuous",
        "Keep the counters in the profile file itself, so that all runs add to it and a crash loses nothing",
        |s, on| s.counting.how.continuous = on,
    ),
    value(
        "instrumentation-sleep-time",
        "SECONDS",
        "Also write the latest counts at this interval while the program runs, and once more when it dies",
        |s, text| integer(text).map(|seconds| s.counting.interval = NonZeroU32::new(seconds)),
    ),
    switch(
        "instrumentation-no-counters-clear",
        "With -instrumentation-sleep-time, write the counts since the start, and not since the last write",
        |s, on| s.counting.keep_totals = on,
    ),
    switch(
        "instrumentation-wait-forks",
        "With -instrumentation-sleep-time, keep writing until the program's forks have ended too",
        |s, on| s.counting.wait_for_forks = on,
    ),
    switch("instrument-hot-only", "Count only in the functions that ran in the profile that -data names", |s, on| {
        s.counting.how.hot_only = on
    }),
    switch(
        "conservative-instrumentation",
        "Give every control-flow edge a counter, and derive no count from others",
        |s, on| s.counting.how.conservative = on,
    ),
];

#[derive(Default)]
pub struct Deferred {
    is_on: bool,
    how: Instrumentation,
    interval: Option<NonZeroU32>,
    keep_totals: bool,
    wait_for_forks: bool,
}

impl Deferred {
    pub fn finish(mut self, options: &mut Options) {
        if let Some(seconds) = self.interval {
            let watcher = self.how.watcher.insert(Watcher::new(seconds));
            watcher.keep_totals = self.keep_totals;
            watcher.wait_for_forks = self.wait_for_forks;
        }
        options.instrument = self.is_on.then_some(self.how);
    }
}
