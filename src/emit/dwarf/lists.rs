//! Writes a compilation unit's new range lists and location lists.
//!
//! They are most of what moved code adds to debug information, so equal lists are written once, and the entries of
//! discarded functions are left out. No byte lies between two lists, because readelf warns of such a hole.

use std::ops::Range;

use anyhow::{Context, Result};
use gimli::constants::*;
use gimli::{AttributeValue, Encoding, Format, RawLocListEntry, Section, SectionId};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::edit::{Edit, INDEX_SIZE, set_length, set_padded, set_word, word};
use super::{Reader, Unit};
use crate::base::{Addr, OutAddr, coalesce, put_uleb};
use crate::format::debug_sections::Dwarf;
use crate::place::RangeIndex;

/// The size of the header of a DWARF 5 `.debug_rnglists` or `.debug_loclists` table, after its length. Its last word
/// counts the offsets that follow.
const HEADER_SIZE: usize = 8;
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
#[derive(Clone, Copy)]
pub struct List(usize);

pub struct LocationEntry<'a> {
    /// `None` for the default location, which applies wherever no other does.
    pub range: Option<Range<Addr>>,
    pub expression: &'a [u8],
}

pub struct ListWriter {
    kind: ListKind,
    form: Form,
    format: Format,
    is_split: bool,
    bytes: Vec<u8>,
    /// The lists so far, by a hash of their bytes.
    written: FxHashMap<u64, List>,
    /// The unit's base address, if every reader agrees on it. Pairs of addresses count from there.
    pub unit_base: Option<OutAddr>,
    /// The base address that the list which is being written has set.
    origin: Option<OutAddr>,
    offsets: Vec<(usize, List)>,
    table: Vec<Option<List>>,
    /// Whether the table has even the lists that DIEs refer to by offset.
    pub indexes_all: bool,
    /// Whether locations are given for new code alone.
    pub omits_old_code: bool,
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

/// Sets `new` to the new copies of the `old` ranges, and whatever remains of the old code. Debuggers take the first range
/// for a function's entry, so the range that holds the entry is put first.
pub fn new_ranges(addresses: &RangeIndex, old: &[Range<Addr>], new: &mut Vec<Range<OutAddr>>) {
    new.clear();
    old.iter().for_each(|range| addresses.copies(range, new));
    coalesce(new);
    let live = old.iter().filter(|range| !addresses.is_discarded(range));
    let remains = live.flat_map(|range| addresses.remains_in_output(range));
    let Some(entry) = old.first().and_then(|first| addresses.first_in(first)) else {
        return drop(new.splice(..0, remains));
    };
    if let Some(first) = new.iter().position(|range| range.contains(&entry)) {
        new[..=first].rotate_right(1);
        // Blocks of an inlined function may lie just before its entry.
        if new[0].start < entry {
            let before = std::mem::replace(&mut new[0].start, entry)..entry;
            new.push(before);
        }
    }
    new.extend(remains);
}

impl ListWriter {
    pub fn new(kind: ListKind, Encoding { version, format, .. }: Encoding, is_split: bool) -> Self {
        let form = match version {
            5.. => Form::Dwarf5,
            _ if is_split && kind == ListKind::Locations => Form::GnuSplit,
            _ => Form::Pairs,
        };
        let (bytes, written, offsets, table, addresses, scratch) = Default::default();
        let (unit_base, origin, base) = (None, None, None);
        Self {
            kind,
            form,
            format,
            is_split,
            bytes,
            written,
            unit_base,
            origin,
            offsets,
            table,
            indexes_all: false,
            omits_old_code: false,
            base,
            addresses,
            scratch,
        }
    }

    /// Whether this reference leads to a new list already, as an index that several DIEs use may.
    pub fn has(&self, reference: ListReference) -> bool {
        matches!(reference, ListReference::Index(index) if self.table.get(index).is_some_and(Option::is_some))
    }

