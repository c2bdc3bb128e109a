//! The section that tells the verifier where new code came from. `docs/verify.md` gives its format.

use object::elf;
use rayon::prelude::*;

use super::sections::Output;
use crate::base::{Addr, OutAddr, put_sleb, put_uleb};
use crate::format::verifier_map::{
    BOUND_CALLS, COMPRESSED_VERSION, CONTINUATIONS, FOLDS, HOT_BOUNDS, INLINED_FRAMES, OLD_DEBUG_INFO, ORIGINAL_ID,
    OVERWRITTEN, REPLACEMENTS, SECTION, SHARED_TRAP, START_HOOK, VERSION,
};
use crate::ir::code::{Fragment, Target};
use crate::optimize::Moved;
use crate::optimize::passes::Folds;
use crate::options::Options;
use crate::place::{AddressMap, Layout, Patches, RangeIndex};
use crate::program::Program;

/// `has_old_debug_info` says that some debug information could not be updated. The map of an instrumented file only
/// says that it is one.
pub fn section(
    layout: &Layout<'_>,
    folds: &Folds,
    patches: &Patches,
    has_old_debug_info: bool,
    options: &Options,
) -> Output {
    let is_instrumented = layout.runtime.is_some();
    let mut out = vec![VERSION, is_instrumented.into()];
    if !is_instrumented {
        put_fragments(&mut out, layout);
        put_entry_points(&mut out, &layout.map);
        put_jump_tables(&mut out, layout);
        put_patches(&mut out, layout, patches);
        put_pass_records(&mut out, layout, folds);
        put_placement_records(&mut out, layout);
        let id = layout.program.image.build_id().unwrap_or_default();
        put_record(&mut out, ORIGINAL_ID, (0..).zip(id).flat_map(|(index, &byte)| [index, byte.into()]));
        if options.changes.bind_own_calls {
            put_record(&mut out, BOUND_CALLS, [0, 0]);
        }
        if has_old_debug_info {
            put_record(&mut out, OLD_DEBUG_INFO, [0, 0]);
        }
        if layout.map.moved().par_iter().any(RangeIndex::has_inlined_code) {
            put_record(&mut out, INLINED_FRAMES, [0, 0]);
        }
    }
    Output::unloaded(SECTION, elf::SHT_PROGBITS, 1, compressed(&out).unwrap_or(out))
}

/// GNU strip keeps the map, which can be a quarter of all that an output adds to its input.
fn compressed(map: &[u8]) -> Option<Vec<u8>> {
    /// A smaller map would save less than a page.
    const LEAST_SIZE: usize = 16 << 10;
    let (&[_, kind], body) = map.split_first_chunk().filter(|_| map.len() >= LEAST_SIZE)?;
    let body = zstd::bulk::compress(body, zstd::DEFAULT_COMPRESSION_LEVEL).ok()?;
    Some([&[COMPRESSED_VERSION, kind], &body[..]].concat())
}

fn put_fragments(out: &mut Vec<u8>, layout: &Layout<'_>) {
    let fragments: Vec<_> = layout.map.fragments().collect();
    let encoded =
        fragments.par_iter().map(|&(owner, it)| encode_fragment(layout.program, &layout.map.moved()[owner], it));
    put_uleb(out, fragments.len() as u64);
    for bytes in encoded.collect::<Vec<_>>() {
        out.extend(bytes);
    }
}

fn encode_fragment(program: Program<'_>, moved: &Moved, fragment: &Fragment) -> Vec<u8> {
    let (mut out, mut next) = (Vec::new(), program.entry(moved.unit));
    put_uleb(&mut out, fragment.address.0);
    put_uleb(&mut out, next.0);
    moved.lowered.code.runs(fragment, |run| {
        put_uleb(&mut out, u64::from(run.len) << 1 | u64::from(run.origin.copied));
        put_sleb(&mut out, { run.origin.address }.from(next));
        next = run.origin.address + if run.origin.copied { run.len.into() } else { 0 };
    });
    out.push(0);
    out
}

fn put_entry_points(out: &mut Vec<u8>, map: &AddressMap<'_>) {
    let all: Vec<_> = map.moved().iter().flat_map(|moved| &moved.lowered.entry_points).map(|&(old, _)| old).collect();
    let all: Vec<_> = all.par_iter().map(|&old| (old, map.code(old), map.is_redirected(old))).collect();
    put_uleb(out, all.len() as u64);
    let (mut last_old, mut last_new) = (Addr(0), OutAddr(0));
    for (old, new, is_redirected) in all {
        put_sleb(out, old.from(last_old) << 1 | i64::from(is_redirected));
        put_sleb(out, new.from(last_new));
        (last_old, last_new) = (old, new);
    }
}

