//! What the command prints. Scripts parse several of these lines, so they keep llvm-bolt's prefixes and wording.

use std::fmt::Display;
use std::io::{Write, stderr, stdout};
use std::path::Path;

use rbolt::{Changes, DynoStats, Folding, Inlining, PltCalls, ProfileReport, RecordingReport, Report, Verdict};

use super::Invocation;

/// A closed pipe is no reason to fail: the output file is what matters.
pub fn print(text: &str) {
    let _ = stdout().write_all(text.as_bytes());
}

/// Keeps a symbol's or a file's name from breaking the line, or from steering the terminal.
fn line(prefix: &str, message: impl Display) -> String {
    let text = message.to_string();
    let escaped = text.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.to_string() });
    format!("{prefix}: {}\n", escaped.collect::<String>())
}

fn info(message: impl Display) {
    print(&line("BOLT-INFO", message));
}

pub fn warning(message: impl Display) {
    let _ = stderr().write_all(line("BOLT-WARNING", message).as_bytes());
}

pub fn error(error: &anyhow::Error) {
    let _ = stderr().write_all(line("BOLT-ERROR", format_args!("{error:#}")).as_bytes());
}

/// Standard output may hold the profile.
pub fn merged(files: usize) {
    let _ = writeln!(stderr(), "Profile from {files} files merged.");
}

pub fn installed(bin: &Path) {
    info(format_args!("llvm-bolt, perf2bolt and merge-fdata are in {}; put that first on PATH", bin.display()));
}

pub fn verdict(verdict: &Verdict) {
    let Verdict { instructions, tables, .. } = verdict;
    if verdict.is_instrumented {
        info("verified the ELF structure");
    } else {
        info(format_args!(
            "verified {instructions} moved instructions and {tables} jump tables, and every changed byte"
        ));
    }
    if verdict.described > 0 {
        info(format_args!("verified the source lines of {} moved instructions", verdict.described));
    }
    verdict.limits().iter().for_each(|limit| info(format_args!("not proved: {limit}")));
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

pub fn report(report: &Report, invocation: &Invocation) {
    let relocations = if report.has_relocations { "with" } else { "without" };
    info(format_args!("target architecture: {}, {relocations} static relocations", report.architecture));
    report.cfgs.iter().for_each(|cfg| print(&format!("{cfg}\n")));
    report.recording.iter().for_each(|it| recording(it, &invocation.options.output));
    if let Some(profile) = &report.profile {
        profile_lines(report, profile);
    }
    if report.has_go_code {
        info("Go code stays where it is, because Go's runtime finds frames by address");
    }
    if invocation.verbosity > 0 {
        for pinned in &report.pinned {
            info(format_args!("pinned {} at {:#x}: {}", pinned.name, pinned.address, pinned.reason));
        }
    }
    let advice = if report.pinned.is_empty() || invocation.verbosity > 0 { "" } else { " (-v=1 says why)" };
    info(format_args!(
        "moved {} of {} functions; {} had to stay{advice}",
        report.moved,
        report.functions,
        report.pinned.len()
    ));
    if let Some(how) = &invocation.options.instrument {
        info(format_args!(
            "added {} counters, and recording of {} indirect calls and jumps",
            report.counters, report.indirect_sites
        ));
        info(format_args!(
            "the profile will be written to {}{}",
            how.file.display(),
            if how.append_pid && !how.continuous { ".PID.fdata" } else { "" }
        ));
    } else {
        let warm = if report.warm_bytes > 0 { format!(", {} warm", report.warm_bytes) } else { String::new() };
        info(format_args!(
            "new code has {} hot{warm} and {} cold bytes; {} functions were split",
            report.hot_bytes, report.cold_bytes, report.split
        ));
    }
    change_lines(report, &invocation.options.changes);
    placement_lines(report, &invocation.options);
    if let Some([before, after]) = &report.dyno_stats {
        dyno_stats(before, after);
    }
    report.verdict.iter().for_each(verdict);
    if report.dropped_debug_info {
        warning("debug info has been removed from the output; -update-debug-sections keeps it");
    }
    if report.dropped_debug_link {
        warning(
            "the link to a separate debug file has been removed, because that describes the old code; rewrite the file before it is stripped, with -update-debug-sections",
        );
    }
    for part in &report.old_debug_info {
        warning(format_args!("debug info still describes only the old code for {part}"));
    }
    if report.moved_program_headers {
        warning(
            "the program headers had no room to grow in place, so the output must not be stripped \
             (a static executable has room if it is linked with -Wl,-Ttext-segment=0x20000)",
        );
    }
}

/// One line for each kind of change that was asked for.
fn change_lines(report: &Report, asked: &Changes) {
    let made = &report.changes;
    let lines = [
        (asked.folding != Folding::None, made.folded, "functions share the code of an identical one"),
        (asked.inlining != Inlining::None, made.inlined, "calls of leaf functions were inlined"),
        (asked.plt_calls != PltCalls::None, made.plt_calls, "calls no longer go through the PLT"),
        (
            asked.promote_calls || asked.promote_switches,
            made.promoted,
            "indirect calls and jumps test for their usual target",
        ),
        (
            asked.shorten_double_jumps || asked.drop_useless_branches,
            made.branches,
            "branches and jumps were simplified",
        ),
    ];
    lines.iter().filter(|line| line.0).for_each(|(_, count, what)| info(format_args!("{count} {what}")));
}

fn placement_lines(report: &Report, options: &rbolt::Options) {
    let (reused, total) = (report.reused_bytes, report.hot_bytes + report.warm_bytes + report.cold_bytes);
    if reused > 0 {
        info(format_args!("using original .text for new code with {:#x} alignment", report.page_size));
        info(format_args!("{reused} of {total} bytes of new code lie over old code"));
    } else if options.placement.use_old_text {
        let why = match (&options.instrument, report.has_relocations) {
            (Some(_), _) => "an instrumented file keeps all of its old code",
            (None, false) => "without static relocations, any of it may still be reached",
            (None, true) => "too little of it is proved to be out of reach",
        };
        warning(format_args!("--use-old-text failed. The original .text too small to fit the new code: {why}"));
    }
    if report.unknown_ordered > 0 {
        warning(format_args!("{} names in the -function-order file match no function", report.unknown_ordered));
    }
    if report.hot_bounds_stay_null {
        warning(
            "__hot_start and __hot_end stay null in the program, because a reference to them cannot be changed; \
             compile it with -fPIE, and link it dynamically with --emit-relocs",
        );
    }
    if report.lacks_start_hook {
        warning("-hugify only aligned the hot code, because the library has no initializer to hook");
    }
}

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

fn profile_lines(report: &Report, profile: &ProfileReport) {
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
    } else if profile.total > 0 {
        let share = 100.0 * profile.moved as f64 / profile.total as f64;
        info(format_args!("the functions that moved hold {share:.2}% of the profile's counts"));
    }
}

fn dyno_stats(before: &DynoStats, after: &DynoStats) {
    let note = if before == after { " (no change)" } else { "" };
    info(format_args!("program-wide dynostats after all optimizations before SCTC and FOP{note}:"));
    let mut text = String::from("\n");
    text.extend(before.rows().map(|(label, count)| format!("{count:20} : {label}\n")));
    if before != after {
        text.push('\n');
        text.extend(before.rows().zip(after.rows()).map(|((label, old), (_, new))| {
            let change = if old == new {
                "=".to_owned()
            } else {
                format!("{:+.1}%", 100.0 * (new as f64 - old as f64) / old.max(1) as f64)
            };
            format!("{new:20} : {label} ({change})\n")
        }));
    }
    print(&text);
}
