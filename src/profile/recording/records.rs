//! Sums what a recording showed into counts by address, and writes those as fdata.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::original::Original;
use super::walk::{Flow, Step};
use crate::base::{Addr, FuncId};
use crate::format::fdata;
use crate::format::fdata::{Counts, Location};
use crate::ir::Kind;

/// A source and a target, with their counts. `None` is a place in no function of the binary.
pub type Edge = ((Option<Addr>, Option<Addr>), Counts);

/// The counts that a recording gave, in address order. Every address lies in a function of the original program.
pub enum Recorded {
    /// How often each instruction was interrupted, and the names of the events that did so.
    Samples {
        samples: Vec<(Addr, u64)>,
        events: BTreeSet<Vec<u8>>,
    },
    Branches(Vec<Edge>),
}

impl Recorded {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Samples { samples, .. } => samples.is_empty(),
            Self::Branches(edges) => edges.is_empty(),
        }
    }

    /// `is_translated` says that the recording was made of an optimized binary, and mapped back.
    pub fn to_fdata(&self, original: &Original<'_>, is_translated: bool) -> Vec<u8> {
        match self {
            Self::Samples { samples, events } => {
                let mut text = fdata::headers(Some(events), is_translated);
                for &(at, count) in samples {
                    fdata::put_sample(&locate(original, Some(at)), count, &mut text);
                }
                text
            }
            Self::Branches(edges) => {
                let mut text = fdata::headers(None, is_translated);
                for &((from, to), counts) in edges {
                    fdata::put_branch(&locate(original, from), &locate(original, to), counts, &mut text);
                }
                text
            }
        }
    }
}

fn locate<'a>(original: &Original<'a>, address: Option<Addr>) -> Location<'a> {
    match address.and_then(|address| Some((address, original.function_at(address)?))) {
        Some((address, id)) => Location { name: Some(original.name(id)), offset: address - original.extent(id).start },
        None => Location { name: None, offset: 0 },
    }
}

pub fn samples(original: &Original<'_>, samples: impl Iterator<Item = (Addr, u64)>) -> Vec<(Addr, u64)> {
    let mut sums = BTreeMap::<Addr, u64>::new();
    for (at, count) in samples.filter(|&(at, count)| count > 0 && original.function_at(at).is_some()) {
        sums.entry(at).and_modify(|sum| *sum = sum.saturating_add(count)).or_insert(count);
    }
    sums.into_iter().collect()
}

pub fn branches(original: &Original<'_>, flow: Flow) -> Vec<Edge> {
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
    edges.dedup_by(|(ends, counts), (kept_ends, sum)| {
        let is_same = ends == kept_ends;
        if is_same {
            *sum += *counts;
        }
        is_same
    });
    edges
}

/// The fall-through edges of a function: from the last instruction of one block to the first of the next.
///
/// `changes` has a positive count at each address where straight runs start, and a negative one where they end, so its
/// running sum is how often control passed an address. `targets` has the block starts that decoding cannot find: those
/// that indirect jumps and other functions lead to.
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
