//! Writes a compilation unit's new range lists and location lists. Each list sets its own base address, so none depends
//! on the unit's.

use std::ops::Range;

use anyhow::{Context, Result};
use gimli::constants::*;
use gimli::{AttributeValue, RawLocListEntry, Section, SectionId};

use super::edit::{Edit, INDEX_SIZE, set_padded, set_word, word};
use super::{Reader, Unit};
use crate::base::{Addr, OutAddr, coalesce, put_uleb};
use crate::format::debug_sections::Dwarf;
use crate::place::RangeIndex;

/// The size of the header of a DWARF 5 `.debug_rnglists` or `.debug_loclists` table. Its last word counts the offsets
/// that follow.
const HEADER_SIZE: usize = 12;
/// `DW_LLE_GNU_start_length_entry`, of the split location lists that preceded DWARF 5: an index into `.debug_addr`, and
/// a length.
const GNU_START_LENGTH: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListKind {
    Ranges,
    Locations,
}

/// The encoding of a list: address pairs as in DWARF 2 to 4, the GNU extension for split DWARF 4, or DWARF 5's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Pairs,
    GnuSplit,
    Dwarf5,
}

/// How a DIE refers to a list.
#[derive(Clone, Copy)]
pub enum ListReference {
    /// By a section offset, which is stored at this offset in the unit.
    Offset(usize),
    /// By an index into the unit's table of offsets.
    Index(usize),
}

/// A list, as its offset among the unit's new lists.
#[derive(Clone, Copy, Default)]
pub struct List(usize);

pub struct LocationEntry<'a> {
    /// `None` for the default location, which applies wherever no other does.
    pub range: Option<Range<Addr>>,
    pub expression: &'a [u8],
}

pub struct ListWriter {
    kind: ListKind,
    form: Form,
    is_split: bool,
    bytes: Vec<u8>,
    /// The base address in force in the list that is being written.
    origin: Option<OutAddr>,
    offsets: Vec<(usize, List)>,
    table: Vec<List>,
    /// The offset in the unit of its `DW_AT_rnglists_base` or `DW_AT_loclists_base`.
    pub base: Option<usize>,
    /// For [`Form::GnuSplit`], the addresses to add to `.debug_addr`, each with the offset in `bytes` where its index
    /// belongs.
    addresses: Vec<(usize, OutAddr)>,
    scratch: Vec<Range<OutAddr>>,
}

/// Reads a location list. gimli's own iterator drops empty ranges, but gdb uses an empty range at a function's entry,
/// so they are kept here.
pub fn read_locations<'a>(
    dwarf: &Dwarf<'a>,
    unit: &Unit<'a>,
    value: AttributeValue<Reader<'a>>,
) -> Result<Vec<LocationEntry<'a>>> {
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
                // A discarded function has a base near `u64::MAX`, and adding its offsets would wrap round into real
                // code.
                let Some((begin, end)) = base.0.checked_add(begin).zip(base.0.checked_add(end)) else { continue };
                (Some(Addr(begin)..Addr(end)), data)
            }
            RawLocListEntry::StartxEndx { begin, end, data } => (Some(address(begin)?..address(end)?), data),
            RawLocListEntry::StartxLength { begin, length, data } => (sized(address(begin)?, length), data),
            RawLocListEntry::StartEnd { begin, end, data } => (Some(Addr(begin)..Addr(end)), data),
            RawLocListEntry::StartLength { begin, length, data } => (sized(Addr(begin), length), data),
            RawLocListEntry::DefaultLocation { data } => (None, data),
        };
        locations.push(LocationEntry { range, expression: data.0.slice() });
    }
    Ok(locations)
}

impl ListWriter {
    pub fn new(kind: ListKind, version: u16, is_split: bool) -> Self {
        let form = match version {
            5.. => Form::Dwarf5,
            _ if is_split && kind == ListKind::Locations => Form::GnuSplit,
            _ => Form::Pairs,
        };
        let (offsets, table, addresses, scratch) = Default::default();
        // Start with an empty list, for the indices that no DIE uses to point to.
        let bytes = if form == Form::Dwarf5 { vec![0] } else { Vec::new() };
        Self { kind, form, is_split, bytes, origin: None, offsets, table, base: None, addresses, scratch }
    }

    pub fn refer(&mut self, reference: ListReference, list: List) {
        match reference {
            ListReference::Offset(at) => self.offsets.push((at, list)),
            ListReference::Index(index) => {
                self.table.resize(self.table.len().max(index + 1), List::default());
                self.table[index] = list;
            }
        }
    }

