//! The flags that say how to run and what to print.

use std::num::NonZeroUsize;

use anyhow::Result;
use rbolt::Options;

use super::Settings;
use super::definition::{Flag, bytes, path, switch, value};
use crate::cli::functions::{Lists, Reading, Selection};
use crate::cli::messages::Talk;
use crate::cli::values::{add_file, integer};

pub static FLAGS: &[Flag<Settings>] = &[
    switch(
        "verify",
        "Check the output as `rbolt verify` does, and write it only if it passes",
        |s: &mut Settings, on| s.options.verify = on,
    )
    .unrecorded(),
    switch("dyno-stats", "Print how many branches and instructions the profile predicts, before and after", |s, on| {
        s.talk.dyno_stats = on
    }),
    switch("print-cfg", "Print the control-flow graph of each function that moves", |s, on| s.options.print_cfg = on),
    bytes("print-only", "PATTERNS", "With -print-cfg, print only the matching functions", |s, list| {
        s.running.printed.words.push(list.into())
    }),
    path("print-only-file", "FILE", "Read patterns for -print-only from this file, one on each line", |s, file| {
        add_file(&mut s.running.printed.files, file)
    }),
    switch(
        "time-phases time-rewrite time-opts",
        "Print how long each phase of the rewrite took",
        |s: &mut Settings, on| s.talk.time_phases = on,
    )
    .unrecorded(),
    switch("report-stale", "Name each function whose profile is stale", |s: &mut Settings, on| s.talk.stale_names = on)
        .unrecorded(),
    switch(
        "print-profile-stats",
        "Print the hottest functions, with their shares of the execution",
        |s: &mut Settings, on| s.talk.profile_stats = on,
    )
    .unrecorded(),
    switch(
        "print-cache-metrics",
        "Print how many cache lines and pages the hot code takes, before and after",
        |s: &mut Settings, on| s.talk.cache_metrics = on,
    )
    .unrecorded(),
    path("report", "FILE", "Write an HTML page that shows what was gained to this file", |s, file| s.talk.html = file),
    path(
        "json",
        "FILE",
        "Write the results as JSON to standard output, or with =FILE to a file",
        |s: &mut Settings, file| s.talk.json = file,
    )
    .or_alone("-"),
    path("log-file", "FILE", "Write messages to this file; errors go to standard error too", |s, file| {
        s.talk.log = file
    }),
    value(
        "v",
        "LEVEL",
        "At level 1 or above, name each function that cannot move, with the reason",
        |s: &mut Settings, text| integer(text).map(|level| s.talk.verbosity = level),
    )
    .unrecorded(),
    value("thread-count", "N", "Use this many threads [default: one for each core]", |s: &mut Settings, text| {
        integer::<u16>(text).map(|count| s.options.threads = NonZeroUsize::new(count.into()))
    })
    .unrecorded(),
    switch("no-threads", "Use one thread, whatever -thread-count says", |s: &mut Settings, on| {
        s.running.has_one_thread = on
    })
    .unrecorded(),
    // These three are answered before any settings are made.
    value("help h", "TOPIC", "Print an overview, or the flags of one topic, or with =all every flag", |_, _| Ok(()))
        .or_alone(""),
    switch("help-hidden help-list help-list-hidden", "Print every flag, as --help=all does", |_, _| {}),
    switch("version", "Print rbolt's version, and the release of LLVM that it stands in for", |_, _| {}),
];

#[derive(Default)]
pub struct Deferred {
    printed: Lists,
    has_one_thread: bool,
}

impl Deferred {
    pub fn finish(self, options: &mut Options, talk: &Talk, warnings: &mut Vec<String>) -> Result<()> {
        let mut printed = Selection::default();
        printed.add(&self.printed, Reading::Regex)?;
        options.print_only = printed.compile("-print-only", warnings)?;
        let has_report = talk.html.is_some() || talk.json.is_some();
        options.dyno_stats = talk.dyno_stats || has_report;
        options.describe_heat = has_report || talk.profile_stats || talk.cache_metrics;
        if self.has_one_thread {
            options.threads = Some(NonZeroUsize::MIN);
        }
        Ok(())
    }
}
