//! Finds an old entry's blocks in a changed function.
//!
//! Most blocks are short and look like many others, so a hash alone is weak evidence. Blocks whose hashes are unique
//! are matched first, and each match then vouches for its neighbours. What is left goes to the most similar block near to
//! where it is expected.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Old;
use crate::base::BlockId;
use crate::format::yaml::Hashes;
use crate::ir::cfg::{Cfg, Exit};
use crate::profile::from_yaml::Space;
use crate::profile::hash;
use crate::profile::hash::BlockHash;
use crate::program::Program;

/// How many candidates are tried on each side of the expected place.
const NEAREST: usize = 4;

/// A block of the old build or of the new one, reduced to what matching compares.
#[derive(Default)]
struct Summary {
    /// `None` if the profile has llvm-bolt's hashes, which rbolt cannot compute.
    hash: Option<BlockHash>,
    insns: u32,
    /// A hash of the names of the block's callees, or 0 if it has none.
    calls: u64,
    offset: u64,
    successors: SmallVec<[usize; 2]>,
    predecessors: SmallVec<[usize; 2]>,
    /// The index of the block of the other build that this one has been matched with.
    other: Option<usize>,
}

struct Matcher {
    old: Vec<Summary>,
    new: Vec<Summary>,
    /// The matches whose neighbours have not been looked at.
    fresh: Vec<(usize, usize)>,
    /// For each old block, whether it is a branch with one side that never ran.
    is_one_sided: Vec<bool>,
}

/// For each of the entry's blocks, the one that it has become.
pub(super) fn find(program: Program<'_>, cfg: &Cfg, old: Old<'_>) -> Vec<Option<BlockId>> {
    let is_one_sided =
        old.entry.blocks.iter().map(|block| old.entry.edges(block).iter().any(|edge| edge.count == 0)).collect();
    let new = new_summaries(program, cfg, old.header.hashes == Hashes::Own);
    let mut matcher = Matcher { old: old_summaries(old), new, fresh: Vec::new(), is_one_sided };
    if let Some(first) = old.entry.position(0) {
        matcher.join(first, 0);
    }
    matcher.unique(|summary| summary.hash);
    matcher.unique(|summary| summary.hash.filter(|_| summary.insns > 2).map(|hash| (hash.strict, hash.loose)));
    matcher.unique(|summary| summary.hash.map(|hash| (hash.loose, hash.predecessors, hash.successors)));
    matcher.unique(|summary| (summary.calls != 0).then_some(summary.calls));
    matcher.nearest(|summary| summary.hash);
    matcher.nearest(|summary| summary.hash.filter(|_| summary.insns > 2).map(|hash| (hash.strict, hash.loose)));
    matcher.nearest(|summary| summary.hash.filter(|_| summary.insns > 4).map(|hash| hash.loose));
    matcher.by_position();
    matcher.old.iter().map(|summary| summary.other.map(BlockId::new)).collect()
}

fn calls_hash<'a>(names: impl Iterator<Item = &'a [u8]>) -> u64 {
    names.fold(0, |sum, name| sum.wrapping_add(xxhash_rust::xxh3::xxh3_64(hash::stem(name))))
}

fn old_summaries(Old { header, entry, entries, .. }: Old<'_>) -> Vec<Summary> {
    let summaries = entry.blocks.iter().map(|block| Summary {
        hash: (header.hashes == Hashes::Own).then(|| BlockHash::unpack(block.hash)),
        insns: block.insns,
        calls: calls_hash(entry.calls(block).iter().filter_map(|call| Some(&*entries[call.callee()?].name))),
        offset: (block.hash & 0xffff).max(block.far_offset.into()),
        successors: entry.edges(block).iter().filter_map(|edge| entry.position(edge.to)).collect(),
        ..Summary::default()
    });
    with_predecessors(summaries.collect())
}

fn new_summaries(program: Program<'_>, cfg: &Cfg, has_hashes: bool) -> Vec<Summary> {
    let space = program.unit_at(cfg.block(Cfg::ENTRY).start).map(|unit| Space::of_unit(program, unit));
    let summaries = cfg.blocks.iter().zip(hash::of_blocks(program, cfg)).map(|(block, hashed)| Summary {
        hash: has_hashes.then_some(hashed.hash),
        insns: hashed.insns,
        calls: calls_hash(hash::callee_names(program, cfg, block)),
        offset: space.as_ref().and_then(|space| space.offset(block.start)).unwrap_or(0),
        successors: match block.exit {
            Exit::Stop | Exit::Indirect => SmallVec::new(),
            _ => cfg.edges(block).iter().filter_map(|edge| Some(edge.to.block()?.index())).collect(),
        },
        ..Summary::default()
    });
    with_predecessors(summaries.collect())
}

fn with_predecessors(mut summaries: Vec<Summary>) -> Vec<Summary> {
    for from in 0..summaries.len() {
        summaries[from].successors.clone().into_iter().for_each(|to| summaries[to].predecessors.push(from));
    }
    summaries
}

