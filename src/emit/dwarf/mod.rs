//! Makes debug information describe the new code as well as the old. In this folder, "unit" means a DWARF compilation
//! unit.
//!
//! Rewriting DWARF in general means understanding every reference between DIEs. rbolt avoids that with one invariant:
//! no DIE in `.debug_info` changes its offset or its size. References between DIEs and between units, type units,
//! expressions that name DIEs, and the name indexes therefore stay right without being read.
//!
//! A unit in which some code has moved is patched in place to point to a new abbreviation table, line program, range
//! lists and location lists. The other units are pointed at copies of their lines and lists, so that those sections can
//! be written afresh, with nothing dead in them. If some unit cannot be understood, it is left as it is, and the new
//! bytes are appended to the old. A function into which a call was inlined needs more DIEs, so it is described afresh in
//! a new unit, which is appended to `.debug_info`. So is a Go function that has moved.

mod abbreviations;
mod calls;
mod edit;
mod fragments;
mod frames;
mod go;
mod indexes;
mod inlined;
mod lines;
mod lists;
mod names;
mod split;
mod tree;
mod unit;

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use gimli::{Section, SectionId, UnitHeader, UnitType};
use rayon::prelude::*;

use self::calls::Units;
use self::edit::{Appendix, Edit};
pub use self::fragments::{OLD_SUFFIX, fragment_suffixes};
use self::indexes::AddedUnit;
pub use self::split::SplitFile;
use self::split::{SplitFiles, SplitUnit};
use self::unit::Change;
use crate::base::{Addr, OutAddr, Reader, UnitId};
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

/// A unit that describes functions afresh.
struct NewUnit {
    edit: Edit,
    /// The functions that it describes, in place of the old units.
    functions: Vec<UnitId>,
    ranges: Vec<Range<OutAddr>>,
    /// The offsets of the old units that it has functions from.
    sources: Vec<usize>,
}

/// The result of rewriting one unit.
struct Rewritten {
    offset: usize,
    has_changed: bool,
    is_skeleton: bool,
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
    let has_all_headers = update.left.is_empty();
    let package = split::open_package(options, how);
    let files = SplitFiles::new(package.as_ref(), options, how);
    let units = Units::new(&dwarf, &headers);
    let (mut new_units, erased) = go::describe(layout, &dwarf, &headers, &units, &mut update.left);
    new_units.extend(inlined::describe(layout, &dwarf, &headers, &files, &mut update.left));
    let addresses = RangeIndex::new(layout, &new_units.iter().flat_map(|it| it.functions.iter().copied()).collect());
    let rewriter = Rewriter { dwarf: &dwarf, units, erased: &erased, addresses: &addresses, files: &files };
    let (mut rewritten, is_every_unit) = rewriter.all(&headers, has_all_headers, &mut update.left);

