//! What is said of a rewrite.

use indicatif::HumanBytes;
use rbolt::{Changes, DynoStats, Folding, Inlining, PltCalls, Report};

use super::profile::{profile_lines, profile_stats};
use super::{Talk, info, print, recording, verdict, warning, warnings};

pub fn report(report: &Report, options: &rbolt::Options, talk: &Talk) {
    let relocations = if report.has_relocations { "with" } else { "without" };
    info(format_args!("target architecture: {}, {relocations} static relocations", report.architecture));
    if let Some(file) = &report.debug_file {
        info(format_args!("using the separate debug file {}", file.display()));
    }
    report.cfgs.iter().for_each(|cfg| print(&format!("{cfg}\n")));
    report.recording.iter().for_each(|it| recording(it, &options.output));
    if let Some(profile) = &report.profile {
        profile_lines(report, profile, talk);
    }
    if let Some(why) = &report.why_go_stays {
        info(format_args!("Go code stays where it is, because {why}"));
    }
    if talk.verbosity > 0 {
        for pinned in &report.pinned {
            info(format_args!("pinned {} at {:#x}: {}", pinned.name, pinned.address, pinned.reason));
        }
    }
    let advice = if report.pinned.is_empty() || talk.verbosity > 0 { "" } else { " (-v=1 says why)" };
    info(format_args!(
        "moved {} of {} functions; {} had to stay{advice}",
        report.moved,
        report.functions,
        report.pinned.len()
    ));
    if let Some(how) = &options.instrument {
        info(format_args!(
            "added {} counters, and recording of {} indirect calls and jumps",
            report.counters, report.indirect_sites
        ));
        if report.skips_exit_handlers && report.moved == 0 {
            info("no profile will be written");
        } else if report.skips_exit_handlers && !how.continuous {
            warnings::no_profile_at_exit();
        } else {
            let suffix = if how.append_pid && !how.continuous { ".PID.fdata" } else { "" };
            info(format_args!("the profile will be written to {}{suffix}", how.file.display()));
        }
    } else {
        let warm = if report.warm_bytes > 0 { format!(", {} warm", report.warm_bytes) } else { String::new() };
        info(format_args!(
            "new code has {} hot{warm} and {} cold bytes; {} functions were split",
            report.hot_bytes, report.cold_bytes, report.split
        ));
    }
    change_lines(report, &options.changes);
    placement_lines(report, options);
    if let Some([before, after]) = report.dyno_stats.as_ref().filter(|_| talk.dyno_stats) {
        dyno_stats(before, after);
    }
    if talk.profile_stats {
        profile_stats(report);
    }
    if talk.cache_metrics {
        cache_metrics(report);
    }
    report.verdict.iter().for_each(verdict);
    warnings::unmatched_patterns(report, options);
    warnings::hot_only_without_profile(options);
    warnings::nothing_moved(report, options);
    warnings::losses(report, options, talk, None);
}

/// The line that says that the output has been written, which must wait for the commit.
pub fn summary(report: &Report, options: &rbolt::Options) {
    let (output, size, before) =
        (options.output.display(), HumanBytes(report.output_bytes), HumanBytes(report.input_bytes));
    let next = if options.instrument.is_some() && report.moved > 0 {
        "; run it on typical work, and give the profile to -data with -O"
    } else {
        ""
    };
    let verified = match report.verdict {
        Some(_) if report.is_verified() => ", verified",
        Some(_) => ", structure verified",
        None => "",
    };
    if let Some(file) = &report.new_debug_file {
        info(format_args!("the debug file of {output} is {}", file.display()));
    }
    info(format_args!("wrote {output} ({size}, from {before}{verified}){next}"));
}

/// One line for each kind of change that was asked for.
fn change_lines(report: &Report, asked: &Changes) {
    let made = &report.changes;
    let lines = [
        (asked.folding != Folding::None, made.folded, "functions share the code of an identical one"),
        (asked.inlining != Inlining::None || asked.inline_hot, made.inlined, "calls were inlined"),
        (asked.bind_own_calls, made.bound, "calls were bound to the file's own functions"),
        (asked.duplicate_tails, made.duplicated, "jumps were replaced by a copy of their target"),
        (asked.shorten_instructions, made.shortened, "instructions got a shorter encoding"),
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
    } else if report.has_start_hook {
        info("added a start-up hook that calls madvise with MADV_HUGEPAGE and MADV_COLLAPSE, for -hugify");
    } else if report.is_aligned_for_huge_pages && options.instrument.is_none() {
        info("hot code is aligned for huge pages; with -hugify, the output would also ask the kernel for them");
    }
    if options.placement.huge_heap && options.instrument.is_none() {
        huge_heap(report);
    }
}

fn huge_heap(report: &Report) {
    if report.has_huge_heap {
        info("added a start-up hook that makes the malloc of glibc 2.35 to 2.43 ask for huge pages, for -huge-heap");
    } else {
        warning(
            "-huge-heap leaves the heap as it is, because this is not an executable that uses the malloc of \
             glibc 2.35 to 2.43 and leaves brk and sbrk to it",
        );
    }
    if report.has_huge_data {
        info("added a start-up hook that calls madvise with MADV_HUGEPAGE on zero-filled data, for -huge-heap");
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

fn cache_metrics(report: &Report) {
    let [before, after] = report.heat_maps();
    for (size, unit) in [(64, "cache lines"), (4 << 10, "4 KiB pages"), (2 << 20, "2 MiB pages")] {
        for (share, part) in [(1.0, "all"), (0.99, "99%")] {
            let (before, after) = (before.working_set(size, share), after.working_set(size, share));
            info(format_args!("{part} of execution lay in {before} {unit}, and now lies in {after}"));
        }
    }
}
