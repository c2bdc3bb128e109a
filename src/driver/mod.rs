//! The phases, in order. Each returns a value that later ones only borrow.

mod debug_info;
mod symbolize;
mod weigh;

use anyhow::{Context, Result};
pub use symbolize::{AddressKind, SourceFrame, Symbolized, Symbolizer, SymbolizerFiles, symbolize};
pub use weigh::{Weighed, Weights, weigh};

use crate::base::{OutputFiles, phase};
use crate::emit::elf;
use crate::format::debug_file::DwarfFiles;
use crate::optimize::instrument::{Callees, Sharding};
use crate::optimize::passes::{self, Bodies, ColdInPlace, Folds};
use crate::optimize::{Optimized, Pipeline};
use crate::options::{DebugFilePlace, Folding, Options};
use crate::place::{self, Layout};
use crate::profile::Profile;
use crate::program::{Binary, Purpose, load};
use crate::report::{self, Report};
use crate::runtime::Runtime;
use crate::verify::{self, WrongDebugInfo};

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
    let bodies = Bodies::new(program, profile.as_ref(), &folds, &selected, options);
    selected.retain(|&unit| !folds.is_duplicate(unit));
    let cold_in_place = ColdInPlace::choose(program, &selected, options);
    let sharding = options.instrument.as_ref().and_then(|_| Sharding::new(program, &selected));
    let sharding = sharding.as_ref();
    let pipeline = Pipeline {
        program,
        profile: profile.as_ref(),
        folds: &folds,
        bodies: &bodies,
        cold_in_place,
        sharding,
        options,
    };
    let runtime = options.instrument.as_ref().map(|_| Runtime::load(image.arch)).transpose()?;
    let mut optimized = Optimized::new(pipeline, &selected, &listed);
    let layout = place(pipeline, &mut optimized, runtime.as_ref());
    let Optimized { mut hot, outcomes, .. } = optimized;
    hot.retain(|unit| outcomes.get(unit).is_some_and(Result::is_ok));
    input.release();
    let mut report =
        Report { recording, unknown_ordered: listed.unknown_names, ..report::summarize(pipeline, &layout, outcomes) };
    report.debug_file = binary.debug_file.map(|file| file.path.clone());
    report.refused_debug_files = binary.refused_debug_files.into();
    report.check(options)?;
    if goal == Goal::Report {
        return Ok((report, files));
    }
    passes::write_order(program, hot.iter().copied(), options, &mut files)?;
    let written = match write(binary, &layout, &folds, options, &mut report) {
        // Damage to a file that the user never named must not cost the output.
        Err(error) if error.is::<WrongDebugInfo>() && options.debug_file.file.is_none() => {
            let Some(found) = binary.debug_file else { return Err(error) };
            let mut options = options.clone();
            options.debug_info.iter_mut().for_each(|how| how.debug_file = DebugFilePlace::Nowhere);
            let written = write(binary, &layout, &folds, &options, &mut report)?;
            let (path, cause) = (found.path.display(), error.root_cause());
            report.old_debug_info.push(format!("{path}, whose update fails verification and is not written: {cause}"));
            written
        }
        written => written?,
    };
    files.append(written);
    Ok((report, files))
}

/// Updates debug information, writes the output and verifies it.
fn write(
    binary: Binary<'_>,
    layout: &Layout<'_>,
    folds: &Folds,
    options: &Options,
    report: &mut Report,
) -> Result<OutputFiles> {
    let sources = debug_info::Sources::open(binary, options);
    let debug_info = sources.update(layout, options, report);
    let check = |output: &[u8], debug_file: Option<&[u8]>| {
        let dwarf = [sources.files(), DwarfFiles { main: debug_file.unwrap_or(output), ..sources.files() }];
        verify::check(binary.image.bytes, output, dwarf).context("it fails verification")
    };
    let check = options.verify.then_some(check);
    let written = phase("write", || elf::write(binary.input, layout, folds, debug_info, options, check))?;
    (report.output_bytes, report.verdict) = (written.size, written.checked);
    (report.dropped_debug_info, report.dropped_debug_link) = (written.dropped.sections, written.dropped.link);
    (report.old_debug_info, report.moved_program_headers) = (written.old_debug_info, written.moved_program_headers);
    Ok(written.files)
}

/// Gives all new code its addresses. If some units cannot reach what they refer to, they are dealt with, and it starts again.
fn place<'a>(pipeline: Pipeline<'a>, optimized: &mut Optimized, runtime: Option<&'a Runtime>) -> Layout<'a> {
    let Pipeline { program, options, .. } = pipeline;
    let data = elf::data_size(program.image, runtime.is_some());
    loop {
        let callees = pipeline.sharding.map(|_| Callees::new(program, &optimized.moved));
        callees.iter().for_each(|callees| optimized.make_room_for_checks(pipeline, callees));
        let order = optimized.order_fragments(program);
        let moved = std::mem::take(&mut optimized.moved);
        match phase("lay out", || place::place(program, moved, order, runtime, callees, data, options)) {
            Ok(layout) => return layout,
            Err(stuck) => {
                optimized.moved = stuck.moved;
                optimized.retry(pipeline, &stuck.pins);
            }
        }
    }
}
