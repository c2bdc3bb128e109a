//! Updates `.debug_aranges` and `.gdb_index`, which map addresses to compilation units. What the indexes say of
//! names stays right, because no DIE moves, but they must learn of the units that are added.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::{DebugAranges, SectionId};

use super::addresses_of;
use super::edit::{set_word, word};
use super::names::{Name, extend_gdb_symbols};
use crate::base::{Addr, OutAddr, coalesce};
use crate::format::debug_sections::DebugSections;
use crate::place::RangeIndex;

pub const GDB_INDEX: &str = ".gdb_index";

/// A compilation unit that the input did not have.
pub struct AddedUnit {
    /// Its bytes in `.debug_info`.
    pub place: Range<usize>,
    pub ranges: Vec<Range<OutAddr>>,
    /// The offsets of the units that it has functions from.
    pub sources: Vec<usize>,
}

fn moved(addresses: &RangeIndex, old: impl Iterator<Item = Range<Addr>>) -> Vec<Range<OutAddr>> {
    let mut ranges = Vec::new();
    for range in old.filter(|range| range.start != Addr(0)) {
        addresses.copies(&range, &mut ranges);
        ranges.extend(addresses.remains_in_output(&range));
    }
    coalesce(&mut ranges);
    ranges
}

/// The new `.debug_aranges`. `units` are the sorted offsets of the compilation units that have changed.
pub fn address_ranges(
    sections: &DebugSections<'_>,
    addresses: &RangeIndex,
    units: &[usize],
    added: &[AddedUnit],
) -> Result<Option<Vec<u8>>> {
    let (section, mut out) = (sections.reader(SectionId::DebugAranges, ""), Vec::new());
    for header in DebugAranges::from(section).headers() {
        let header = header?;
        let size = header.length() + usize::from(header.encoding().format.initial_length_size());
        let unit = header.debug_info_offset().0;
        if units.binary_search(&unit).is_err() {
            out.extend(&section.slice()[header.offset().0..][..size]);
            continue;
        }
        let old = header.entries().map(|entry| Ok(addresses_of(entry?.range()))).collect::<Result<Vec<_>>>()?;
        put_address_set(&mut out, unit, &moved(addresses, old.into_iter()))?;
    }
    if out.is_empty() {
        return Ok(None);
    }
    let mut with_code = added.iter().filter(|unit| !unit.ranges.is_empty());
    with_code.try_for_each(|unit| put_address_set(&mut out, unit.place.start, &unit.ranges))?;
    Ok(Some(out))
}

fn put_address_set(out: &mut Vec<u8>, unit: usize, ranges: &[Range<OutAddr>]) -> Result<()> {
    // The header is padded to the size of an entry, and an empty entry ends the set.
    let mut set = vec![0; 16];
    set_word(&mut set, 0, 16 * (ranges.len() + 2) - 4)?;
    set_word(&mut set, 6, unit)?;
    // Version 2, and addresses of 8 bytes.
    (set[4], set[10]) = (2, 8);
    out.extend(set);
    out.extend(ranges.iter().flat_map(|it| [it.start.0, it.end - it.start]).chain([0, 0]).flat_map(u64::to_le_bytes));
    Ok(())
}

/// The new `.gdb_index`, in which the address area changes, and the added units are listed. The header's words are the version, and then the
/// offsets of the list of units, the list of type units, the address area, and the parts that follow it.
pub fn gdb_index(
    sections: &DebugSections<'_>,
    addresses: &RangeIndex,
    units: &[usize],
    added: &[AddedUnit],
    names: &[Name],
) -> Result<Option<Vec<u8>>> {
    // An entry of the address area: two addresses and a unit's index.
    const ENTRY_SIZE: usize = 20;
    let index = sections.get(GDB_INDEX);
    let Some(version) = word(index, 0) else { return Ok(None) };
    ensure!((5..=9).contains(&version), "it has the unknown version {version}");
    let words = if version < 9 { 6 } else { 7 };
    let header: Option<Vec<_>> = (0..words).map(|at| Some(word(index, 4 * at)? as usize)).collect();
    let header = header.filter(|it| it[1] >= 4 * words && it[1..].is_sorted() && it[words - 1] <= index.len());
    let header = header.context("its header is damaged")?;

    let number = |bytes: &[u8]| bytes.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    let (unit_list, mut out) = (index[header[1]..header[2]].as_chunks::<16>().0, index[..header[2]].to_vec());
    out.extend(added.iter().flat_map(|it| [it.place.start, it.place.len()]).flat_map(|it| (it as u64).to_le_bytes()));
    (2..4).try_for_each(|at| set_word(&mut out, 4 * at, header[at] + 16 * added.len()))?;
    out.extend(&index[header[2]..header[3]]);
    let put_range = |out: &mut Vec<u8>, range: &Range<OutAddr>, unit: u32| {
        out.extend([range.start.0, range.end.0].into_iter().flat_map(u64::to_le_bytes).chain(unit.to_le_bytes()));
    };
    for entries in index[header[3]..header[4]].as_chunks::<ENTRY_SIZE>().0.chunk_by(|a, b| a[16..] == b[16..]) {
        let unit = word(&entries[0], 16).unwrap_or(0);
        if unit_list.get(unit as usize).is_none_or(|it| units.binary_search(&(number(it) as usize)).is_err()) {
            out.extend(entries.as_flattened());
            continue;
        }
        for range in moved(addresses, entries.iter().map(|it| Addr(number(it))..Addr(number(&it[8..])))) {
            put_range(&mut out, &range, unit);
        }
    }
    for (unit, number) in added.iter().zip(unit_list.len() as u32..) {
        unit.ranges.iter().for_each(|range| put_range(&mut out, range, number));
    }
    let end = out.len();
    (4..words).try_for_each(|at| set_word(&mut out, 4 * at, header[at] - header[4] + end))?;
    let (mut symbols, mut pool) = (index[header[4]..header[5]].to_vec(), index[header[words - 1]..].to_vec());
    if !added.is_empty() {
        let offsets: Vec<_> = unit_list.iter().map(|it| number(it) as usize).collect();
        extend_gdb_symbols(&mut symbols, &mut pool, &offsets, added, names)?;
    }
    out.extend([&symbols, &index[header[5]..header[words - 1]], &pool].concat());
    Ok(Some(out))
}