fn put_jump_tables(out: &mut Vec<u8>, layout: &Layout<'_>) {
    put_uleb(out, layout.map.moved().iter().map(|moved| moved.lowered.tables.len() as u64).sum());
    for (owner, moved) in layout.map.moved().iter().enumerate() {
        let entry = layout.program.entry(moved.unit);
        for (table, index) in moved.lowered.tables.iter().zip(0..) {
            let (dispatch, copy) = (&table.dispatch, layout.linker().resolve(owner, Target::Table(index)));
            for number in [entry.0, dispatch.table.0, copy.0, dispatch.anchor.0, table.len.into()] {
                put_uleb(out, number);
            }
            out.extend([dispatch.entry.bits / 8, dispatch.entry.signed.into(), dispatch.shift]);
        }
    }
}

/// Two lists of the patches that lie in the input's code sections: the changed references, and the ports.
fn put_patches(out: &mut Vec<u8>, layout: &Layout<'_>, patches: &Patches) {
    let [mut references, ports] = [&patches.references, &patches.ports].map(|list| {
        let in_code =
            list.iter().filter(|patch| layout.program.image.section_at(patch.at).is_some_and(|it| it.is_code()));
        in_code.map(|patch| (patch.at.in_output(), patch.bytes.size())).collect::<Vec<_>>()
    });
    let over_old_text = patches.in_copies.iter().take_while(|patch| patch.at < layout.regions.code.start);
    references.extend(over_old_text.map(|patch| (patch.at, patch.bytes.size())));
    references.sort_by_key(|&(at, _)| at);
    for list in [references, ports] {
        put_uleb(out, list.len() as u64);
        let mut last = OutAddr(0);
        for (at, size) in list {
            put_uleb(out, at - last);
            out.push(size);
            last = at;
        }
    }
}

/// What the passes did besides copying code.
fn put_pass_records(out: &mut Vec<u8>, layout: &Layout<'_>, folds: &Folds) {
    put_record(out, FOLDS, folds.pairs().flat_map(|pair| [pair.0, pair.1]).map(|unit| layout.program.entry(unit).0));
    for (tag, is_first) in [(REPLACEMENTS, true), (CONTINUATIONS, false)] {
        let mut starts_and_lengths = Vec::new();
        for Moved { lowered, .. } in layout.map.moved() {
            for replacement in lowered.replacements.iter().filter(|it| it.is_first == is_first) {
                let (start, end) = (lowered.code.address(replacement.start), lowered.code.address(replacement.end));
                if start < end {
                    starts_and_lengths.extend([start.0, end - start]);
                }
            }
        }
        put_record(out, tag, starts_and_lengths);
    }
}

/// What placement did besides moving code.
fn put_placement_records(out: &mut Vec<u8>, layout: &Layout<'_>) {
    if layout.bounds.as_ref().is_some_and(|bounds| bounds.are_used()) {
        let hot = layout.hot_range();
        put_record(out, HOT_BOUNDS, [hot.start.0, hot.end.0]);
    }
    if let Some(hugify) = &layout.hugify {
        put_record(out, START_HOOK, [hugify.next.0, layout.regions.hook.start.0]);
    }
    if let Some(trap) = layout.old_code.trap {
        let mut last_end = Addr(0);
        let spans = layout.old_code.overwritten.iter();
        let gaps_and_lengths =
            spans.flat_map(|it| [it.start - std::mem::replace(&mut last_end, it.end), it.end - it.start]);
        put_record(out, OVERWRITTEN, gaps_and_lengths);
        put_record(out, SHARED_TRAP, [trap.0, 0]);
    }
}

/// A record with no numbers is left out.
fn put_record(out: &mut Vec<u8>, tag: u64, numbers: impl IntoIterator<Item = u64>) {
    let mut bytes = Vec::new();
    for number in numbers {
        put_uleb(&mut bytes, number);
    }
    if !bytes.is_empty() {
        put_uleb(out, tag);
        put_uleb(out, bytes.len() as u64);
        out.extend(bytes);
    }
}
