//! The flags that name the profile, and say how it is matched to the input.

use std::path::PathBuf;

use rbolt::Options;

use super::Settings;
use super::definition::{Flag, path, switch, value, weighted_path};
use crate::cli::values::{Weighted, add_file, integer, percentage};

pub const NORMALIZE: &str = "Give each profile a share of the sum by its weight alone, however many counts it has";
pub const PROFILED_BINARY: &str =
    "Also read recordings of this earlier release or -enable-bat output, and carry their counts over";

pub static FLAGS: &[Flag<Settings>] = &[
    path(
        "data b",
        "FILE",
        "Use this profile: fdata, YAML, a counter file, a recording or a folder of them; several are added together",
        |s, file| add_file(&mut s.profile.files, file),
    ),
    weighted_path("weighted-data", "Use this profile too, with its counts multiplied by the weight", |s, profile| {
        s.profile.weighted.push(profile)
    }),
    switch("normalize", NORMALIZE, |s, on| s.options.merging.normalize = on),
    path("profiled-binary", "FILE", PROFILED_BINARY, |s, file| {
        add_file(&mut s.options.merging.profiled_binaries, file)
    }),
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
    weighted: Vec<Weighted>,
    pub recordings: Vec<PathBuf>,
}

impl Deferred {
    pub fn finish(self, options: &mut Options, warnings: &mut Vec<String>) {
        let recordings = self.recordings.into_iter();
        let recordings = recordings.map(|file| if file.as_os_str() == "-" { "/dev/stdin".into() } else { file });
        let (weights, weighted): (_, Vec<_>) = self.weighted.into_iter().unzip();
        options.merging.weights = weights;
        let mut files = weighted.into_iter().chain(self.files).chain(recordings);
        options.profile = files.next();
        options.more_profiles = files.collect();
        if options.fitting.write_yaml.is_some() && options.profile.is_none() {
            warnings.push("-w writes nothing, because there is no profile".into());
        }
    }
}
