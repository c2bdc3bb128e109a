//! Finds functions, their DIEs and their lines in the input's units. A unit is read when it is first asked for.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use gimli::constants::*;
use gimli::{AttributeValue, DebuggingInformationEntry, UnitHeader, UnitOffset};
use rayon::prelude::*;

use crate::base::{Addr, Input, RangeSet};
use crate::emit::dwarf::lines::LineTableRow;
use crate::emit::dwarf::split::SplitFiles;
use crate::emit::dwarf::{Reader, Unit, addresses_of, has_type_units};
use crate::format::debug_sections::{DebugSections, Dwarf};
use crate::program::Program;

pub type Entry<'a> = DebuggingInformationEntry<Reader<'a>>;
/// Where split units are found, and for each unit the places that hold its `.dwo` file once that is open.
type Split<'a> = (&'a SplitFiles<'a>, &'a [OnceLock<Input>], &'a [OnceLock<DebugSections<'a>>]);

/// A DIE of the input, by the index of its unit.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Die {
    pub unit: usize,
    pub offset: UnitOffset,
}

pub struct Sources<'a> {
    pub dwarf: &'a Dwarf<'a>,
    pub has_type_units: bool,
    headers: &'a [UnitHeader<Reader<'a>>],
    split: Split<'a>,
    /// The code whose functions and lines will be asked for.
    wanted: RangeSet,
    /// The span of all code. The ranges of discarded functions start outside it.
    code: Range<Addr>,
    /// The ranges of all units with their indices, sorted by end, and the lowest start from each one on.
    ranges: Vec<(Range<Addr>, usize)>,
    lowest_starts: Vec<Addr>,
    read: Vec<OnceLock<Result<Source<'a>>>>,
}

/// One unit of the input.
pub struct Source<'a> {
    pub index: usize,
    main: &'a Dwarf<'a>,
    /// The unit in the main file, which has the lines.
    pub skeleton: Unit<'a>,
    split: Option<(Dwarf<'a>, Unit<'a>)>,
    /// The DIEs that can hold declarations, in order.
    scopes: Vec<Scope>,
    functions: Vec<Subprogram>,
    /// The static variables and the `using` directives, which decide what a name means in this unit's functions.
    pub context: Vec<UnitOffset>,
    pub sequences: Vec<(Range<Addr>, Vec<LineTableRow>)>,
}

struct Scope {
    extent: Range<UnitOffset>,
    parent: Option<usize>,
}

pub struct Subprogram {
    pub offset: UnitOffset,
    pub ranges: Vec<Range<Addr>>,
    /// The index of the outermost function whose DIE holds this one's.
    outer: Option<usize>,
}