impl Summary {
    /// How alike two blocks are, if at all.
    fn likeness(&self, other: &Self) -> Option<u32> {
        let (Some(a), Some(b)) = (self.hash, other.hash) else {
            let calls_agree = self.calls == other.calls;
            return (calls_agree && self.insns.abs_diff(other.insns) <= 1)
                .then_some(u32::from(self.insns == other.insns));
        };
        let details = [a.strict == b.strict, a.predecessors == b.predecessors, a.successors == b.successors];
        (a.loose == b.loose).then(|| details.into_iter().map(u32::from).sum())
    }
}

/// The unmatched blocks that have each key, by offset.
fn by_key<K: Hash + Eq>(
    summaries: &[Summary],
    key: impl Fn(&Summary) -> Option<K>,
) -> FxHashMap<K, SmallVec<[usize; 2]>> {
    let mut groups: FxHashMap<K, SmallVec<[usize; 2]>> = FxHashMap::default();
    for (index, summary) in summaries.iter().enumerate().filter(|(_, summary)| summary.other.is_none()) {
        if let Some(key) = key(summary) {
            groups.entry(key).or_default().push(index);
        }
    }
    groups.values_mut().for_each(|group| group.sort_by_key(|&index| summaries[index].offset));
    groups
}

impl Matcher {
    fn join(&mut self, old: usize, new: usize) {
        if self.old[old].other.is_none() && self.new[new].other.is_none() {
            (self.old[old].other, self.new[new].other) = (Some(new), Some(old));
            self.fresh.push((old, new));
        }
    }

    fn unique<K: Hash + Eq>(&mut self, key: impl Fn(&Summary) -> Option<K>) {
        let (olds, news) = (by_key(&self.old, &key), by_key(&self.new, &key));
        for old in 0..self.old.len() {
            let Some(key) = key(&self.old[old]) else { continue };
            if let (Some([_]), Some(&[new])) = (olds.get(&key).map(|it| &it[..]), news.get(&key).map(|it| &it[..])) {
                self.join(old, new);
            }
        }
        self.spread();
    }

    /// Matches each old block with the nearest new one of the same key. A block is expected to have shifted by as much
    /// as the last one that was matched.
    fn nearest<K: Hash + Eq>(&mut self, key: impl Fn(&Summary) -> Option<K>) {
        let (news, mut shift) = (by_key(&self.new, &key), 0);
        for old in 0..self.old.len() {
            let expected = self.old[old].offset.saturating_add_signed(shift);
            if let Some(group) = key(&self.old[old]).and_then(|key| news.get(&key)) {
                let middle = group.partition_point(|&new| self.new[new].offset < expected);
                let near = group[middle.saturating_sub(NEAREST)..group.len().min(middle + NEAREST)].iter().copied();
                let free = near.filter(|&new| self.new[new].other.is_none());
                if let Some(new) = free.min_by_key(|&new| self.new[new].offset.abs_diff(expected)) {
                    self.join(old, new);
                }
                self.spread();
            }
            shift = self.old[old].other.map_or(shift, |new| self.new[new].offset as i64 - self.old[old].offset as i64);
        }
    }

    /// Matches the neighbours of each match that look alike.
    fn spread(&mut self) {
        while let Some((old, new)) = self.fresh.pop() {
            let sides: [fn(&Summary) -> &[usize]; 2] = [|summary| &summary.successors, |summary| &summary.predecessors];
            for side in sides {
                let (olds, news) = (side(&self.old[old]).to_vec(), side(&self.new[new]).to_vec());
                for (rank, &neighbour) in olds.iter().enumerate() {
                    // A switch can have thousands of cases, and they mostly keep their order.
                    let near = news.iter().enumerate().skip(rank.saturating_sub(256)).take(512);
                    let free = near.filter(|&(_, &it)| self.new[it].other.is_none());
                    let scored = free.filter_map(|(place, &it)| {
                        Some((
                            self.old[neighbour].likeness(&self.new[it])?,
                            std::cmp::Reverse(place.abs_diff(rank)),
                            it,
                        ))
                    });
                    scored.max().into_iter().for_each(|(.., best)| self.join(neighbour, best));
                }
            }
        }
    }

    /// A block that has itself changed is still where it was: the one successor of a match that is left over.
    fn by_position(&mut self) {
        let unmatched = |summaries: &[Summary], of: usize| -> SmallVec<[usize; 2]> {
            summaries[of].successors.iter().copied().filter(|&to| summaries[to].other.is_none()).collect()
        };
        for old in 0..self.old.len() {
            let Some(new) = self.old[old].other.filter(|_| !self.is_one_sided[old]) else { continue };
            if let (&[old], &[new]) = (&unmatched(&self.old, old)[..], &unmatched(&self.new, new)[..]) {
                self.join(old, new);
                self.spread();
            }
        }
    }
}
