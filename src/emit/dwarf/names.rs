//! Enters the names of added units in `.debug_names` and `.gdb_index`. A debugger that has an index reads only the units
//! that it leads to, so a breakpoint on a function would otherwise miss the code that they describe.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use gimli::constants::*;
use gimli::{AttributeValue, DebugInfoOffset, DebuggingInformationEntry, Dwarf, SectionId};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::edit::{set_word, word};
use super::indexes::{AddedUnit, GDB_INDEX};
use super::{Reader, Unit};
use crate::base::{put_uleb, reader, string_at};
use crate::format::debug_sections::DebugSections;

pub const DEBUG_NAMES: &str = ".debug_names";

/// A name by which a DIE of an added unit can be looked up.
pub struct Name {
    text: Box<[u8]>,
    /// Where the text is in `.debug_str`.
    string: u32,
    tag: DwTag,
    /// The index among the added units, and the DIE's offset in that one.
    unit: u32,
    entry: u32,
}

/// Reads the names from the output's sections, if it has an index to put them in.
pub fn read(sections: &DebugSections<'_>, changed: &BTreeMap<&str, Vec<u8>>, added: &[AddedUnit]) -> Result<Vec<Name>> {
    if [DEBUG_NAMES, GDB_INDEX].iter().all(|name| sections.get(name).is_empty()) {
        return Ok(Vec::new());
    }
    let section = |id: SectionId| reader(changed.get(id.name()).map_or(sections.get(id.name()), |it| it));
    let dwarf = Dwarf::load(|id| anyhow::Ok(section(id)))?;
    let by_unit = added.par_iter().enumerate().map(|(index, added)| {
        let unit = dwarf.unit(dwarf.debug_info.header_from_offset(DebugInfoOffset(added.place.start))?)?;
        let (mut entries, mut names) = (unit.entries(), Vec::new());
        while let Some(entry) = entries.next_dfs()? {
            if !is_indexed(entry) {
                continue;
            }
            let [name, linkage_name] = [DW_AT_name, DW_AT_linkage_name].map(|it| inherited_string(&unit, entry, it));
            for string in name.into_iter().chain(linkage_name.filter(|&it| Some(it) != name)) {
                let text = string_at(section(SectionId::DebugStr).slice(), string).into();
                names.push(Name { text, string, tag: entry.tag, unit: index as u32, entry: entry.offset.0 as u32 });
            }
        }
        Ok(names)
    });
    Ok(by_unit.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// Whether DWARF 5 wants this DIE in a name index.
fn is_indexed(entry: &DebuggingInformationEntry<Reader<'_>>) -> bool {
    match entry.tag {
        _ if entry.has_attr(DW_AT_declaration) => false,
        DW_TAG_subprogram | DW_TAG_inlined_subroutine => entry.has_attr(DW_AT_ranges),
        DW_TAG_label => entry.has_attr(DW_AT_low_pc),
        DW_TAG_variable => entry.attr(DW_AT_location).and_then(|it| it.exprloc_value()).is_some_and(|it| {
            let is_thread_local = [DW_OP_form_tls_address.0, DW_OP_GNU_push_tls_address.0].map(Some);
            it.0.first() == Some(&DW_OP_addr.0) || is_thread_local.contains(&it.0.last().copied())
        }),
        DW_TAG_namespace | DW_TAG_base_type | DW_TAG_typedef | DW_TAG_enumeration_type | DW_TAG_pointer_type => true,
        _ => false,
    }
}

/// The offset of a string that a DIE has, or takes from its abstract origin or its specification.
fn inherited_string<'a>(unit: &Unit<'a>, entry: &DebuggingInformationEntry<Reader<'a>>, name: DwAt) -> Option<u32> {
    /// A concrete function, an abstract one and a declaration make three.
    const LONGEST_CHAIN: usize = 8;
    let chain = std::iter::successors(Some(entry.clone()), |entry| {
        match entry.attr_value(DW_AT_abstract_origin).or(entry.attr_value(DW_AT_specification))? {
            AttributeValue::UnitRef(offset) => unit.entry(offset).ok(),
            _ => None,
        }
    });
    chain.take(LONGEST_CHAIN).find_map(|entry| match entry.attr_value(name)? {
        AttributeValue::DebugStrRef(offset) => Some(offset.0 as u32),
        _ => None,
    })
}

/// The new `.debug_names`: the input's indexes, and one more for the added units.
pub fn debug_names(sections: &DebugSections<'_>, added: &[AddedUnit], names: &[Name]) -> Result<Option<Vec<u8>>> {
    let old = sections.get(DEBUG_NAMES);
    if old.is_empty() || added.is_empty() {
        return Ok(None);
    }
    let mut by_text = BTreeMap::<_, Vec<_>>::new();
    names.iter().for_each(|name| by_text.entry(&name.text[..]).or_default().push(name));
    let mut buckets = vec![0; by_text.len().div_ceil(2).max(1)];
    let mut rows: Vec<_> = by_text.into_iter().map(|(text, names)| (folded_hash(text), names)).collect();
    rows.sort_by_key(|&(hash, _)| (hash as usize % buckets.len(), hash));

    // A tag serves as the code of its own abbreviation.
    let mut abbreviations = Vec::new();
    for tag in names.iter().map(|name| name.tag.0).collect::<BTreeSet<_>>() {
        let fields = [DW_IDX_compile_unit.0, DW_FORM_data4.0, DW_IDX_die_offset.0, DW_FORM_ref4.0];
        [tag, tag].iter().chain(&fields).chain(&[0, 0]).for_each(|&it| put_uleb(&mut abbreviations, it.into()));
    }
    abbreviations.push(0);
    let (mut pool, mut starts, bucket_count) = (Vec::new(), Vec::new(), buckets.len());
    for ((hash, names), number) in rows.iter().zip(1..) {
        let bucket = &mut buckets[*hash as usize % bucket_count];
        *bucket = if *bucket == 0 { number } else { *bucket };
        starts.push(pool.len() as u32);
        for name in names {
            put_uleb(&mut pool, name.tag.0.into());
            pool.extend([name.unit, name.entry].into_iter().flat_map(u32::to_le_bytes));
        }
        pool.push(0);
    }

    // The length, the version, the counts of units, of two kinds of type units, of buckets and of names, and the sizes
    // of the abbreviations and of the augmentation.
    let header = [0, 5, added.len(), 0, 0, bucket_count, rows.len(), abbreviations.len(), 0];
    let words = header.into_iter().chain(added.iter().map(|it| it.place.start)).map(|it| it as u32).chain(buckets);
    let words = words.chain(rows.iter().map(|it| it.0)).chain(rows.iter().map(|it| it.1[0].string)).chain(starts);
    let mut index: Vec<_> = words.flat_map(u32::to_le_bytes).chain(abbreviations).chain(pool).collect();
    let length = index.len() - 4;
    set_word(&mut index, 0, length)?;
    Ok(Some([old, &index].concat()))
}

fn folded_hash(text: &[u8]) -> u32 {
    text.to_lowercase().iter().fold(5381, |hash: u32, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()))
}

