//! What is said of a recording, and of how a profile fitted.

use std::fmt::Display;
use std::io::{Write, stderr};
use std::path::Path;

use rbolt::{HotFunction, ProfileReport, RecordingReport, Report};

use super::{Talk, info, line, percent, warning};

pub fn recording(report: &RecordingReport, output: &Path) {
    let &RecordingReport {
        samples, samples_in_binary, branches, mispredicted, deepest_stack, mismatched, traces, ..
    } = report;
    // `-o /dev/stdout` must give the profile alone.
    let say = |message: &dyn Display| match output == Path::new("/dev/stdout") {
        true => drop(stderr().write_all(line("BOLT-INFO", message).as_bytes())),
        false => info(message),
    };
    let share = percent(samples_in_binary, samples);
    say(&format_args!("read {samples} samples, of which {samples_in_binary} ({share}) are in the binary"));
    if branches > 0 {
        say(&format_args!(
            "they hold {branches} branches, up to {deepest_stack} each; {mispredicted} were mispredicted"
        ));
    }
    report.notes.iter().for_each(|note| say(note));
    let misfits = format!("{mismatched} of {traces} traces ({}) do not fit the code", percent(mismatched, traces));
    if mismatched > traces / 10 {
        warning(format_args!("{misfits}; the recording may be of another build"));
    } else if mismatched > 0 {
        say(&misfits);
    }
}

pub(super) fn profile_lines(report: &Report, profile: &ProfileReport, talk: &Talk) {
    let (profiled, functions) = (profile.profiled, report.functions);
    let share = percent(profiled as u64, functions as u64);
    info(format_args!(
        "{profiled} out of {functions} functions in the binary ({share}) have non-empty execution profile"
    ));
    let unoptimized = report.pinned.iter().filter(|pinned| pinned.is_profiled).count();
    if unoptimized > 0 {
        info(format_args!("{unoptimized} functions with profile could not be optimized"));
    }
    if profile.unknown_names > 0 {
        info(format_args!("profile for {} objects was ignored", profile.unknown_names));
    }
    if profile.renamed > 0 {
        info(format_args!("{} functions in the profile were found under another name", profile.renamed));
    }
    if !profile.inferred_names.is_empty() {
        let (changed, share) = (profile.inferred_names.len(), percent(profile.inferred, profile.counts()));
        info(format_args!("inferred profile for {changed} functions that have changed, with {share} of the counts"));
    }
    if talk.stale_names {
        profile.inferred_names.iter().for_each(|name| info(format_args!("stale profile, inferred: {name}")));
        profile.stale_names.iter().for_each(|name| info(format_args!("stale profile, not used: {name}")));
    }
    if profile.stale_functions > 0 {
        let (stale, share) = (profile.stale_functions, percent(profile.stale_functions as u64, profiled as u64));
        warning(format_args!("{stale} ({share} of all profiled) functions have invalid (possibly stale) profile."));
        let (stale, total, share) = (profile.stale, profile.total, percent(profile.stale, profile.total));
        warning(format_args!(
            "{stale} out of {total} samples in the binary ({share}) belong to functions with invalid (possibly stale) profile."
        ));
    }
    if profiled == 0 {
        warning("the profile has no counts for this binary");
    } else if profile.lost() > profile.counts() / 2 {
        warning(format_args!(
            "{} of the profile's counts fit nothing in this binary; it is probably of another program or an older \
             build, so train again",
            percent(profile.lost(), profile.counts())
        ));
    }
    if profile.counts() > 0 {
        info(format_args!("the functions that moved hold {:.2}% of the profile's counts", profile.coverage()));
    }
}

pub(super) fn profile_stats(report: &Report) {
    let weights: Vec<_> = report.hot_functions.iter().map(HotFunction::weight).collect();
    let total = weights.iter().copied().fold(0, u64::saturating_add);
    for (function, weight) in report.hot_functions.iter().zip(weights).take(10) {
        let ran = function.blocks.iter().filter(|block| block.before.count > 0).count();
        let (share, blocks) = (percent(weight, total), function.blocks.len());
        info(format_args!(
            "{share} of execution, {} calls, {ran} of {blocks} blocks ran: {}",
            function.entries, function.name
        ));
    }
}
