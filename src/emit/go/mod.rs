//! Makes the tables that tell Go's runtime of the new code. `docs/go.md` describes them.
//!
//! The new table of functions is complete, with the old code's records and all the names, so that tools which read
//! `.gopclntab` need nothing else.

mod function;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::pod::{bytes_of, bytes_of_slice};
use object::{U32, U64};
use rayon::prelude::*;

use self::function::{Described, FIXED_TABLES, describe};
use crate::base::OutAddr;
use crate::format::go::{BUCKET_SIZE, Header, INLINE_TREE, IndexEntry, Record, SUBBUCKETS};
use crate::place::Layout;
use crate::program::elf::LE;
use crate::program::go::Module;

/// The new `.gopclntab`, and where its parts are.
pub struct Tables {
    pub bytes: Vec<u8>,
    pub pc_values: Range<OutAddr>,
    /// The index of functions, and the records after it.
    pub records: Range<OutAddr>,
    /// How many entries the index has, with the one that marks the end.
    pub index_len: u64,
    pub buckets: OutAddr,
    /// The ranges of Go code, old and new. The runtime takes a pc between them for one that is not Go's.
    pub text_sections: Vec<Range<OutAddr>>,
}

/// Makes the tables for the address `start`. `None` if no Go function has moved.
pub fn tables(layout: &Layout<'_>, module: &Module<'_>, start: OutAddr) -> Result<Option<Tables>> {
    let (program, text) = (layout.program, module.text.start.in_output());
    let moved = layout.map.moved().par_iter().map(|moved| {
        program.go_function(program.entry(moved.unit)).map(|old| describe(layout, moved, old)).transpose()
    });
    let described = moved.collect::<Result<Vec<_>>>()?;
    if described.iter().all(Option::is_none) {
        return Ok(None);
    }
    let text_sections = text_sections(layout, module).context("internal error: Go's text has no sections")?;
    let text_end = text_sections.last().map_or(text, |last| last.end);
    ensure!(i32::try_from(text_end - text).is_ok(), "its new code would lie over 2 GiB above its Go code");

    let mut bytes = [module.names, module.pc_values].concat();
    let table_offsets: Vec<_> =
        described.iter().flatten().map(|it| append_tables(&mut bytes, module.names.len(), it)).collect();
    let pc_values = start + module.names.len() as u64..start + bytes.len() as u64;
    align(&mut bytes);

    // The trees come before the index, because the records hold their addresses.
    let trees: Vec<_> = described.iter().flatten().map(|it| start + append(&mut bytes, &it.inline_tree)).collect();
    align(&mut bytes);

    let fragments = || layout.map.fragments().filter(|&(owner, _)| described[owner].is_some());
    let index_len = module.index.len() + fragments().count() + 1;
    let (old_index_size, index_size) = (size_of_val(module.index), index_len * size_of::<IndexEntry>());
    let mut records = [&vec![0; index_size], &module.records[old_index_size..]].concat();
    let mut index = module.index.to_vec();
    for entry in &mut index {
        entry.record.set(LE, entry.record.get(LE) + (index_size - old_index_size) as u32);
    }
    let mut record_offsets = vec![0; described.len()];
    let functions = described.iter().zip(&mut record_offsets).filter_map(|(it, offset)| Some((it.as_ref()?, offset)));
    for ((function, offset), (tables, tree)) in functions.zip(table_offsets.into_iter().zip(trees)) {
        align(&mut records);
        *offset = append(&mut records, &record(function, &tables, tree)) as u32;
        let old_entry = function.old.entry();
        if let Some(old) = module.position_around(old_entry).filter(|_| function.entry == old_entry.in_output()) {
            index[old].record.set(LE, *offset);
        }
    }
    let entry =
        |at: OutAddr, record| IndexEntry { start: U32::new(LE, (at - text) as u32), record: U32::new(LE, record) };
    index.extend(fragments().map(|(owner, fragment)| entry(fragment.address, record_offsets[owner])));
    index.push(entry(text_end, 0));
    records[..index_size].copy_from_slice(bytes_of_slice(&index));
    let records_offset = append(&mut bytes, &records);
    let records = start + records_offset..start + bytes.len() as u64;
    align(&mut bytes);
    let buckets = start + append(&mut bytes, &buckets(&index));
    let is_in_reach = u32::try_from(start + bytes.len() as u64 - module.func_data.in_output()).is_ok();
    ensure!(is_in_reach, "the new tables for Go's runtime would lie over 4 GiB above the old");

    let [function_count, text, functions] = [index_len as u64 - 1, text.0, records_offset].map(|it| U64::new(LE, it));
    let header = Header { function_count, text, functions, ..*module.header };
    bytes[..size_of::<Header>()].copy_from_slice(bytes_of(&header));
    Ok(Some(Tables { bytes, pc_values, records, index_len: index_len as u64, buckets, text_sections }))
}

