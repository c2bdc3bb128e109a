//! Makes debug information describe the new code as well as the old. In this folder, "unit" means a DWARF compilation
//! unit.
//!
//! Rewriting DWARF in general means understanding every reference between DIEs. rbolt avoids that with one invariant:
//! no DIE in `.debug_info` changes its offset or its size. References between DIEs and between units, type units,
//! expressions that name DIEs, and the name indexes therefore stay right without being read.
//!
//! A unit in which some code has moved is patched in place to point to a new abbreviation table, line program, range
//! lists and location lists, which are appended to their sections. Any other unit is left as it is, and so is one that
//! cannot be understood. A function into which a call was inlined needs more DIEs, so it is described afresh in a new
//! unit, which is appended to `.debug_info`.

mod abbreviations;
mod edit;
mod frames;
mod indexes;
mod inlined;
mod lines;
mod lists;
mod names;
mod split;
mod unit;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use gimli::{SectionId, UnitHeader};
use rayon::prelude::*;

use self::edit::{Appendix, Edit};
use self::indexes::AddedUnit;
use self::inlined::NewUnit;
pub use self::split::SplitFile;
use self::split::{SplitFiles, SplitUnit};
use crate::base::Addr;
use crate::base::Reader;
use crate::format::debug_file::DwarfFiles;
use crate::format::debug_sections::DebugSections;
use crate::format::debug_sections::{Dwarf, NewSection};
use crate::options::{DebugInfo, Options};
use crate::place::{Layout, RangeIndex};

type Unit<'a> = gimli::Unit<Reader<'a>>;

/// The debug information of the output.
#[derive(Default)]
pub struct Update {
    /// The sections that have changed or are new.
    pub sections: Vec<NewSection>,
    /// The new `.dwo` or `.dwp` files.
    pub files: Vec<SplitFile>,
    /// One line for each thing that still describes only the old code.
    pub left: Vec<String>,
}

/// The result of rewriting one unit.
struct Rewritten {
    offset: usize,
    edit: Edit,
    split: Option<Result<SplitUnit>>,
    name: String,
}

/// Updates all debug information in `source`. What cannot be updated is listed in [`Update::left`], and does not fail the
/// run.
pub fn update(source: DwarfFiles<'_>, layout: &Layout<'_>, options: &Options, how: &DebugInfo) -> Update {
    let mut update = Update::default();
    if let Err(error) = try_update(source, layout, options, how, &mut update) {
        update = Update { left: vec![format!("all of it: {error:#}")], ..Update::default() };
    }
    update
}

fn try_update(
    source: DwarfFiles<'_>,
    layout: &Layout<'_>,
    options: &Options,
    how: &DebugInfo,
    update: &mut Update,
) -> Result<()> {
    let sections = DebugSections::read_with_shared(source)?;
    let dwarf = sections.dwarf("")?;
    let mut headers = Vec::new();
    for header in dwarf.units() {
        match header {
            Ok(header) => headers.push(header),
            Err(error) => update.left.push(format!("all units after the first {}: {error}", headers.len())),
        }
    }
    let package = split::open_package(options, how);
    let files = SplitFiles::new(package.as_ref(), options, how);
    let new_units = inlined::describe(layout, &dwarf, &headers, &files, &mut update.left);
    let addresses = RangeIndex::new(layout, &new_units.iter().flat_map(|it| it.functions.iter().copied()).collect());
    let results = headers.into_par_iter().with_max_len(1).map(|header| {
        let place = format!("the unit at {:#x}", header.offset().0);
        rewrite(&dwarf, &sections, header, &addresses, &files).context(place)
    });
    let results: Vec<_> = results.collect();

    let (mut appendix, mut split_units, mut changed_units) = (Appendix::new(&sections), Vec::new(), Vec::new());
    for result in results {
        match result {
            Ok(None) => {}
            Ok(Some(Rewritten { offset, mut edit, split, name })) => {
                match split {
                    Some(Ok(mut split)) => {
                        split.join(&mut edit, &mut appendix)?;
                        split_units.push(split);
                    }
                    Some(Err(error)) => update.left.push(format!("the split part of {name}: {error:#}")),
                    None => {}
                }
                appendix.apply(offset, edit)?;
                changed_units.push(offset);
            }
            Err(error) => update.left.push(format!("{error:#}")),
        }
    }
    update.files = files.finish(split_units)?;
    let added = new_units
        .into_iter()
        .map(|NewUnit { edit, ranges, sources, .. }| Ok(AddedUnit { place: appendix.append(edit)?, ranges, sources }));
    let added = added.collect::<Result<Vec<_>>>()?;

    let mut changed: BTreeMap<_, _> = appendix.finish().map(|(id, bytes)| (id.name(), bytes)).collect();
    let names = names::read(&sections, &changed, &added)?;
    let others = [
        (SectionId::DebugAranges.name(), indexes::address_ranges(&sections, &addresses, &changed_units, &added)),
        (indexes::GDB_INDEX, indexes::gdb_index(&sections, &addresses, &changed_units, &added, &names)),
        (names::DEBUG_NAMES, names::debug_names(&sections, &added, &names)),
        (SectionId::DebugFrame.name(), frames::update(layout.program, layout, &sections, &mut update.left)),
    ];
    for (name, result) in others {
        match result {
            Ok(bytes) => changed.extend(bytes.map(|bytes| (name, bytes))),
            Err(error) => update.left.push(format!("{name}: {error:#}")),
        }
    }
    update.sections =
        changed.into_par_iter().map(|(name, bytes)| sections.replace(name, bytes)).collect::<Result<_>>()?;
    Ok(())
}

/// Rewrites one unit. Returns `None` if none of its code has moved.
fn rewrite<'a>(
    dwarf: &Dwarf<'a>,
    sections: &DebugSections<'_>,
    header: UnitHeader<Reader<'a>>,
    addresses: &RangeIndex,
    files: &SplitFiles<'_>,
) -> Result<Option<Rewritten>> {
    if matches!(header.type_(), gimli::UnitType::Type { .. }) {
        return Ok(None);
    }
    let (offset, unit) = (header.offset().0, dwarf.unit(header)?);
    let name = unit.name.or_else(|| dwarf.attr_string(&unit, unit.dwo_name().ok()??).ok());
    let name = name.unwrap_or_default().to_string_lossy().into_owned();
    let mut has_changed = false;
    for range in dwarf.unit_ranges(&unit).context(name.clone())? {
        has_changed |= addresses.has_changed(&addresses_of(range.context(name.clone())?));
    }
    if !has_changed {
        return Ok(None);
    }
    let bytes = sections.get(SectionId::DebugInfo.name());
    let edit = unit::rewrite(dwarf, &unit, bytes, addresses).context(name.clone())?;
    let split = unit.dwo_id.map(|id| files.rewrite(dwarf, &unit, id, addresses));
    Ok(Some(Rewritten { offset, edit, split, name }))
}

fn addresses_of(range: gimli::Range) -> std::ops::Range<Addr> {
    Addr(range.begin)..Addr(range.end)
}
