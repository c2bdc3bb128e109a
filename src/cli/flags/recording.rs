//! The flags for recordings of a sampling profiler.

use rbolt::ProfileFormat;

use super::Settings;
use super::definition::{Flag, path, switch, value};
use crate::cli::values::{Choices, add_file, choose, integer, words};

pub const FORMATS: Choices<ProfileFormat> = &[("fdata", ProfileFormat::Fdata), ("yaml", ProfileFormat::Yaml)];

pub static FLAGS: &[Flag<Settings>] = &[
    path(
        "perfdata p",
        "FILE",
        "Use this perf.data, pprof or pre-aggregated text as the profile; - is standard input",
        |s, file| add_file(&mut s.profile.recordings, file),
    ),
    switch(
        "aggregate-only",
        "Convert the recording to a profile in the file of -o, as perf2bolt does, and write no program",
        |s, on| s.converts = on,
    ),
    value(
        "profile-format",
        "FORMAT",
        "Convert the recording to this format: fdata (default) or yaml",
        |s: &mut Settings, word| choose(word, FORMATS).map(|format| s.options.profile_format = format),
    )
    .completed_by(|| words(FORMATS)),
    switch("pa", "Read the recording as pre-aggregated text, whatever it starts with", |s, on| {
        s.options.recording.pre_aggregated = on
    }),
    switch(
        "basic-events ba nl",
        "Use only the recording's sampled addresses, and ignore its branch stacks",
        |s, on| s.options.recording.plain_samples = on,
    ),
    value("pid", "PID", "Use only the samples of the process with this id", |s, text| {
        integer(text).map(|pid| s.options.recording.pid = (pid != 0).then_some(pid))
    }),
    switch("ignore-build-id", "Accept a recording of another build that has the input's file name", |s, on| {
        s.options.recording.ignore_build_id = on
    }),
    value("max-samples", "N", "Read at most this many samples of the recording", |s, text| {
        integer(text).map(|count| s.options.recording.max_samples = Some(count))
    }),
    switch(
        "impute-trace-fall-through",
        "Estimate how far the code ran after the newest branch of each branch stack",
        |s, on| s.options.recording.impute_fall_through = on,
    ),
    switch(
        "enable-bat",
        "Add a note that lets perf2bolt turn a recording of the output into a profile of the input",
        |s, on| s.options.address_translation = on,
    ),
];
