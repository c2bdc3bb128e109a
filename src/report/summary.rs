//! Gathers the report from what the phases found.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::changed::changed_functions;
use super::{Pinned, ProfileReport, Report, UnmatchedPatterns};
use crate::base::{FuncId, UnitId};
use crate::format::debug_sections::is_debug_section;
use crate::ir::Pin;
use crate::ir::code::Temperature;
use crate::optimize::Moved;
use crate::optimize::measure::DynoStats;
use crate::optimize::{Pipeline, UnitReport};
use crate::options::{HugePages, Options};
use crate::place::Layout;
use crate::program::Program;
use crate::program::elf::Role;
use crate::program::go::GoCode;

pub fn summarize(
    pipeline: Pipeline<'_>,
    layout: &Layout<'_>,
    outcomes: BTreeMap<UnitId, Result<UnitReport, Pin>>,
) -> Report {
    let (program, regions) = (pipeline.program, &layout.regions);
    let units = &program.survey.units;
    let functions =
        || (0..units.len()).map(UnitId::new).filter(|&unit| !program.functions.get(units.leader(unit)).is_plt());
    let countings = || layout.map.moved().iter().filter_map(|moved| moved.counting.as_ref());
    let weight = |unit| pipeline.profile.map_or(0, |profile| profile.weight(program, unit));
    let sum = |units: Vec<_>| units.into_par_iter().map(weight).reduce(|| 0, u64::saturating_add);
    let profile = pipeline.profile.map(|profile| {
        let stale = || outcomes.values().flatten().map(|unit_report| unit_report.stale).filter(|&stale| stale > 0);
        let misfits =
            outcomes.iter().filter(|(_, outcome)| outcome.as_ref().is_ok_and(|unit_report| unit_report.stale > 0));
        ProfileReport {
            is_yaml: profile.is_yaml,
            stale_names: misfits.map(|(&unit, _)| program.name(unit)).collect(),
            inferred_names: profile.inferred.iter().map(|&unit| program.name(unit)).collect(),
            inferred: profile.inferred_total,
            renamed: profile.renamed,
            unknown: profile.unknown,
            profiled: functions().filter(|&unit| pipeline.is_profiled(unit)).count(),
            unknown_names: profile.unknown_names,
            stale_functions: stale().count(),
            total: sum(functions().filter(|&unit| pipeline.is_profiled(unit)).collect()),
            moved: sum(layout.map.moved().iter().flat_map(Moved::units).collect()),
            stale: stale().fold(0, u64::saturating_add),
        }
    });
    let [hot, warm, cold] = [Temperature::Hot, Temperature::Warm, Temperature::Cold]
        .map(|temperature| layout.in_old_text(temperature).map(|code| code.end - code.start).sum::<u64>());
    let huge_heap = layout.hugify.as_ref().and_then(|hugify| hugify.heap.as_ref());
    let mut report = Report {
        architecture: program.arch.facts().name,
        has_relocations: program.image.has_relocations,
        has_symbols: program.image.symtab.entries.len() > 1,
        has_debug_info: program.image.sections.iter().any(|section| is_debug_section(section.name)),
        input_bytes: program.image.bytes.len() as u64,
        code_bytes: functions().map(|unit| program.size(unit)).sum(),
        has_go_code: !matches!(program.image.go, GoCode::Absent),
        skips_exit_handlers: matches!(program.image.go, GoCode::Unsupported(_))
            && program.image.role() == Role::Executable,
        why_go_stays: match &program.image.go {
            GoCode::Unsupported(why) => Some(why.to_string()),
            GoCode::Absent | GoCode::Supported(_) => None,
        },
        functions: functions().count(),
        moved: layout.map.moved().iter().flat_map(Moved::units).count(),
        split: layout
            .map
            .moved()
            .iter()
            .filter(|moved| moved.lowered.code.fragments.len() + moved.lowered.left.len() > 1)
            .count(),
        hot_bytes: regions.hot.end - regions.hot.start + hot,
        warm_bytes: regions.warm.end - regions.warm.start + warm,
        reused_bytes: hot + warm + cold,
        page_size: regions.page_size,
        hot_bounds_stay_null: layout.bounds.as_ref().is_some_and(|bounds| bounds.stay_null),
        is_aligned_for_huge_pages: regions.is_aligned_for_huge_pages(),
        has_start_hook: layout.hugify.as_ref().is_some_and(|hugify| hugify.asks_for_code),
        lacks_start_hook: pipeline.options.placement.huge_pages == HugePages::AtStartUp && regions.hook.is_empty(),
        has_huge_heap: huge_heap.is_some_and(|it| it.malloc.is_some()),
        has_huge_data: huge_heap.is_some_and(|it| it.zero_filled.is_some()),
        cold_bytes: regions.cold.end - regions.cold.start + cold,
        profile,
        unmatched_patterns: unmatched_patterns(program, pipeline.options),
        counters: countings().map(|counting| u64::from(counting.counters)).sum(),
        indirect_sites: countings().map(|counting| counting.sites.len() as u64).sum(),
        dyno_stats: (pipeline.options.dyno_stats && pipeline.options.instrument.is_none())
            .then(<[DynoStats; 2]>::default),
        ..Report::default()
    };
    for (unit, outcome) in outcomes {
        match outcome {
            Err(Pin { at, why }) => {
                report.pinned.push(Pinned {
                    name: program.name(unit),
                    address: at.0,
                    reason: why,
                    is_profiled: pipeline.is_profiled(unit),
                    weight: weight(unit),
                    size: program.size(unit),
                });
            }
            Ok(unit_report) => {
                report.changes += unit_report.changes;
                report.cfgs.extend(unit_report.cfg);
                if let Some((mut function, moved)) = unit_report.function.zip(layout.map.moved_at(program.entry(unit)))
                {
                    function.place(moved);
                    report.hot_functions.push(*function);
                }
                if let (Some(sums), Some(stats)) = (&mut report.dyno_stats, unit_report.dyno_stats) {
                    for (sum, stats) in sums.iter_mut().zip(*stats) {
                        *sum += stats;
                    }
                }
            }
        }
    }
    if pipeline.options.list_changed {
        report.changed = changed_functions(layout, &report.pinned);
    }
    report.hot_functions.sort_by_cached_key(|function| std::cmp::Reverse(function.weight()));
    report
}

fn unmatched_patterns(program: Program<'_>, options: &Options) -> Vec<UnmatchedPatterns> {
    let lists = [
        ("-skip-funcs", &options.skip_functions),
        ("-funcs", &options.only_functions),
        ("-print-only", &options.print_only),
    ];
    let mut unmatched = Vec::new();
    for (flag, list) in lists {
        let Some(list) = list else { continue };
        let tally = list.tally();
        (0..program.functions.len()).into_par_iter().map(FuncId::new).for_each(|function| {
            tally.note_address(program.functions.get(function).start.0);
            // Every name is noted, because two patterns may match two aliases of one function.
            program.names.any(function, |name| {
                tally.note_name(name);
                false
            });
        });
        let patterns = tally.unmatched();
        if !patterns.is_empty() {
            unmatched.push(UnmatchedPatterns { flag, patterns });
        }
    }
    unmatched
}
