//! The phases, in order. Each returns a value that later ones only borrow.

mod weigh;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rayon::prelude::*;
pub use weigh::{Weighed, Weights, weigh};

use crate::base::{OutputFiles, UnitId, phase};
use crate::emit::{dwarf, elf};
use crate::ir::Pin;
use crate::optimize::Moved;
use crate::optimize::passes::{self, Folds, Leaves};
use crate::optimize::pipeline::{Cuts, Findings, Transformer, discount_inlined};
use crate::options::{Folding, Options, SplitStrategy};
use crate::place::{self, Layout};
use crate::profile::Profile;
use crate::program::{Binary, Purpose, load};
use crate::report::{self, Report};
use crate::runtime::Runtime;
use crate::verify;

/// Instruments or optimizes one file. The output and the other files that `options` ask for appear together, or not at
/// all.
///
/// A function that cannot be proved safe to move is no error: it stays where it is, and the report says why.
pub fn rewrite(options: &Options) -> Result<Report> {
    let (report, files) = rewrite_uncommitted(options)?;
    files.commit()?;
    Ok(report)
}

/// Like [`rewrite`], but no file appears until the caller commits them, perhaps with others of its own.
pub fn rewrite_uncommitted(options: &Options) -> Result<(Report, OutputFiles)> {
    options.install(|| run(options, Goal::Output))
}

/// Says what [`rewrite`] would do. It writes nothing but the YAML profile, if `options` ask for that.
pub fn inspect(options: &Options) -> Result<Report> {
    let (report, files) = inspect_uncommitted(options)?;
    files.commit()?;
    Ok(report)
}

/// Like [`inspect`], but no file appears until the caller commits them.
pub fn inspect_uncommitted(options: &Options) -> Result<(Report, OutputFiles)> {
    options.install(|| run(options, Goal::Report))
}

#[derive(PartialEq, Eq)]
enum Goal {
    Report,
    Output,
}

fn run(options: &Options, goal: Goal) -> Result<(Report, OutputFiles)> {
    load(options, Purpose::Rewriting, |binary| run_on(binary, options, goal))
}

fn run_on(binary: Binary<'_>, options: &Options, goal: Goal) -> Result<(Report, OutputFiles)> {
    let Binary { input, image, functions, names, .. } = binary;
    let mut files = OutputFiles::default();
    let (mut profile, recording) = phase("profile", || Profile::read(binary, options))?;
    let listed = passes::OrderFile::read(names, options)?;
    let wanted = |profile: Option<&Profile>| {
        let mut wanted = passes::profiled_or_all(image, functions, profile, options);
        listed.functions.iter().for_each(|&id| wanted[id.index()] = !functions.get(id).is_plt());
        wanted
    };
    let candidates = wanted(profile.as_ref().filter(|profile| !profile.may_spread(options)));
    let survey = binary.survey(&candidates);
    input.release();

    let program = binary.program(&survey);
    profile.iter_mut().try_for_each(|profile| phase("fit profile", || profile.fit(program, options, &mut files)))?;
    let mut selected = passes::select(program, &wanted(profile.as_ref()), options);
    let folding = if options.instrument.is_some() { Folding::None } else { options.changes.folding };
    let folds = phase("fold", || Folds::find(program, &selected, folding));
    let leaves = Leaves::new(program, profile.as_ref(), &selected, options);
    selected.retain(|&unit| !folds.is_duplicate(unit));
    let cold_port_size = program.port_size().filter(|_| passes::may_leave_cold(program, &selected, options));
    let transformer =
        Transformer { program, profile: profile.as_ref(), folds: &folds, leaves: &leaves, cold_port_size, options };
    let runtime = options.instrument.as_ref().map(|_| Runtime::load(image.arch)).transpose()?;
    let (layout, outcomes) = transform_and_place(transformer, &selected, &listed, runtime.as_ref());
    input.release();
    let mut report = Report {
        recording,
        unknown_ordered: listed.unknown_names,
        ..report::summarize(transformer, &layout, outcomes)
    };
    report.check(options)?;
    if goal == Goal::Report {
        return Ok((report, files));
    }
    passes::write_order(program, layout.hot_units(), options, &mut files)?;
    let how = options.debug_info.as_ref().filter(|_| report.has_debug_info);
    let debug_info = how.map(|how| phase("debug info", || dwarf::update(program, &layout, options, how)));
    let check = |output: &[u8]| verify::check(image.bytes, output).context("it fails verification");
    let check = options.verify.then_some(check);
    let written =
        phase("write", || elf::write(program, &layout, &folds, debug_info, runtime.as_ref(), options, check))?;
    (report.output_bytes, report.verdict) = (written.size, written.checked);
    (report.dropped_debug_info, report.dropped_debug_link) = (written.dropped.sections, written.dropped.link);
    (report.old_debug_info, report.moved_program_headers) = (written.old_debug_info, written.moved_program_headers);
    files.append(written.files);
    Ok((report, files))
}

