//! Reads the DIEs of a unit's moved Go functions, and finds the pieces of code that they must describe.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::constants::*;
use gimli::{Attribute, AttributeValue, DebuggingInformationEntry, EntriesRaw, Section, UnitOffset, UnitRef};

use crate::base::{Addr, OutAddr, UnitId};
use crate::emit::dwarf::calls::Units;
use crate::emit::dwarf::tree::Value;
use crate::emit::dwarf::{OLD_SUFFIX, Reader, addresses_of, fragment_suffixes};
use crate::optimize::Moved;
use crate::place::{Layout, Patch, RangeIndex};

pub struct Function<'a> {
    pub unit: UnitId,
    pub name: &'a [u8],
    /// Its own DIE, and then all below that, in order.
    pub entries: Vec<Die<'a>>,
    /// Where those are in their unit.
    pub extent: Range<usize>,
    pub code: RangeIndex,
    pub old: Range<Addr>,
    /// The old code that can still run: the jump to the new copy, or all of it if there is no such jump.
    pub live: Range<Addr>,
    /// The one with the entry is first, and the old code is last.
    pub pieces: Vec<Piece>,
}

/// A contiguous part of a function in the output.
pub struct Piece {
    pub range: Range<OutAddr>,
    /// What its symbol adds to the function's name.
    pub suffix: String,
    /// Whether it is only a jump to the new copy.
    pub is_port: bool,
}

pub struct Die<'a> {
    pub tag: DwTag,
    pub offset: usize,
    pub depth: isize,
    /// The code that it covers, if it is a scope.
    pub ranges: Option<Vec<Range<Addr>>>,
    /// Its other attributes.
    pub fields: Vec<Field<'a>>,
}

pub struct Field<'a> {
    pub attribute: Attribute<Reader<'a>>,
    bytes: &'a [u8],
}

impl Field<'_> {
    pub fn name(&self) -> DwAt {
        self.attribute.name()
    }

    /// The same bytes, if they mean the same in another unit.
    pub fn copy(&self) -> Option<Value> {
        let form = self.attribute.form();
        let is_portable = matches!(form, DW_FORM_string | DW_FORM_strp | DW_FORM_ref_addr | DW_FORM_flag)
            || matches!(form, DW_FORM_data1 | DW_FORM_data2 | DW_FORM_data4 | DW_FORM_data8)
            || matches!(form, DW_FORM_udata | DW_FORM_sdata | DW_FORM_block1 | DW_FORM_block | DW_FORM_flag_present);
        is_portable.then(|| Value::Encoded(form, self.bytes.into()))
    }
}

impl<'a> Die<'a> {
    /// Reads the next DIE, or the null entry that ends a list of children.
    fn read(unit: UnitRef<'_, Reader<'a>>, entries: &mut EntriesRaw<'_, Reader<'a>>) -> Result<Option<Self>> {
        let (offset, depth) = (entries.next_offset().0, entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation()? else { return Ok(None) };
        let bytes = &unit.dwarf.debug_info.reader().slice()[unit.header.offset().0..];
        let (tag, mut bounds, mut fields) = (abbreviation.tag(), Vec::new(), Vec::new());
        for &specification in abbreviation.attributes() {
            let (at, attribute) = (entries.next_offset().0, entries.read_attribute(specification)?);
            match attribute.name() {
                DW_AT_low_pc | DW_AT_high_pc | DW_AT_ranges => bounds.push(attribute),
                _ => fields.push(Field { attribute, bytes: &bytes[at..entries.next_offset().0] }),
            }
        }
        let ranges = (!bounds.is_empty()).then(|| {
            let ranges = unit.die_ranges(&DebuggingInformationEntry::new(tag, false, bounds, UnitOffset(offset)))?;
            ranges.map(|range| range.map(addresses_of)).collect::<Result<_, _>>()
        });
        Ok(Some(Self { tag, offset, depth, ranges: ranges.transpose()?, fields }))
    }

    fn value(&self, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.fields.iter().find(|it| it.name() == name).map(|it| it.attribute.value())
    }

    fn name(&self, unit: UnitRef<'_, Reader<'a>>, others: &Units<'a, '_>) -> Option<&'a [u8]> {
        let name = match self.value(DW_AT_abstract_origin) {
            Some(AttributeValue::DebugInfoRef(origin)) => {
                let (unit, offset) = others.find(origin)?;
                unit.entry(offset).ok()?.attr_value(DW_AT_name)
            }
            _ => self.value(DW_AT_name),
        };
        Some(unit.attr_string(name?).ok()?.slice())
    }
}

/// The unit's own DIE, and its moved Go functions in the order of their DIEs. `ports` are sorted.
pub fn read<'a>(
    layout: &Layout<'_>,
    unit: UnitRef<'_, Reader<'a>>,
    others: &Units<'a, '_>,
    ports: &[Patch],
) -> Result<(Die<'a>, Vec<Function<'a>>)> {
    let (mut reader, mut functions) = (unit.entries_raw(None)?, Vec::new());
    let root = Die::read(unit, &mut reader)?.context("it is empty")?;
    while !reader.is_empty() {
        let Some(die) = Die::read(unit, &mut reader)? else { continue };
        let Some([old]) = die.ranges.as_deref().filter(|_| die.tag == DW_TAG_subprogram) else { continue };
        let Some(moved) = layout.map.moved_at(old.start).filter(|_| layout.program.image.go.holds(old.start)) else {
            continue;
        };
        ensure!(layout.program.entry(moved.unit) == old.start, "an entry starts inside the function at {}", old.start);
        let (old, name) = (old.clone(), die.name(unit, others).context("a function has no name")?);
        let (start, depth, mut entries) = (die.offset, die.depth, vec![die]);
        while reader.next_depth() > depth {
            entries.extend(Die::read(unit, &mut reader)?);
        }
        let port =
            ports.binary_search_by_key(&old.start, |it| it.at).ok().map(|at| ports[at].bytes.bytes().len() as u64);
        let live = old.start..port.map_or(old.end, |size| old.start + size);
        functions.push(Function {
            unit: moved.unit,
            name,
            entries,
            extent: start..reader.next_offset().0,
            code: RangeIndex::of_function(layout, moved.unit, Some(moved)).0,
            pieces: pieces(moved, &live, port.is_some()),
            old,
            live,
        });
    }
    Ok((root, functions))
}

fn pieces(moved: &Moved, live: &Range<Addr>, is_port: bool) -> Vec<Piece> {
    let suffixes = [String::new()].into_iter().chain(fragment_suffixes(moved));
    let mut pieces: Vec<_> =
        moved.ranges().zip(suffixes).map(|(range, suffix)| Piece { range, suffix, is_port: false }).collect();
    pieces[0].range.start = moved.start();
    pieces.push(Piece { range: live.start.in_output()..live.end.in_output(), suffix: OLD_SUFFIX.into(), is_port });
    pieces
}
