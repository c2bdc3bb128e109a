//! `rbolt inspect`, which says in one screen how well a file can be optimized.

use std::collections::BTreeMap;

use anyhow::Result;
use indicatif::HumanBytes;
use rbolt::{Pinned, ProfileReport, Report, demangle};

use super::finish::commit_with_reports;
use crate::cli::Invocation;
use crate::cli::messages::{self, percent, warnings};
use crate::cli::overwrites::FileUses;

const REASONS_SHOWN: usize = 4;

pub fn run(mut invocation: Invocation) -> Result<()> {
    invocation.options.lite = Some(false);
    FileUses::of(&invocation).check()?;
    messages::start(&invocation)?;
    let input = &invocation.options.input;
    let (report, files) = messages::with_progress(input, || rbolt::inspect_uncommitted(&invocation.options))?;
    let mut lines = vec![format!("{}: {}, {}", input.display(), report.architecture, HumanBytes(report.input_bytes))];
    lines.extend(report.debug_file.iter().map(|file| format!("Its debug file is {}.", file.display())));
    let pinned: u64 = report.pinned.iter().map(|it| it.size).sum();
    lines.push(match report.moved {
        0 => {
            format!("rbolt cannot optimize it, because {}.", warnings::why_nothing_moved(&report, &invocation.options))
        }
        moved => format!(
            "rbolt can move {moved} of its {} functions, with {} of its {} of code.",
            report.functions,
            percent(report.code_bytes.saturating_sub(pinned), report.code_bytes),
            HumanBytes(report.code_bytes)
        ),
    });
    let why_go_stays = report.why_go_stays.iter().filter(|_| report.moved > 0);
    lines.extend(why_go_stays.map(|why| format!("Its Go code must stay, because {why}.")));
    let profile = report.profile.iter().flat_map(|profile| profile_lines(&report, profile)).collect();
    for (title, items) in [("Profile", profile), ("Pinned", pinned_lines(&report)), ("Advice", advice(&report))] {
        if !items.is_empty() {
            lines.extend([String::new(), title.into()]);
            lines.extend(items.iter().map(|item| format!("  {item}")));
        }
    }
    commit_with_reports(files, &report, &invocation.talk, input, || {
        messages::print_lines(&lines);
        warnings::refused_debug_files(&report);
        warnings::unmatched_patterns(&report, &invocation.options);
    })
}

fn profile_lines(report: &Report, profile: &ProfileReport) -> Vec<String> {
    let ProfileReport { profiled, stale_functions, unknown_names, .. } = profile;
    let mut lines = vec![
        format!("{profiled} functions ran ({}).", percent(*profiled as u64, report.functions as u64)),
        format!("Coverage: {:.2}% of the counts fit functions that can move.", profile.coverage()),
        format!(
            "Stale: {:.1}% of the counts. {stale_functions} functions do not fit, and {unknown_names} no longer exist.",
            profile.staleness()
        ),
    ];
    let inferred = profile.inferred_names.len();
    lines.extend((inferred > 0).then(|| format!("{inferred} functions have changed, and their counts were inferred.")));
    lines
}

fn pinned_lines(report: &Report) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, Vec<&Pinned>>::new();
    report.pinned.iter().for_each(|pinned| by_reason.entry(pinned.reason).or_default().push(pinned));
    let sums =
        |all: &[&Pinned]| all.iter().fold((0_u64, 0), |sum, it| (sum.0.saturating_add(it.weight), sum.1 + it.size));
    let mut groups: Vec<_> = by_reason.into_iter().collect();
    groups.sort_by_key(|(_, all)| std::cmp::Reverse(sums(all)));
    let mut lines = Vec::new();
    for (reason, all) in groups.iter().take(REASONS_SHOWN) {
        let (weight, size) = sums(all);
        let counts = report.profile.as_ref().map(|it| format!(", {} of the counts", percent(weight, it.counts())));
        let heaviest =
            all.iter().max_by_key(|it| (it.weight, it.size)).map(|it| demangle(&it.name)).unwrap_or_default();
        lines.push(format!("{} ({}{}): {reason}", all.len(), HumanBytes(size), counts.unwrap_or_default()));
        lines.push(format!("  As in {heaviest:.70}. {}", reason.advice()));
    }
    let more = groups.len().saturating_sub(REASONS_SHOWN);
    lines.extend((more > 0).then(|| format!("There are {more} more reasons; -json lists every function.")));
    lines
}

fn advice(report: &Report) -> Vec<String> {
    let is_stale = report.profile.as_ref().is_some_and(|profile| profile.staleness() >= 5.0);
    let is_yaml = report.profile.as_ref().is_some_and(|profile| profile.is_yaml);
    let tips = [
        (
            !report.has_relocations && !report.has_go_code,
            "Link with -Wl,--emit-relocs, so that more function pointers lead straight to new code.",
        ),
        (!report.has_symbols, "Strip after rbolt, or supply the debug file: with names, a profile outlives the build."),
        (
            report.has_debug_info || report.debug_file.is_some(),
            "Its debug information is kept by pgo, by -O and by -update-debug-sections.",
        ),
        (
            is_stale && is_yaml,
            "Train again: the counts of changed functions are only estimates, and those of new ones are missing.",
        ),
        (
            is_stale && !is_yaml,
            "Train again, or store the profile as YAML with -w, which -O carries over to new builds.",
        ),
        (report.profile.is_none() && report.moved > 0, "Next: rbolt pgo BINARY -o OUTPUT -- {} TYPICAL-WORK"),
    ];
    tips.into_iter().filter(|&(applies, _)| applies).map(|(_, tip)| tip.into()).collect()
}