    /// Gives `list` an index in a split unit's table of range lists, after all those that its DIEs already use.
    pub fn new_index(&mut self, dwarf: &Dwarf<'_>, list: List) -> usize {
        let old = dwarf.ranges.debug_rnglists().reader().slice();
        let index = self.table.len().max((word(old, HEADER_SIZE - 4).unwrap_or(0) as usize).min(old.len()));
        self.refer(ListReference::Index(index), list);
        index
    }

    /// Writes a list that covers the new copies of the `old` ranges, and whatever remains of the old code. Debuggers
    /// take the first range for a function's entry, so the range that holds the entry is put first.
    pub fn add_ranges(&mut self, addresses: &RangeIndex, old: &[Range<Addr>]) -> List {
        let (list, mut new) = (List(self.bytes.len()), std::mem::take(&mut self.scratch));
        new.clear();
        for range in old {
            addresses.copies(range, &mut new);
        }
        coalesce(&mut new);
        match old.first().and_then(|first| addresses.first_in(first)) {
            Some(entry) => {
                if let Some(first) = new.iter().position(|range| range.contains(&entry)) {
                    new[..=first].rotate_right(1);
                    // Blocks of an inlined function may lie just before its entry.
                    if new[0].start < entry {
                        let before = std::mem::replace(&mut new[0].start, entry)..entry;
                        new.push(before);
                    }
                }
                new.extend(old.iter().flat_map(|range| addresses.remains_in_output(range)));
            }
            None => drop(new.splice(..0, old.iter().flat_map(|range| addresses.remains_in_output(range)))),
        }
        for range in &new {
            self.put_range(range);
        }
        self.scratch = new;
        self.end(list)
    }

    /// Writes a list of ranges of the output.
    pub fn add_output_ranges(&mut self, ranges: &[Range<OutAddr>]) -> List {
        let list = List(self.bytes.len());
        ranges.iter().for_each(|range| self.put_range(range));
        self.end(list)
    }

    pub fn add_locations(&mut self, addresses: &RangeIndex, locations: &[LocationEntry<'_>]) -> Result<List> {
        let (list, mut new) = (List(self.bytes.len()), std::mem::take(&mut self.scratch));
        for LocationEntry { range, expression } in locations {
            new.clear();
            match range {
                Some(range) if range.is_empty() => {
                    let entry = addresses.entry(range.start).filter(|_| range.start == range.end);
                    if let Some(entry) = entry {
                        new.push(entry..entry);
                    } else if range.start == range.end && range.start.0 > 1 {
                        // Linkers put discarded code at 0 or 1.
                        new.push(range.start.in_output()..range.end.in_output());
                    }
                }
                Some(range) => {
                    addresses.copies(range, &mut new);
                    coalesce(&mut new);
                    new.splice(..0, addresses.remains_in_output(range));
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

    fn put_range(&mut self, range: &Range<OutAddr>) {
        let (out, is_ranges) = (&mut self.bytes, self.kind == ListKind::Ranges);
        match self.form {
            Form::Pairs => {
                if self.origin.replace(OutAddr(0)).is_none() {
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
            // Use absolute addresses, because gdb 13 ignores a location list's base address in a split unit.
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
                put_uleb(out, range.start - origin);
                put_uleb(out, range.end - origin);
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
            (ListKind::Ranges, Form::Dwarf5) => SectionId::DebugRngLists,
            (ListKind::Locations, Form::Dwarf5) => SectionId::DebugLocLists,
            (ListKind::Ranges, _) => SectionId::DebugRanges,
            (ListKind::Locations, _) => SectionId::DebugLoc,
        };
        let (mut bytes, mut start) = (self.bytes, 0);
        if self.form == Form::Dwarf5 {
            let table_size = 4 * self.table.len();
            start = HEADER_SIZE + table_size;
            let mut head = vec![0; start];
            set_word(&mut head, 0, start + bytes.len() - 4)?;
            // Version 5, addresses of 8 bytes, and no segment selectors.
            head[4..8].copy_from_slice(&[5, 0, 8, 0]);
            set_word(&mut head, 8, self.table.len())?;
            for (list, at) in self.table.iter().zip((HEADER_SIZE..).step_by(4)) {
                set_word(&mut head, at, table_size + list.0)?;
            }
            bytes.splice(..0, head);
            if let Some(at) = self.base {
                edit.link(at, section, HEADER_SIZE)?;
            }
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
