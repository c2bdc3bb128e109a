//! The warnings that a rewrite did less than was meant, or lost something. Every tool that rewrites gives them.

use std::collections::BTreeMap;
use std::path::Path;

use rbolt::{Options, Report, UnmatchedPatterns};

use super::{Talk, info, warning};

/// A list may have thousands of patterns, and a few are enough to recognise the mistake.
const PATTERNS_SHOWN: usize = 5;

pub fn unmatched_patterns(report: &Report, options: &Options) {
    for UnmatchedPatterns { flag, patterns, .. } in &report.unmatched_patterns {
        let shown: Vec<_> = patterns.iter().take(PATTERNS_SHOWN).map(|pattern| format!("'{pattern}'")).collect();
        let more = match patterns.len() - shown.len() {
            0 => String::new(),
            count => format!(" or {count} more patterns"),
        };
        warning(format_args!(
            "{flag}: no function of {} matches {}{more}; a pattern must match a whole mangled name, and a local \
             function f is named f/1",
            options.input.display(),
            shown.join(", ")
        ));
    }
}

pub fn hot_only_without_profile(options: &Options) {
    if options.profile.is_none() && options.instrument.as_ref().is_some_and(|how| how.hot_only) {
        warning("-instrument-hot-only needs an earlier profile from -data, so every function has been instrumented");
    }
}

pub fn nothing_moved(report: &Report, options: &Options) {
    if report.moved == 0 {
        warning(format_args!("no function moved, because {}", why_nothing_moved(report, options)));
    }
}

pub fn why_nothing_moved(report: &Report, options: &Options) -> String {
    if let Some(why) = &report.why_go_stays {
        return why.clone();
    }
    if report.functions == 0 {
        return if report.has_symbols {
            "neither the file's symbols nor its unwind tables describe a function".into()
        } else {
            "the file has no symbols or unwind tables that say where its functions are; strip it after rbolt, not before"
                .into()
        };
    }
    let mut by_reason = BTreeMap::<_, usize>::new();
    for pinned in &report.pinned {
        *by_reason.entry(pinned.reason).or_default() += 1;
    }
    if let Some((reason, _)) = by_reason.into_iter().max_by_key(|&(_, count)| count) {
        return format!("no chosen function can move safely; the most common reason is: {reason}");
    }
    if report.profile.as_ref().is_some_and(|profile| profile.profiled == 0) && options.lite != Some(false) {
        return "the profile has no counts for any function of the file".into();
    }
    "-funcs, -skip-funcs, -lite or -hot-text-move-sections leaves out every function".into()
}

pub fn no_profile_at_exit() {
    warning(format_args!("Go's runtime exits without writing a profile; add -instrumentation-continuous"));
}

pub fn refused_debug_files(report: &Report) {
    report.refused_debug_files.iter().for_each(|line| warning(format_args!("a debug file is not used: {line}")));
}

/// What the output lacks that the input had. `file` says which one is meant, if the messages around do not.
pub fn losses(report: &Report, options: &Options, talk: &Talk, file: Option<&Path>) {
    let prefix = file.map_or(String::new(), |file| format!("{}: ", file.display()));
    let warning = |text: &str| warning(format_args!("{prefix}{text}"));
    if report.dropped_debug_info && talk.expects_no_debug_info {
        info(format_args!("{prefix}debug info has been removed from the output, as -update-debug-sections=0 asks"));
    } else if report.dropped_debug_info {
        warning("debug info has been removed from the output; -update-debug-sections keeps it");
    }
    refused_debug_files(report);
    match &report.debug_file {
        _ if !report.dropped_debug_link || talk.expects_no_debug_info => {}
        Some(file) if options.debug_info.is_none() => warning(&format!(
            "the output has no debug file, and {} describes the old code; -update-debug-sections writes one",
            file.display()
        )),
        // `pgo` says why a file in a folder gets none, and a device needs none.
        Some(_) => {}
        None => warning(
            "the link to a separate debug file has been removed, because that describes the old code; install the \
             file or name it with -debug-file, and the output gets one of its own",
        ),
    }
    if let Some(file) = &report.missing_shared_file {
        warning(&format!(
            "debug info refers to {}, which is missing or has changed, so some names and folders of source files may \
             be lost; -debug-file-directory can say where it is",
            file.display()
        ));
    }
    for part in &report.old_debug_info {
        warning(&format!("debug info still describes only the old code for {part}"));
    }
    if report.moved_program_headers {
        warning("the program headers had no room to grow in place, so the output must not be stripped");
    }
}
