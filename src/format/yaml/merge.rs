//! Adds YAML profiles together, by function name. Sums stop at the largest count.

use std::mem::take;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use rustc_hash::FxHashMap;

use super::{Document, Entry};

impl Document {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// An empty document with the same header, for a sum to start from.
    pub fn without_counts(&self) -> Self {
        Self { header: self.header.clone(), entries: Vec::new() }
    }

    /// Replaces every count.
    pub fn map_counts(&mut self, change: impl Fn(u64) -> u64) {
        for Entry { count, external, blocks, edges, calls, .. } in &mut self.entries {
            let blocks = blocks.iter_mut().map(|it| [&mut it.count, &mut it.samples]);
            let edges = edges.iter_mut().map(|it| [&mut it.count, &mut it.mispredicted]);
            let calls = calls.iter_mut().map(|it| [&mut it.count, &mut it.mispredicted]);
            blocks.chain(edges).chain(calls).chain([[count, external]]).flatten().for_each(|it| *it = change(*it));
        }
    }

    /// Adds `other` to this. Apart from the header's description, which stays, the order of merging does not matter.
    ///
    /// After an error, this holds some of `other`'s counts.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        let (ours, theirs) = (&self.header, &other.header);
        ensure!(ours.is_sampled == theirs.is_sampled, "a profile of samples cannot be merged with one of branches");
        ensure!(ours.hashes == theirs.hashes, "profiles with different tools' hashes cannot be merged");
        ensure!(ours.is_depth_first == theirs.is_depth_first, "profiles that differ in `dfs-order` cannot be merged");

        let mut names: Vec<_> = self.entries.iter().chain(&other.entries).map(|entry| &entry.name[..]).collect();
        names.sort();
        names.dedup();
        let places: FxHashMap<_, u32> = names.into_iter().zip(1..).collect();
        let renumbering = |entries: &[Entry]| entries.iter().map(|entry| places[&entry.name[..]]).collect::<Vec<_>>();
        let renumberings = [renumbering(&self.entries), renumbering(&other.entries)];

        let mut merged: Vec<Option<Entry>> = vec![None; places.len()];
        for (entries, places) in [take(&mut self.entries), other.entries].into_iter().zip(renumberings) {
            for (mut entry, place) in entries.into_iter().zip(&places) {
                entry.calls.iter_mut().for_each(|call| call.callee = call.callee().map_or(0, |old| places[old]));
                match &mut merged[*place as usize - 1] {
                    Some(sum) => sum.add(entry)?,
                    vacant => *vacant = Some(entry),
                }
            }
        }
        self.entries = merged.into_iter().flatten().collect();
        self.entries.iter_mut().for_each(Entry::join_calls);
        Ok(())
    }
}

impl Entry {
    fn add(&mut self, other: Self) -> Result<()> {
        let (name, ours, theirs) = (self.name.as_bstr(), self.hash, other.hash);
        ensure!(
            ours == theirs,
            "{name} has the hashes {ours:#X} and {theirs:#X}, so the profiles are of different builds"
        );
        let mut shared = other.blocks.iter().filter_map(|block| Some((block, self.blocks[self.position(block.id)?])));
        ensure!(
            shared.all(|(theirs, ours)| theirs.insns == ours.insns && theirs.hash as u16 == ours.hash as u16),
            "{name} has different blocks in two of the profiles"
        );
        add(&mut self.count, other.count);
        add(&mut self.external, other.external);
        self.block_count = self.block_count.max(other.block_count);

        self.blocks.extend(other.blocks);
        join(
            &mut self.blocks,
            |block| block.id,
            |sum, block| {
                sum.hash = sum.hash.max(block.hash);
                add(&mut sum.count, block.count);
                add(&mut sum.samples, block.samples);
            },
        );
        self.edges.extend(other.edges);
        join(
            &mut self.edges,
            |edge| (edge.from, edge.to),
            |sum, edge| {
                sum.rank = sum.rank.min(edge.rank);
                add(&mut sum.count, edge.count);
                add(&mut sum.mispredicted, edge.mispredicted);
            },
        );
        self.edges.sort_by_key(|edge| (edge.from, edge.rank));
        self.calls.extend(other.calls);
        Ok(())
    }

    pub fn join_calls(&mut self) {
        join(
            &mut self.calls,
            |call| (call.from, call.offset, call.callee, call.secondary_entry),
            |sum, call| {
                add(&mut sum.count, call.count);
                add(&mut sum.mispredicted, call.mispredicted);
            },
        );
    }
}

fn add(sum: &mut u64, count: u64) {
    *sum = sum.saturating_add(count);
}

/// Sorts a list, and folds the items that have one key into the first of them.
fn join<T, K: Ord>(list: &mut Vec<T>, key: impl Fn(&T) -> K, fold: impl Fn(&mut T, &T)) {
    list.sort_by_key(&key);
    list.dedup_by(|item, sum| (key(item) == key(sum)).then(|| fold(sum, item)).is_some());
}
