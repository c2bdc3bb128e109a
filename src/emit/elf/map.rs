//! The section that tells the verifier where new code came from. `docs/verify.md` gives its format.

use object::elf;
use rayon::prelude::*;

use super::sections::Output;
use crate::base::{Addr, put_sleb, put_uleb};
use crate::format::verifier_map::{EXPANSIONS, FOLDS, SECTION, VERSION};
use crate::ir::code::{Fragment, Target};
use crate::optimize::Moved;
use crate::optimize::passes::Folds;
use crate::place::{Layout, Patch};
use crate::program::Program;

pub fn section(
    program: Program<'_>,
    layout: &Layout<'_>,
    folds: &Folds,
    patches: &[Vec<Patch>; 2],
    is_instrumented: bool,
) -> Output {
    let mut out = vec![VERSION, is_instrumented.into()];
    if !is_instrumented {
        let fragments: Vec<_> = layout.fragments().collect();
        let encoded: Vec<_> = fragments.par_iter().map(|&(owner, it)| fragment(program, layout, owner, it)).collect();
        put_uleb(&mut out, encoded.len() as u64);
        encoded.iter().for_each(|bytes| out.extend(bytes));
        entry_points(&mut out, layout);
        tables(&mut out, program, layout);
        let is_old_code = |patch: &&Patch| program.image.section_at(patch.at).is_some_and(|it| it.is_code());
        for patches in patches {
            let (patches, mut last): (Vec<_>, _) = (patches.iter().filter(is_old_code).collect(), Addr(0));
            put_uleb(&mut out, patches.len() as u64);
            for patch in patches {
                put_uleb(&mut out, patch.at - std::mem::replace(&mut last, patch.at));
                out.push(patch.bytes.size());
            }
        }
        record(&mut out, FOLDS, folds.pairs().flat_map(|pair| [pair.0, pair.1]).map(|unit| program.entry(unit).0));
        let expansions = layout.moved.iter().flat_map(|Moved { lowered, .. }| {
            lowered.expansions.iter().map(|labels| labels.map(|label| lowered.code.address(label)))
        });
        record(&mut out, EXPANSIONS, expansions.flat_map(|[start, end]| [start.0, end - start]));
    }
    Output::unloaded(SECTION, elf::SHT_PROGBITS, 1, out)
}

pub fn record(out: &mut Vec<u8>, tag: u64, numbers: impl Iterator<Item = u64>) {
    let mut bytes = Vec::new();
    numbers.for_each(|number| put_uleb(&mut bytes, number));
    if !bytes.is_empty() {
        put_uleb(out, tag);
        put_uleb(out, bytes.len() as u64);
        out.extend(bytes);
    }
}

fn fragment(program: Program<'_>, layout: &Layout<'_>, owner: usize, fragment: &Fragment) -> Vec<u8> {
    let (moved, mut out) = (&layout.moved[owner], Vec::new());
    let mut next = program.entry(moved.unit);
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

fn entry_points(out: &mut Vec<u8>, layout: &Layout<'_>) {
    let all = layout.moved.iter().flat_map(|moved| moved.lowered.entry_points.iter().map(|&(old, _)| old));
    let (all, mut last): (Vec<_>, _) = (all.collect(), [Addr(0); 2]);
    let places: Vec<_> = all.par_iter().map(|&old| ([old, layout.code(old)], layout.pointer(old) != old)).collect();
    put_uleb(out, places.len() as u64);
    for ([old, new], is_redirected) in places {
        put_sleb(out, old.from(last[0]) << 1 | i64::from(is_redirected));
        put_sleb(out, new.from(last[1]));
        last = [old, new];
    }
}

fn tables(out: &mut Vec<u8>, program: Program<'_>, layout: &Layout<'_>) {
    put_uleb(out, layout.moved.iter().map(|moved| moved.lowered.tables.len() as u64).sum());
    for (owner, moved) in layout.moved.iter().enumerate() {
        for (table, index) in moved.lowered.tables.iter().zip(0..) {
            let (dispatch, copy) = (&table.dispatch, layout.resolve(owner, Target::Table(index)));
            for number in [program.entry(moved.unit).0, dispatch.table.0, copy.0, dispatch.anchor.0, table.len.into()] {
                put_uleb(out, number);
            }
            out.extend([dispatch.entry.bits / 8, dispatch.entry.signed.into(), dispatch.shift]);
        }
    }
}
