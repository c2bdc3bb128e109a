//! Chooses the units that should move.

use rayon::prelude::*;

use crate::base::{FuncId, UnitId};
use crate::optimize::instrument::ends_go_process;
use crate::options::Options;
use crate::profile::Profile;
use crate::program::Program;
use crate::program::elf::{Functions, Image};
use crate::program::hot_bounds::Bounds;

/// For each function, whether the profile and `-lite` allow it to move.
pub fn profiled_or_all(
    image: &Image<'_>,
    functions: &Functions,
    profile: Option<&Profile>,
    options: &Options,
) -> Vec<bool> {
    // Functions that stay would cut the old text into pieces too small for hot code.
    let clears_old_text = options.reuses_old_text() && image.has_relocations;
    let by_default = options.prefers_lite || image.arch.facts().lite_by_default;
    let lite = match &options.instrument {
        Some(how) => how.hot_only,
        None => options.lite.unwrap_or(by_default && !clears_old_text),
    };
    let profile = profile.filter(|_| lite);
    let entries = |id| profile.map_or(0, |profile| profile.arrivals_at(functions.get(id).start));
    let is_active = |id: FuncId| !functions.get(id).is_plt() && profile.is_none_or(|it| it.active[id.index()]);
    let mut least = if profile.is_some() { options.lite_least_count } else { 0 };
    if options.lite_percentile > 0 {
        let mut counts: Vec<_> = functions.ids().filter(|&id| is_active(id)).map(entries).collect();
        counts.sort_unstable();
        let rank = counts.len() * options.lite_percentile as usize / 100;
        least = least.max(counts.get(rank).or(counts.last()).copied().unwrap_or(0));
    }
    functions.ids().map(|id| is_active(id) && (least == 0 || entries(id) >= least)).collect()
}

pub fn select(program: Program<'_>, wanted: &[bool], options: &Options) -> Vec<UnitId> {
    let units = &program.survey.units;
    let movers = movers(program, options);
    let selected = (0..units.len()).into_par_iter().map(UnitId::new).filter(|&unit| {
        // An instrumented Go program writes its profile from these, however few other functions are chosen.
        if ends_go_process(program, program.entry(unit)) {
            let is_assembly = program.go_function(program.entry(unit)).is_some_and(|it| it.is_assembly());
            if options.instrument.is_some() || is_assembly {
                return options.instrument.is_some();
            }
        }
        units.parts(unit).iter().any(|part| wanted[part.index()])
            && movers.binary_search(&unit).is_err()
            && options.only_functions.as_ref().is_none_or(|only| program.matches(unit, only))
            && !is_skipped(program, unit, options)
    });
    selected.collect()
}

/// Whether the options say that a unit must be neither moved nor patched.
pub fn is_skipped(program: Program<'_>, unit: UnitId, options: &Options) -> bool {
    options.skip_addresses.contains(&program.entry(unit).0)
        || options.skip_functions.as_ref().is_some_and(|skip| program.matches(unit, skip))
}

/// The units that may be running while hot code is remapped, and so must stay out of it.
fn movers(program: Program<'_>, options: &Options) -> Vec<UnitId> {
    let defaults = if options.has_hot_text() { vec![".stub".into(), ".mover".into()] } else { Vec::new() };
    let names = options.placement.mover_sections.as_ref().unwrap_or(&defaults);
    let sections: Vec<_> = names.iter().filter_map(|name| program.image.section(name)).collect();
    let starts = program.functions.all().iter().map(|function| function.start);
    let starts = starts.filter(|start| sections.iter().any(|section| section.range().contains(start)));
    let bounds = Bounds::find(program.image, options);
    let places = starts.chain(bounds.iter().flat_map(Bounds::places));
    let mut units: Vec<_> = places.filter_map(|place| program.unit_at(place)).collect();
    units.sort_unstable();
    units
}
