//! The flags that name the profile, and say how it is matched to the input.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use rbolt::Options;

use super::Settings;
use super::definition::{Flag, path, switch, value};
use crate::cli::values::{add_file, integer, percentage};

pub static FLAGS: &[Flag<Settings>] = &[
    path(
        "data b",
        "FILE",
        "Use this profile, which is fdata, YAML or a counter file; several are added together",
        |s, file| add_file(&mut s.profile.files, file),
    ),
    path("w", "FILE", "Also write the profile to this file as YAML, which later builds can use", |s, file| {
        s.options.fitting.write_yaml = file
    }),
    switch(
        "profile-use-dfs",
        "Number the blocks of a written YAML profile depth first, and not by address",
        |s, on| s.options.fitting.number_depth_first = on,
    ),
    switch("profile-ignore-hash", "Apply a YAML profile by offsets even to functions that have changed", |s, on| {
        s.options.fitting.ignore_hash = on
    }),
    switch(
        "infer-stale-profile match-profile-with-function-hash match-with-call-graph",
        "Carry a YAML profile over to functions that have changed or been renamed",
        |s, on| s.options.fitting.infer_stale = on,
    ),
    value(
        "stale-threshold",
        "PERCENT",
        "Fail if more than this share of the profiled functions have counts that do not fit their code [default: 100]",
        |s, text| integer(text).map(|limit| s.options.fitting.stale_limit = Some(limit)),
    ),
    value(
        "min-coverage",
        "PERCENT",
        "Fail if less than this share of the profile's counts fits functions that move",
        |s: &mut Settings, text| percentage(text).map(|limit| s.options.fitting.least_coverage = Some(limit)),
    )
    .unrecorded(),
    value(
        "max-stale",
        "PERCENT",
        "Fail if more than this share of the profile's counts is for code that has changed or gone",
        |s: &mut Settings, text| percentage(text).map(|limit| s.options.fitting.most_stale = Some(limit)),
    )
    .unrecorded(),
];

#[derive(Default)]
pub struct Deferred {
    files: Vec<PathBuf>,
    pub recordings: Vec<PathBuf>,
}

impl Deferred {
    pub fn finish(self, options: &mut Options, warnings: &mut Vec<String>) -> Result<()> {
        ensure!(
            self.files.is_empty() || self.recordings.is_empty(),
            "-p and -data cannot be used together; convert the recording with perf2bolt, and give both to -data"
        );
        let recordings = self.recordings.into_iter();
        let recordings = recordings.map(|file| if file.as_os_str() == "-" { "/dev/stdin".into() } else { file });
        let mut files = self.files.into_iter().chain(recordings);
        options.profile = files.next();
        options.more_profiles = files.collect();
        if options.fitting.write_yaml.is_some() && options.profile.is_none() {
            warnings.push("-w writes nothing, because there is no profile".into());
        }
        Ok(())
    }
}