    let emptied = if is_every_unit { fully_accounted(&sections, &rewritten) } else { Vec::new() };
    let mut appendix = Appendix::new(&sections, &emptied);
    rewritten.iter_mut().for_each(|unit| appendix.take_lines(&mut unit.edit));
    let (mut split_units, mut changed_units, mut added) = (Vec::new(), Vec::new(), Vec::new());
    for Rewritten { offset, has_changed, mut edit, split, name, .. } in rewritten {
        match split {
            Some(Ok(mut split)) => {
                split.join(&mut edit, &mut appendix)?;
                split_units.push(split);
            }
            Some(Err(error)) => update.left.push(format!("the split part of {name}: {error:#}")),
            None => {}
        }
        added.extend(calls::declare(layout.program, &mut edit, &mut appendix)?);
        appendix.apply(offset, edit)?;
        changed_units.extend(has_changed.then_some(offset));
    }
    update.files = files.finish(split_units)?;
    for NewUnit { edit, ranges, sources, .. } in new_units {
        added.push(AddedUnit { place: appendix.append(edit)?, ranges, sources });
    }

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

/// The sections that nothing refers to but these units, and only in ways that patching them takes care of.
fn fully_accounted(sections: &DebugSections<'_>, units: &[Rewritten]) -> Vec<SectionId> {
    let mut ids = vec![SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugRngLists];
    // Before DWARF 5, the range lists of a split unit are in the main file.
    ids.extend(units.iter().all(|unit| !unit.is_skeleton).then_some(SectionId::DebugRanges));
    let has_other_readers =
        [SectionId::DebugTypes, SectionId::DebugMacro].iter().any(|id| !sections.get(id.name()).is_empty());
    ids.extend((!has_other_readers).then_some(SectionId::DebugLine));
    ids
}

struct Rewriter<'a, 'b> {
    dwarf: &'b Dwarf<'a>,
    units: Units<'a, 'b>,
    erased: &'b go::Erased,
    addresses: &'b RangeIndex,
    files: &'b SplitFiles<'b>,
}

impl<'a> Rewriter<'a, '_> {
    /// Rewrites the units whose code has moved. If that is some and none fails, it tries the others too. Returns the
    /// units in order, and whether they are all that the file has.
    fn all(
        &self,
        headers: &[UnitHeader<Reader<'a>>],
        has_all_headers: bool,
        left: &mut Vec<String>,
    ) -> (Vec<Rewritten>, bool) {
        let results: Vec<_> = headers.par_iter().with_max_len(1).map(|&header| self.if_moved(header)).collect();
        let (mut rewritten, mut unmoved, mut is_understood) = (Vec::new(), Vec::new(), has_all_headers);
        for (result, &header) in results.into_iter().zip(headers) {
            match result {
                Ok(Some(unit)) => rewritten.push(unit),
                Ok(None) => unmoved.push(header),
                Err(error) => {
                    left.push(format!("the unit at {:#x}: {error:#}", header.offset().0));
                    is_understood = false;
                }
            }
        }
        if !is_understood || rewritten.is_empty() {
            return (rewritten, false);
        }
        let others = unmoved.into_par_iter().with_max_len(1).map(|it| self.one(&self.dwarf.unit(it)?, Change::None));
        // Failing here loses nothing but space.
        let Ok(others) = others.collect::<Result<Vec<_>>>() else { return (rewritten, false) };
        rewritten.extend(others);
        rewritten.sort_by_key(|unit| unit.offset);
        (rewritten, true)
    }

    fn if_moved(&self, header: UnitHeader<Reader<'a>>) -> Result<Option<Rewritten>> {
        if matches!(header.type_(), UnitType::Type { .. }) {
            return Ok(None);
        }
        let (unit, mut has_changed) = (self.dwarf.unit(header)?, false);
        if let Some(entries) = self.erased.get(&header.offset().0) {
            return self.one(&unit, Change::Erased(entries)).map(Some);
        }
        for range in self.dwarf.unit_ranges(&unit).with_context(|| self.name(&unit))? {
            has_changed |= self.addresses.has_changed(&addresses_of(range.with_context(|| self.name(&unit))?));
        }
        has_changed.then(|| self.one(&unit, Change::Moved)).transpose()
    }

    fn one(&self, unit: &Unit<'a>, change: Change<'_>) -> Result<Rewritten> {
        let (name, Self { dwarf, addresses, .. }) = (self.name(unit), self);
        let edit = unit::rewrite(dwarf, unit, change, addresses, Some(&self.units)).context(name.clone())?;
        let split =
            unit.dwo_id.filter(|_| change == Change::Moved).map(|id| self.files.rewrite(dwarf, unit, id, addresses));
        let (offset, has_changed) = (unit.header.offset().0, change != Change::None);
        Ok(Rewritten { offset, has_changed, is_skeleton: unit.dwo_id.is_some(), edit, split, name })
    }

    fn name(&self, unit: &Unit<'a>) -> String {
        let name = unit.name.or_else(|| self.dwarf.attr_string(unit, unit.dwo_name().ok()??).ok());
        name.unwrap_or_default().to_string_lossy().into_owned()
    }
}

fn has_type_units(dwarf: &Dwarf<'_>, headers: &[UnitHeader<Reader<'_>>]) -> bool {
    !dwarf.debug_types.reader().is_empty() || headers.iter().any(|it| matches!(it.type_(), UnitType::Type { .. }))
}

fn addresses_of(range: gimli::Range) -> Range<Addr> {
    Addr(range.begin)..Addr(range.end)
}