impl<'a> Sources<'a> {
    pub fn new(
        program: Program<'_>,
        dwarf: &'a Dwarf<'a>,
        headers: &'a [UnitHeader<Reader<'a>>],
        wanted: RangeSet,
        split: Split<'a>,
    ) -> Self {
        let code = program.functions.span.clone();
        let ranges = headers.par_iter().enumerate().flat_map_iter(|(index, &header)| {
            let ranges = dwarf.unit(header).and_then(|unit| dwarf.unit_ranges(&unit)).into_iter().flatten();
            ranges.map_while(Result::ok).map(move |range| (addresses_of(range), index))
        });
        let mut ranges: Vec<_> = ranges.filter(|(range, _)| code.contains(&range.start)).collect();
        ranges.par_sort_unstable_by_key(|(range, index)| (range.end, *index));
        let mut lowest_starts: Vec<_> = ranges.iter().map(|it| it.0.start).collect();
        (1..ranges.len()).rev().for_each(|at| lowest_starts[at - 1] = lowest_starts[at - 1].min(lowest_starts[at]));
        let read = headers.iter().map(|_| OnceLock::new()).collect();
        let has_type_units = has_type_units(dwarf, headers);
        Self { dwarf, has_type_units, headers, split, wanted, code, ranges, lowest_starts, read }
    }

    /// The index of the unit that describes an address. Several may claim an inline function, and the first is the one
    /// whose copy the linker kept.
    pub fn unit_at(&self, address: Addr) -> Option<usize> {
        let rest = self.ranges.partition_point(|it| it.0.end <= address)..self.ranges.len();
        let mut candidates = rest.take_while(|&at| self.lowest_starts[at] <= address).map(|at| &self.ranges[at]);
        candidates.find(|it| it.0.start <= address).map(|it| it.1)
    }

    pub fn get(&self, index: usize) -> Result<&Source<'a>> {
        // Reading may run other tasks on this thread, so no lock is held meanwhile.
        if self.read[index].get().is_none() {
            _ = self.read[index].set(self.read_unit(index));
        }
        let place = self.headers[index].offset().0;
        self.read[index].wait().as_ref().map_err(|error| anyhow!("the unit at {place:#x}: {error:#}"))
    }

    /// The DIE that an attribute of a DIE in `unit` refers to.
    pub fn target(&self, unit: usize, value: AttributeValue<Reader<'a>>) -> Option<Die> {
        match value {
            AttributeValue::UnitRef(offset) => Some(Die { unit, offset }),
            AttributeValue::DebugInfoRef(offset) if !self.get(unit).ok()?.is_split() => {
                let unit = self.headers.partition_point(|it| it.offset().0 <= offset.0).checked_sub(1)?;
                Some(Die { unit, offset: offset.to_unit_offset(&self.headers[unit])? })
            }
            _ => None,
        }
    }

    /// Where a DIE that is not split is in `.debug_info`.
    pub fn offset_of(&self, die: Die) -> usize {
        self.headers[die.unit].offset().0.wrapping_add(die.offset.0)
    }

    fn read_unit(&self, index: usize) -> Result<Source<'a>> {
        let (skeleton, (files, inputs, sections)) = (self.dwarf.unit(self.headers[index])?, self.split);
        ensure!(skeleton.encoding().address_size == 8, "it is for 32-bit code");
        // Without its split part, a unit still has lines. Rewriting the unit reports that the part is missing.
        let split =
            skeleton.dwo_id.and_then(|_| files.read(self.dwarf, &skeleton, (&inputs[index], &sections[index])).ok());
        let (scopes, functions, context, sequences) = Default::default();
        let mut source = Source { index, main: self.dwarf, skeleton, split, scopes, functions, context, sequences };
        source.read_entries(&self.code)?;

        let is_wanted = |it: &Subprogram| it.ranges.iter().any(|range| self.wanted.overlaps(range.clone()));
        let functions = &source.functions;
        let nested = functions.iter().filter(|it| it.outer.is_some_and(|outer| is_wanted(&functions[outer])));
        let nested: RangeSet = nested.flat_map(|it| it.ranges.iter().cloned()).collect();
        let Some(program) = source.skeleton.line_program.clone() else { return Ok(source) };
        let (mut reader, mut rows) = (program.rows(), Vec::<LineTableRow>::new());
        while let Some((_, row)) = reader.next_row().context("its line program")? {
            if !row.end_sequence() {
                rows.push(LineTableRow::of(row));
            } else if let Some(range) = rows.first().map(|first| first.address..Addr(row.address())) {
                let is_wanted = [&self.wanted, &nested].iter().any(|set| set.overlaps(range.clone()));
                if is_wanted && self.code.contains(&range.start) && !range.is_empty() {
                    source.sequences.push((range, rows.clone()));
                }
                rows.clear();
            }
        }
        Ok(source)
    }
}

impl<'a> Source<'a> {
    pub fn is_split(&self) -> bool {
        self.split.is_some()
    }

    /// The unit that has the DIEs.
    pub fn unit(&self) -> gimli::UnitRef<'_, Reader<'a>> {
        self.split.as_ref().map_or(self.skeleton.unit_ref(self.main), |(dwarf, unit)| unit.unit_ref(dwarf))
    }