/// Makes each symbol of a `.gdb_index` lead also to the added units that have a copy of it. `units` are the offsets of
/// the input's units. A symbol is two offsets into the pool: of its name, and of a counted list of words, each with a
/// unit's number and the kind of symbol.
pub fn extend_gdb_symbols(
    symbols: &mut [u8],
    pool: &mut Vec<u8>,
    units: &[usize],
    added: &[AddedUnit],
    names: &[Name],
) -> Result<()> {
    const NUMBER: u32 = 0xff_ffff;
    let mut copies = FxHashMap::<_, BTreeSet<_>>::default();
    for name in
        names.iter().filter(|it| matches!(it.tag, DW_TAG_subprogram | DW_TAG_inlined_subroutine | DW_TAG_variable))
    {
        copies.entry(stem(&name.text)).or_default().insert(name.unit);
    }
    let (old, mut renumbered) = (pool.clone(), FxHashSet::default());
    for symbol in symbols.as_chunks_mut::<8>().0.iter_mut().filter(|it| **it != [0; 8]) {
        let [name, list] = [0, 4].map(|at| word(symbol, at).unwrap_or(0));
        let places = (list as usize + 4..).step_by(4).take(word(&old, list as usize).unwrap_or(0) as usize);
        let entries = places.map(|at| word(&old, at)).collect::<Option<Vec<_>>>().context("a symbol is damaged")?;
        // Type units are numbered after all others.
        let shift = |&entry: &u32| match (entry & NUMBER) as usize {
            number if number < units.len() => entry,
            _ => entry.wrapping_add(added.len() as u32),
        };
        let mut new: Vec<_> = entries.iter().map(shift).collect();
        if renumbered.insert(list) {
            (list as usize + 4..).step_by(4).zip(&new).try_for_each(|(at, &it)| set_word(pool, at, it as usize))?;
        }
        for &unit in copies.get(&stem(string_at(&old, name))).into_iter().flatten() {
            let sources = &added[unit as usize].sources;
            let is_source =
                |entry: &&u32| units.get((**entry & NUMBER) as usize).is_some_and(|it| sources.contains(it));
            new.extend(entries.iter().find(is_source).map(|entry| entry & !NUMBER | (units.len() as u32 + unit)));
        }
        if new.len() > entries.len() {
            pool.resize(pool.len().next_multiple_of(4), 0);
            set_word(symbol, 4, pool.len())?;
            pool.extend([new.len() as u32].into_iter().chain(new).flat_map(u32::to_le_bytes));
        }
    }
    Ok(())
}

/// A name without its scopes and its arguments, which each maker of an index spells in its own way. All operators have
/// one stem. A symbol that leads to a unit in vain costs only time.
fn stem(name: &[u8]) -> Vec<u8> {
    if name.contains_str("operator") {
        return b"operator".into();
    }
    let (mut depth, mut stem) = (0, Vec::new());
    for (at, &byte) in name.iter().enumerate() {
        match byte {
            b'<' | b'(' | b'[' => depth += 1,
            b'>' if name[..at].ends_with(b"-") => {}
            b'>' | b')' | b']' => depth -= 1,
            b':' if depth == 0 => stem.clear(),
            _ if depth == 0 => stem.push(byte),
            _ => {}
        }
    }
    stem
}
