//! A unit's new lists of ranges and of locations. Each sets its own base, so none depends on the unit's.

use std::ops::Range;

use anyhow::{Context, Result};
use gimli::constants::*;
use gimli::{AttributeValue, RawLocListEntry, Section, SectionId};

use super::edit::{Edit, INDEX_SIZE, set_padded, set_word, word};
use super::{Reader, Unit};
use crate::base::{Addr, coalesce, put_uleb};
use crate::format::debug_sections::Dwarf;
use crate::place::AddressMap;

/// Of a DWARF 5 table of lists, whose last word counts the offsets that follow.
const HEADER_SIZE: usize = 12;
/// The kind of entry, in the split lists that came before DWARF 5, that has an address's index and a length.
const GNU_START_LENGTH: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Ranges,
    Locations,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Pairs,
    GnuSplit,
    Dwarf5,
}

/// How an entry names a list.
#[derive(Clone, Copy)]
pub enum Reference {
    /// By the word at this place in the unit.
    Offset(usize),
    Index(usize),
}

/// The start of a list, among its unit's.
#[derive(Clone, Copy, Default)]
pub struct List(usize);

pub struct Location<'a> {
    /// `None` for wherever no other location holds.
    pub range: Option<Range<Addr>>,
    expression: &'a [u8],
}

pub struct Lists {
    kind: Kind,
    form: Form,
    is_split: bool,
    bytes: Vec<u8>,
    /// What the entries of the present list count from.
    origin: Option<Addr>,
    offsets: Vec<(usize, List)>,
    table: Vec<List>,
    /// Where the unit says that its table is.
    pub base: Option<usize>,
    /// For [`Form::GnuSplit`], the new addresses, each with the place of its index.
    addresses: Vec<(usize, Addr)>,
    scratch: Vec<Range<Addr>>,
}

/// gimli's own iterator drops empty ranges, but gdb reads one that is at a function's entry.
pub fn read_locations<'a>(
    dwarf: &Dwarf<'a>,
    unit: &Unit<'a>,
    value: AttributeValue<Reader<'a>>,
) -> Result<Vec<Location<'a>>> {
    let offset = dwarf.attr_locations_offset(unit, value)?.context("it is not a location list")?;
    let (mut base, mut locations, mut entries) = (Addr(unit.low_pc), Vec::new(), dwarf.raw_locations(unit, offset)?);
    let address = |index| dwarf.address(unit, index).map(Addr);
    while let Some(entry) = entries.next()? {
        let sized = |start: Addr, length| Some(start..start + length);
        let (range, data) = match entry {
            RawLocListEntry::BaseAddress { addr } => {
                base = Addr(addr);
                continue;
            }
            RawLocListEntry::BaseAddressx { addr } => {
                base = address(addr)?;
                continue;
            }
            RawLocListEntry::AddressOrOffsetPair { begin, end, data }
            | RawLocListEntry::OffsetPair { begin, end, data } => {
                // A discarded function's offsets would wrap round into real code.
                let Some((begin, end)) = base.0.checked_add(begin).zip(base.0.checked_add(end)) else { continue };
                (Some(Addr(begin)..Addr(end)), data)
            }
            RawLocListEntry::StartxEndx { begin, end, data } => (Some(address(begin)?..address(end)?), data),
            RawLocListEntry::StartxLength { begin, length, data } => (sized(address(begin)?, length), data),
            RawLocListEntry::StartEnd { begin, end, data } => (Some(Addr(begin)..Addr(end)), data),
            RawLocListEntry::StartLength { begin, length, data } => (sized(Addr(begin), length), data),
            RawLocListEntry::DefaultLocation { data } => (None, data),
        };
        locations.push(Location { range, expression: data.0.slice() });
    }
    Ok(locations)
}

impl Lists {
    pub fn new(kind: Kind, version: u16, is_split: bool) -> Self {
        let form = match version {
            5.. => Form::Dwarf5,
            _ if is_split && kind == Kind::Locations => Form::GnuSplit,
            _ => Form::Pairs,
        };
        let (offsets, table, addresses, scratch) = Default::default();
        // An index that no entry uses leads to this empty list.
        let bytes = if form == Form::Dwarf5 { vec![0] } else { Vec::new() };
        Self { kind, form, is_split, bytes, origin: None, offsets, table, base: None, addresses, scratch }
    }

    pub fn refer(&mut self, reference: Reference, list: List) {
        match reference {
            Reference::Offset(at) => self.offsets.push((at, list)),
            Reference::Index(index) => {
                self.table.resize(self.table.len().max(index + 1), List::default());
                self.table[index] = list;
            }
        }
    }

    /// An index of a split unit's table of ranges that none of its entries uses yet.
    pub fn new_index(&mut self, dwarf: &Dwarf<'_>, list: List) -> usize {
        let old = dwarf.ranges.debug_rnglists().reader().slice();
        let index = self.table.len().max((word(old, HEADER_SIZE - 4).unwrap_or(0) as usize).min(old.len()));
        self.refer(Reference::Index(index), list);
        index
    }