    pub fn refer(&mut self, reference: ListReference, list: List) {
        match reference {
            ListReference::Offset(at) => {
                self.offsets.push((at, list));
                self.table.extend(self.indexes_all.then_some(Some(list)));
            }
            ListReference::Index(index) => {
                self.table.resize(self.table.len().max(index + 1), None);
                self.table[index] = Some(list);
            }
        }
    }

    /// Gives `list` an index in the unit's table of range lists, after all those that its DIEs already use.
    pub fn new_index(&mut self, dwarf: &Dwarf<'_>, unit: &Unit<'_>, list: List) -> usize {
        let old = dwarf.ranges.debug_rnglists().reader().slice();
        let count = unit.rnglists_base.0.checked_sub(4).and_then(|at| word(old, at)).unwrap_or(0);
        let index = self.table.len().max((count as usize).min(old.len()));
        self.refer(ListReference::Index(index), list);
        index
    }

    /// Writes a list of the [`new_ranges`] of `old`.
    pub fn add_ranges(&mut self, addresses: &RangeIndex, old: &[Range<Addr>]) -> List {
        let mut new = std::mem::take(&mut self.scratch);
        new_ranges(addresses, old, &mut new);
        let list = self.add_output_ranges(&new);
        self.scratch = new;
        list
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
                Some(range) if addresses.is_discarded(range) => {}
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
                    new.splice(..0, addresses.remains_in_output(range).filter(|_| !self.omits_old_code));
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
                // A pair of zeros would end the list.
                let usable = self.origin.or(self.unit_base).filter(|&base| base <= range.start && base < range.end);
                let origin = usable.unwrap_or_else(|| {
                    out.extend([u64::MAX, 0].into_iter().flat_map(u64::to_le_bytes));
                    *self.origin.insert(OutAddr(0))
                });
                out.extend([range.start - origin, range.end - origin].into_iter().flat_map(u64::to_le_bytes));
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
        // readelf expects one location list of DWARF 5 for each index, and the split form has addresses of its own.
        if self.kind == ListKind::Locations && self.form != Form::Pairs {
            return list;
        }
        let (before, own) = self.bytes.split_at(list.0);
        let twin = *self.written.entry(xxh3_64(own)).or_insert(list);
        if !before[twin.0..].starts_with(own) {
            return list;
        }
        self.bytes.truncate(list.0);
        twin
    }

    pub fn finish(mut self, edit: &mut Edit) -> Result<()> {
        if self.offsets.is_empty() && self.table.is_empty() && self.base.is_none() {
            return Ok(());
        }
        // An index that no DIE uses gets an empty list.
        let table = std::mem::take(&mut self.table).into_iter();
        let table: Vec<_> = table.map(|list| list.unwrap_or_else(|| self.end(List(self.bytes.len())))).collect();
        let section = match (self.kind, self.form) {
            (ListKind::Ranges, Form::Dwarf5) => SectionId::DebugRngLists,
            (ListKind::Locations, Form::Dwarf5) => SectionId::DebugLocLists,
            (ListKind::Ranges, _) => SectionId::DebugRanges,
            (ListKind::Locations, _) => SectionId::DebugLoc,
        };
        let (mut bytes, mut start) = (self.bytes, 0);
        if self.form == Form::Dwarf5 {
            let (fields, width) = (usize::from(self.format.initial_length_size()), self.format.word_size().into());
            let (header_size, table_size) = (fields + HEADER_SIZE, width * table.len());
            start = header_size + table_size;
            bytes.splice(..0, vec![0; start]);
            set_length(&mut bytes, self.format)?;
            // Version 5, addresses of 8 bytes, and no segment selectors.
            bytes[fields..][..4].copy_from_slice(&[5, 0, 8, 0]);
            set_word(&mut bytes, fields + 4, table.len())?;
            for (list, at) in table.iter().zip((header_size..).step_by(width)) {
                set_word(&mut bytes, at, table_size + list.0)?;
            }
            if let Some(at) = self.base {
                edit.link(at, section, header_size)?;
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