/// A unit that cannot reach something from its new place is tried again in one piece, and then pinned.
fn transform_and_place<'a>(
    transformer: Transformer<'a>,
    selected: &[UnitId],
    listed: &passes::OrderFile,
    runtime: Option<&'a Runtime>,
) -> (Layout<'a>, BTreeMap<UnitId, Result<Findings, Pin>>) {
    let Transformer { program, options, .. } = transformer;
    let data = runtime.map_or(0, |_| elf::data_size(program.image));
    let (mut moved, mut outcomes) = (Vec::new(), BTreeMap::new());
    let (mut pending, mut cuts, mut order) = (selected.to_vec(), Cuts::Cold, None);
    loop {
        let results: Vec<_> =
            phase("lift and transform", || pending.par_iter().map(|&unit| transformer.transform(unit, cuts)).collect());
        for (unit, result) in pending.drain(..).zip(results) {
            outcomes.insert(
                unit,
                result.map(|(unit, findings)| {
                    moved.push(unit);
                    findings
                }),
            );
        }
        moved.sort_by_key(|moved| moved.unit);
        let hot = order.get_or_insert_with(|| {
            discount_inlined(&mut moved, outcomes.values().flatten());
            let listed: Vec<_> =
                listed.functions.iter().map(|&id| transformer.folds.kept(program.survey.units.of(id))).collect();
            let hot = phase("order functions", || {
                passes::reorder_functions(&moved, options.function_order, &listed, options.seed)
            });
            split_warm(transformer, &hot, &mut moved, &mut outcomes);
            hot
        });
        let stuck = match phase("lay out", || place::place(program, moved, hot, runtime, data, options)) {
            Ok(layout) => return (layout, outcomes),
            Err(stuck) => stuck,
        };
        (moved, cuts) = (stuck.moved, Cuts::None);
        moved.retain(|moved| {
            let Ok(index) = stuck.pins.binary_search_by_key(&moved.unit, |&(unit, _)| unit) else { return true };
            outcomes.insert(moved.unit, Err(stuck.pins[index].1));
            pending.extend((moved.lowered.code.fragments.len() > 1).then_some(moved.unit));
            false
        });
    }
}

/// Transforms again the units that gain by a warm fragment, which only their order can tell.
fn split_warm(
    transformer: Transformer<'_>,
    hot: &[UnitId],
    moved: &mut [Moved],
    outcomes: &mut BTreeMap<UnitId, Result<Findings, Pin>>,
) {
    let Some(how) = transformer.options.split.filter(|how| how.strategy == SplitStrategy::CallDistance) else { return };
    let results: Vec<_> = phase("split warm code", || {
        let cuts = passes::choose_warm_cuts(moved, hot, how).into_par_iter();
        cuts.filter_map(|(unit, position)| transformer.transform(unit, Cuts::Warm(position)).ok()).collect()
    });
    for (unit, findings) in results {
        if let Ok(index) = moved.binary_search_by_key(&unit.unit, |moved| moved.unit) {
            outcomes.insert(unit.unit, Ok(findings));
            moved[index] = unit;
        }
    }
}