    /// The new code comes first, and a function's entry first of all, since debuggers take that for the entry.
    pub fn add_ranges(&mut self, addresses: &AddressMap, old: &[Range<Addr>]) -> List {
        let (list, mut new) = (List(self.bytes.len()), std::mem::take(&mut self.scratch));
        new.clear();
        old.iter().for_each(|range| addresses.copies(range, &mut new));
        coalesce(&mut new);
        match old.first().map(|first| addresses.start(first.start)) {
            Some(Some(entry)) => {
                let first = new.iter().position(|range| range.contains(&entry));
                first.into_iter().for_each(|first| new[..=first].rotate_right(1));
                new.extend(old.iter().flat_map(|range| addresses.remains(range)));
            }
            _ => drop(new.splice(..0, old.iter().flat_map(|range| addresses.remains(range)))),
        }
        new.iter().for_each(|range| self.put_range(range));
        self.scratch = new;
        self.end(list)
    }

    pub fn add_locations(&mut self, addresses: &AddressMap, locations: &[Location<'_>]) -> Result<List> {
        let (list, mut new) = (List(self.bytes.len()), std::mem::take(&mut self.scratch));
        for Location { range, expression } in locations {
            new.clear();
            match range {
                Some(range) if range.is_empty() => {
                    let entry = addresses.entry(range.start).filter(|_| range.start == range.end);
                    new.extend(entry.map(|entry| entry..entry));
                    new.extend(
                        (range.start == range.end && range.start.0 > 1 && entry.is_none()).then(|| range.clone()),
                    );
                }
                Some(range) => {
                    addresses.copies(range, &mut new);
                    coalesce(&mut new);
                    new.splice(..0, addresses.remains(range));
                }
                None => {
                    self.bytes.push(DW_LLE_default_location.0);
                    self.put_expression(expression)?;
                }
            }
            for range in &new {
                self.put_range(range);
                self.put_expression(expression)?;
            }
        }
        self.scratch = new;
        Ok(self.end(list))
    }

    fn put_range(&mut self, range: &Range<Addr>) {
        let (out, is_ranges) = (&mut self.bytes, self.kind == Kind::Ranges);
        match self.form {
            Form::Pairs => {
                if self.origin.replace(Addr(0)).is_none() {
                    out.extend([u64::MAX, 0].into_iter().flat_map(u64::to_le_bytes));
                }
                out.extend([range.start.0, range.end.0].into_iter().flat_map(u64::to_le_bytes));
            }
            Form::GnuSplit => {
                out.push(GNU_START_LENGTH);
                let at = out.len();
                out.resize(at + INDEX_SIZE, 0);
                set_padded(&mut out[at..], 0);
                self.addresses.push((at, range.start));
                out.extend(((range.end - range.start) as u32).to_le_bytes());
            }
            // In a split unit, gdb 13 ignores a location list's base.
            Form::Dwarf5 if self.is_split && !is_ranges => {
                out.push(DW_LLE_start_length.0);
                out.extend(range.start.0.to_le_bytes());
                put_uleb(out, range.end - range.start);
            }
            Form::Dwarf5 => {
                let origin = self.origin.filter(|&origin| origin <= range.start).unwrap_or_else(|| {
                    out.push(if is_ranges { DW_RLE_base_address.0 } else { DW_LLE_base_address.0 });
                    out.extend(range.start.0.to_le_bytes());
                    range.start
                });
                self.origin = Some(origin);
                out.push(if is_ranges { DW_RLE_offset_pair.0 } else { DW_LLE_offset_pair.0 });
                [range.start, range.end].into_iter().for_each(|address| put_uleb(out, address - origin));
            }
        }
    }

    fn put_expression(&mut self, expression: &[u8]) -> Result<()> {
        match self.form {
            Form::Dwarf5 => put_uleb(&mut self.bytes, expression.len() as u64),
            _ => self.bytes.extend(u16::try_from(expression.len())?.to_le_bytes()),
        }
        self.bytes.extend(expression);
        Ok(())
    }

    fn end(&mut self, list: List) -> List {
        self.bytes.extend(if self.form == Form::Pairs { &[0; 16][..] } else { &[0] });
        self.origin = None;
        list
    }

    pub fn finish(self, edit: &mut Edit) -> Result<()> {
        if self.offsets.is_empty() && self.table.is_empty() {
            return Ok(());
        }
        let section = match (self.kind, self.form) {
            (Kind::Ranges, Form::Dwarf5) => SectionId::DebugRngLists,
            (Kind::Locations, Form::Dwarf5) => SectionId::DebugLocLists,
            (Kind::Ranges, _) => SectionId::DebugRanges,
            (Kind::Locations, _) => SectionId::DebugLoc,
        };
        let (mut bytes, mut start) = (self.bytes, 0);
        if self.form == Form::Dwarf5 {
            let table_size = 4 * self.table.len();
            start = HEADER_SIZE + table_size;
            let mut head = vec![0; start];
            set_word(&mut head, 0, start + bytes.len() - 4)?;
            head[4..8].copy_from_slice(&[5, 0, 8, 0]);
            set_word(&mut head, 8, self.table.len())?;
            for (list, at) in self.table.iter().zip((HEADER_SIZE..).step_by(4)) {
                set_word(&mut head, at, table_size + list.0)?;
            }
            bytes.splice(..0, head);
            self.base.map(|at| edit.link(at, section, HEADER_SIZE)).transpose()?;
        }
        self.offsets.iter().try_for_each(|&(at, list)| edit.link(at, section, start + list.0))?;
        edit.added.insert(section, bytes);
        if !self.addresses.is_empty() {
            edit.added
                .insert(SectionId::DebugAddr, self.addresses.iter().flat_map(|it| it.1.0.to_le_bytes()).collect());
            edit.address_indexes = self.addresses.iter().map(|it| it.0).collect();
        }
        Ok(())
    }
}
