//! The address translation (BAT) note, with which a recording of the output becomes a profile of the input.
//! `docs/sampling.md` gives its format.

use std::ops::Range;

use anyhow::{Context, Result};
use object::elf;

use super::sections::Output;
use crate::base::{Addr, put_sleb, put_uleb};
use crate::format::bat::{KIND, OWNER, SECTION, VERSION};
use crate::ir::code::Origin;
use crate::place::{AddressMap, Layout, Patch, Patches};
use crate::program::Program;

/// zstd's default.
const COMPRESSION_LEVEL: i32 = 3;

pub fn section(layout: &Layout<'_>, patches: &Patches) -> Result<Output> {
    let mut body = Vec::new();
    put_functions(&mut body, layout.program);
    put_runs(&mut body, &layout.map, &patches.ports);
    put_entry_points(&mut body, &layout.map);
    put_replaced_code(&mut body, layout, patches);

    let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
    compressor.include_checksum(true)?;
    let contents = [vec![VERSION], compressor.compress(&body)?].concat();
    u32::try_from(contents.len()).ok().context("it is too large for -enable-bat")?;
    Ok(Output::unloaded(SECTION, elf::SHT_NOTE, 4, super::notes::encode(OWNER, KIND, &contents)))
}

/// Each list in the note is sorted, and gives an item's start as its distance from the end of the item before.
fn put_gap(out: &mut Vec<u8>, last_end: &mut u64, item: Range<u64>) {
    put_uleb(out, item.start.wrapping_sub(*last_end));
    *last_end = item.end;
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_uleb(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// The input's functions. The output's symbols would not do: they can be stripped, and local functions of one name are
/// numbered in address order, which has changed.
fn put_functions(out: &mut Vec<u8>, program: Program<'_>) {
    let all = || program.functions.ids().zip(program.functions.all()).filter(|(_, it)| it.start < it.limit);
    put_uleb(out, all().count() as u64);
    let mut last_end = 0;
    for (id, function) in all() {
        put_gap(out, &mut last_end, function.start.0..function.limit.0);
        put_uleb(out, function.end - function.start);
        put_uleb(out, function.limit - function.end);
        put_bytes(out, &program.names.primary(id));
    }
}

/// Each run of new code and each port, with the input address that it stands for.
fn put_runs(out: &mut Vec<u8>, map: &AddressMap<'_>, ports: &[Patch]) {
    let mut all = Vec::new();
    for (owner, fragment) in map.fragments() {
        map.moved()[owner]
            .lowered
            .code
            .runs(fragment, |run| all.push((run.start..run.start + run.len.into(), run.origin)));
    }
    for port in ports {
        let start = port.at.in_output();
        all.push((start..start + port.bytes.size().into(), Origin::added(port.at)));
    }
    all.sort_by_key(|(range, _)| range.start);
    all.dedup_by(|(next, _), (kept, _)| next.start < kept.end);

    put_uleb(out, all.len() as u64);
    let (mut last_end, mut expected) = (0, Addr(0));
    for (range, Origin { address, copied, .. }) in all {
        let len = range.end - range.start;
        put_gap(out, &mut last_end, range.start.0..range.end.0);
        put_uleb(out, len << 1 | u64::from(copied));
        put_sleb(out, address.from(expected));
        expected = address + if copied { len } else { 0 };
    }
}

/// The entry points whose first new instruction stands for some other input address.
fn put_entry_points(out: &mut Vec<u8>, map: &AddressMap<'_>) {
    let mut all = Vec::new();
    for lowered in map.moved().iter().map(|moved| &moved.lowered) {
        let (code, mut runs) = (&lowered.code, Vec::new());
        code.fragments.iter().for_each(|fragment| code.runs(fragment, |run| runs.push(run)));
        runs.sort_by_key(|run| run.start);
        for &(old, label) in &lowered.entry_points {
            let new = code.address(label);
            let run = runs[..runs.partition_point(|run| run.start <= new)].last();
            if run.is_none_or(|run| { run.source.advanced((new - run.start) as u32).address } != old) {
                all.push((new, old));
            }
        }
    }
    all.sort_by_key(|&(new, _)| new);
    all.dedup_by_key(|&mut (new, _)| new);

    put_uleb(out, all.len() as u64);
    let mut last_end = 0;
    for (new, old) in all {
        put_gap(out, &mut last_end, new.0..(new + 1).0);
        put_uleb(out, old.0);
    }
}

/// The input's code wherever the output has something else, so that the reader can see all of the input's.
fn put_replaced_code(out: &mut Vec<u8>, layout: &Layout<'_>, patches: &Patches) {
    let image = layout.program.image;
    let in_code = patches.in_input().filter(|patch| image.section_at(patch.at).is_some_and(|it| it.is_code()));
    let patched = in_code.map(|patch| patch.at..patch.at + patch.bytes.size().into());
    let mut all: Vec<_> = patched.chain(layout.old_code.overwritten.iter()).collect();
    // Ranges that only touch stay apart, because they may lie in two sections.
    all.sort_by_key(|range| range.start);
    all.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });

    put_uleb(out, all.len() as u64);
    let mut last_end = 0;
    for range in all {
        put_gap(out, &mut last_end, range.start.0..range.end.0);
        put_bytes(out, image.code(range));
    }
}
