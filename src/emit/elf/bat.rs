//! The note that lets a recording of the output stand for one of the input. `docs/sampling.md` gives its format.

use std::ops::Range;

use anyhow::{Context, Result};
use object::elf;

use super::sections::Output;
use crate::base::{Addr, put_sleb, put_uleb};
use crate::format::bat::{KIND, OWNER, SECTION, VERSION};
use crate::ir::code::{Origin, Run};
use crate::place::{Layout, Patch};
use crate::program::Program;

const COMPRESSION_LEVEL: i32 = 3;

pub fn section(program: Program<'_>, layout: &Layout<'_>, patches: &[Vec<Patch>; 2]) -> Result<Output> {
    let mut body = Vec::new();
    functions(&mut body, program);
    runs(&mut body, layout, &patches[1]);
    entry_points(&mut body, layout);
    replaced(&mut body, program, layout, patches);

    let mut packer = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
    packer.include_checksum(true)?;
    let contents = [vec![VERSION], packer.compress(&body)?].concat();
    u32::try_from(contents.len()).ok().context("it is too large for -enable-bat")?;
    Ok(Output::unloaded(SECTION, elf::SHT_NOTE, 4, super::notes::encode(OWNER, KIND, &contents)))
}

/// Writes a count and the items, which are in address order and apart. `put` adds what follows an item's address.
fn list<T>(out: &mut Vec<u8>, items: Vec<(Range<Addr>, T)>, mut put: impl FnMut(&mut Vec<u8>, Range<Addr>, T)) {
    put_uleb(out, items.len() as u64);
    let mut end = Addr(0);
    for (range, item) in items {
        put_uleb(out, range.start - std::mem::replace(&mut end, range.end));
        put(out, range, item);
    }
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_uleb(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// The output's symbols would not do: they can be stripped, and namesakes are numbered in address order.
fn functions(out: &mut Vec<u8>, program: Program<'_>) {
    let all = program.functions.ids().zip(program.functions.all()).map(|(id, it)| (it.start..it.limit, (id, it.end)));
    list(out, all.filter(|(range, _)| !range.is_empty()).collect(), |out, range, (id, end)| {
        put_uleb(out, end - range.start);
        put_uleb(out, range.end - end);
        put_bytes(out, &program.names.primary(id));
    });
}

fn runs(out: &mut Vec<u8>, layout: &Layout<'_>, ports: &[Patch]) {
    let mut all = Vec::new();
    let mut add = |run: Run| all.push((run.start..run.start + run.len.into(), run.origin));
    for (owner, fragment) in layout.fragments() {
        layout.moved[owner].lowered.code.runs(fragment, &mut add);
    }
    for port in ports {
        let origin = Origin::added(port.at);
        add(Run { start: port.at, len: port.bytes.size().into(), origin, source: origin });
    }
    all.sort_by_key(|(range, _)| range.start);
    all.dedup_by(|(next, _), (kept, _)| next.start < kept.end);
    let mut expected = Addr(0);
    list(out, all, |out, range, Origin { address, copied, .. }| {
        let len = range.end - range.start;
        put_uleb(out, len << 1 | u64::from(copied));
        put_sleb(out, address.from(expected));
        expected = address + if copied { len } else { 0 };
    });
}

fn entry_points(out: &mut Vec<u8>, layout: &Layout<'_>) {
    let mut all = Vec::new();
    for lowered in layout.moved.iter().map(|moved| &moved.lowered) {
        for &(old, label) in
            lowered.entry_points.iter().filter(|&&(old, label)| lowered.code.origin_of(label) != Some(old))
        {
            let new = lowered.code.address(label);
            all.push((new..new + 1, old));
        }
    }
    all.sort_by_key(|(range, _)| range.start);
    all.dedup_by_key(|(range, _)| range.start);
    list(out, all, |out, _, old| put_uleb(out, old.0));
}

/// The input's code wherever the output has something else, so that the reader can see all of the input's.
fn replaced(out: &mut Vec<u8>, program: Program<'_>, layout: &Layout<'_>, patches: &[Vec<Patch>; 2]) {
    let is_code = |address| program.image.section_at(address).is_some_and(|section| section.is_code());
    let patches = patches.iter().flatten().filter(|patch| is_code(patch.at));
    let patched = patches.map(|patch| patch.at..patch.at + patch.bytes.size().into());
    let reused = layout.old_text.iter().flat_map(|old_text| old_text.spans.iter().cloned());
    let mut all: Vec<_> = patched.chain(reused).map(|range| (range, ())).collect();
    all.sort_by_key(|(range, ())| range.start);
    all.dedup_by(|(next, ()), (kept, ())| {
        let overlaps = next.start < kept.end;
        kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
        overlaps
    });
    list(out, all, |out, range, ()| put_bytes(out, program.image.code(range)));
}
