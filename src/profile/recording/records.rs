//! Writes counts as fdata records, in address order.

use std::collections::BTreeMap;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::original::Original;
use super::walk::{Flow, Step};
use crate::base::{Addr, FuncId};
use crate::format::fdata;
use crate::format::fdata::{Counts, Location};
use crate::ir::Kind;

type Edge = ((Option<Addr>, Option<Addr>), Counts);

fn locate<'a>(original: &Original<'a>, address: Option<Addr>) -> Location<'a> {
    match address.and_then(|address| Some((address, original.function_at(address)?))) {
        Some((address, id)) => Location { name: Some(original.name(id)), offset: address - original.extent(id).start },
        None => Location { name: None, offset: 0 },
    }
}

pub fn samples(original: &Original<'_>, samples: impl Iterator<Item = (Addr, u64)>) -> Vec<u8> {
    let mut sums = BTreeMap::<Addr, u64>::new();
    for (at, count) in samples.filter(|&(at, count)| count > 0 && original.function_at(at).is_some()) {
        sums.entry(at).and_modify(|sum| *sum = sum.saturating_add(count)).or_insert(count);
    }
    let mut text = Vec::new();
    sums.into_iter().for_each(|(at, count)| fdata::put_sample(&locate(original, Some(at)), count, &mut text));
    text
}

pub fn branches(original: &Original<'_>, flow: Flow) -> Vec<u8> {
    let inside = |address: Option<Addr>| address.filter(|&address| original.function_at(address).is_some());
    let (mut edges, mut runs) = (Vec::<Edge>::new(), BTreeMap::<FuncId, Vec<_>>::new());
    for (step, counts) in flow.steps {
        match step {
            Step::Transfer(from, to) => edges.push(((inside(from), inside(to)), counts)),
            Step::Run(from, to) => {
                let Some(function) = original.function_at(from) else { continue };
                let count = i128::from(counts.count);
                runs.entry(function).or_default().extend([(from, count), (to, -count)]);
            }
        }
    }
    let targets: FxHashSet<Addr> = edges.iter().filter_map(|&((_, to), _)| to).collect();
    edges
        .par_extend(runs.into_par_iter().flat_map_iter(|(id, changes)| fall_throughs(original, id, changes, &targets)));
    edges.retain(|&(ends, _)| ends != (None, None));
    edges.par_sort_unstable_by_key(|&(ends, _)| ends);

    let mut text = Vec::new();
    for same in edges.chunk_by(|a, b| a.0 == b.0) {
        let ((from, to), mut sum) = same[0];
        same[1..].iter().for_each(|&(_, counts)| sum += counts);
        fdata::put_branch(&locate(original, from), &locate(original, to), sum, &mut text);
    }
    text
}

/// The edges from the last instruction of one block to the first of the next.
///
/// `changes` says by how many the runs that go on from an address differ from those that reach it. `targets` has what
/// decoding cannot find: the blocks that indirect jumps and other functions lead to.
fn fall_throughs(
    original: &Original<'_>,
    id: FuncId,
    mut changes: Vec<(Addr, i128)>,
    targets: &FxHashSet<Addr>,
) -> Vec<Edge> {
    let insns = original.decode(id);
    let jumps = insns.iter().filter(|insn| matches!(insn.kind, Kind::Jump | Kind::Branch));
    let labels: FxHashSet<Addr> = jumps.map(|insn| insn.target).collect();
    changes.sort_unstable();
    let (mut changes, mut running) = (changes.into_iter().peekable(), 0);
    let edges = insns.iter().filter_map(|insn| {
        let next = insn.end();
        while let Some((_, change)) = changes.next_if(|&(at, _)| at < next) {
            running += change;
        }
        let ends_block = insn.kind == Kind::Branch || labels.contains(&next) || targets.contains(&next);
        (running > 0 && ends_block && next < original.extent(id).end).then(|| {
            let count = u64::try_from(running).unwrap_or(u64::MAX);
            ((Some(insn.addr), Some(next)), Counts { mispredicted: 0, count })
        })
    });
    edges.collect()
}