    pub fn ranges(&self, entry: &Entry<'a>) -> Result<Vec<Range<Addr>>> {
        Ok(self.unit().die_ranges(entry)?.map(|range| range.map(addresses_of)).collect::<Result<_, _>>()?)
    }

    pub fn function(&self, offset: UnitOffset) -> Option<&Subprogram> {
        self.functions.binary_search_by_key(&offset, |it| it.offset).ok().map(|at| &self.functions[at])
    }

    pub fn function_at(&self, address: Addr) -> Option<&Subprogram> {
        self.functions.iter().find(|it| it.ranges.iter().any(|range| range.contains(&address)))
    }

    /// An address in each function whose DIE lies inside that of the function at `address`.
    pub fn nested_in(&self, address: Addr) -> impl Iterator<Item = Addr> {
        let outer = self.function_at(address).map(|it| it.offset);
        let extent = outer.and_then(|outer| self.scopes.iter().find(|it| it.extent.start == outer));
        let inside = move |it: &&Subprogram| extent.is_some_and(|scope| scope.extent.contains(&it.offset));
        self.functions.iter().filter(inside).map(|it| it.ranges[0].start)
    }

    /// The innermost DIE around this one that can hold declarations, unless that is the unit's own.
    pub fn scope_of(&self, offset: UnitOffset) -> Option<UnitOffset> {
        let last = self.scopes.partition_point(|it| it.extent.start < offset).checked_sub(1);
        let mut outwards = std::iter::successors(last, |&at| self.scopes[at].parent).map(|at| &self.scopes[at].extent);
        outwards.find(|extent| offset < extent.end).map(|extent| extent.start)
    }

    fn read_entries(&mut self, code: &Range<Addr>) -> Result<()> {
        let (mut scopes, mut functions, mut context) = (Vec::<Scope>::new(), Vec::new(), Vec::new());
        let (unit, mut attributes) = (self.unit(), Vec::new());
        // For each scope that is open: its depth, its index, and the outermost function that it is or lies in.
        let (mut entries, mut open) = (unit.entries_raw(None)?, Vec::<(isize, usize, Option<usize>)>::new());
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            while let Some((_, index, _)) = open.pop_if(|it| it.0 >= depth) {
                scopes[index].extent.end = offset;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let (tag, specifications) = (abbreviation.tag(), abbreviation.attributes());
            let has = |name| specifications.iter().any(|it| it.name() == name);
            let mut outer = open.last().and_then(|it| it.2);
            if tag == DW_TAG_subprogram && (has(DW_AT_low_pc) || has(DW_AT_ranges)) {
                entries.read_attributes(specifications, &mut attributes)?;
                let mut ranges = self.ranges(&Entry::new(tag, false, std::mem::take(&mut attributes), offset))?;
                ranges.retain(|range| code.contains(&range.start));
                if !ranges.is_empty() {
                    functions.push(Subprogram { offset, ranges, outer });
                    outer = outer.or(Some(functions.len() - 1));
                }
            } else {
                entries.skip_attributes(specifications)?;
            }
            let is_static = || has(DW_AT_location) && !has(DW_AT_external) && !has(DW_AT_specification);
            if depth == 1 && (tag == DW_TAG_imported_module || tag == DW_TAG_variable && is_static()) {
                context.push(offset);
            }
            let is_scope = matches!(tag, DW_TAG_namespace | DW_TAG_module | DW_TAG_lexical_block)
                || matches!(
                    tag,
                    DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type | DW_TAG_enumeration_type
                )
                || tag == DW_TAG_subprogram && !has(DW_AT_declaration);
            if is_scope && abbreviation.has_children() {
                scopes.push(Scope { extent: offset..UnitOffset(usize::MAX), parent: open.last().map(|it| it.1) });
                open.push((depth, scopes.len() - 1, outer));
            }
        }
        (self.scopes, self.functions, self.context) = (scopes, functions, context);
        Ok(())
    }
}