fn align(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(8), 0);
}

/// Returns where `more` starts.
fn append(bytes: &mut Vec<u8>, more: &[u8]) -> u64 {
    bytes.extend_from_slice(more);
    (bytes.len() - more.len()) as u64
}

/// Returns the offset of each table from `base`, or 0 for one that is absent.
fn append_tables(bytes: &mut Vec<u8>, base: usize, function: &Described<'_>) -> Vec<u32> {
    let offset_of = |table: &Vec<u8>| if table.is_empty() { 0 } else { (append(bytes, table) - base as u64) as u32 };
    function.tables.iter().map(offset_of).collect()
}

fn record(function: &Described<'_>, tables: &[u32], inline_tree: OutAddr) -> Vec<u8> {
    let tables: Vec<_> = tables.iter().map(|&offset| U32::new(LE, offset)).collect();
    let record = Record { stack_depths: tables[0], files: tables[1], lines: tables[2], ..function.record };
    let mut func_data = function.old.func_data.to_vec();
    if !function.inline_tree.is_empty() {
        func_data[INLINE_TREE].set(LE, (inline_tree - function.old.module.func_data.in_output()) as u32);
    }
    [bytes_of(&record), bytes_of_slice(&tables[FIXED_TABLES..]), bytes_of_slice(&func_data)].concat()
}

/// The old sections, and one for each run of Go's fragments that has no other code in it.
fn text_sections(layout: &Layout<'_>, module: &Module<'_>) -> Option<Vec<Range<OutAddr>>> {
    let (program, map) = (layout.program, &layout.map);
    let old = module.text_sections(program.image)?.into_iter();
    let mut sections: Vec<_> = old.map(|it| it.start.in_output()..it.end.min(module.text.end).in_output()).collect();
    let mut is_open = false;
    for (owner, fragment) in map.fragments() {
        let (moved, was_open) = (&map.moved()[owner], is_open);
        let end = fragment.address + moved.lowered.code.size(fragment) + fragment.trailer.into();
        is_open = program.is_go(moved.unit);
        match sections.last_mut() {
            Some(last) if is_open && was_open => last.end = end,
            _ => sections.extend(is_open.then_some(fragment.address..end)),
        }
    }
    Some(sections)
}

/// The runtime's `findfunctab`, which says where in the index to start searching for a pc. It searches upwards, so a
/// start that is too low only costs time.
fn buckets(index: &[IndexEntry]) -> Vec<u8> {
    let (mut bytes, mut position) = (Vec::new(), 0);
    let starts: Vec<u64> = index.iter().map(|entry| entry.start.get(LE).into()).collect();
    let [first, .., end] = starts[..] else { return bytes };
    for bucket in (first..end).step_by(BUCKET_SIZE as usize) {
        let mut base = None;
        for offset in (bucket..bucket + BUCKET_SIZE).step_by((BUCKET_SIZE / SUBBUCKETS) as usize) {
            position += starts[position + 1..starts.len() - 1].iter().take_while(|&&start| start <= offset).count();
            let base = *base.get_or_insert_with(|| {
                bytes.extend((position as u32).to_le_bytes());
                position
            });
            bytes.push(u8::try_from(position - base).unwrap_or(u8::MAX));
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buckets_never_start_a_search_beyond_the_function_sought() {
        let mut rng = fastrand::Rng::with_seed(19);
        for longest in [2, 40, 3000, 20_000] {
            let starts: Vec<u32> =
                (0..600).scan(0, |next, _| Some(std::mem::replace(next, *next + rng.u32(1..=longest)))).collect();
            let index: Vec<_> =
                starts.iter().map(|&start| IndexEntry { start: U32::new(LE, start), record: U32::default() }).collect();
            let buckets = buckets(&index);
            for pc in (0..500).map(|_| rng.u32(..starts[599])) {
                let (base, steps) = buckets[pc as usize / 4096 * 20..].split_first_chunk().unwrap();
                let step = steps[pc as usize % 4096 / 256];
                let found = u32::from_le_bytes(*base) as usize + usize::from(step);
                let function_at = |pc| starts.partition_point(|&start| start <= pc) - 1;
                assert!(found <= function_at(pc));
                assert!(step == u8::MAX || found == function_at(pc - pc % 256));
            }
        }
    }
}
