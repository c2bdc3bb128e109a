//! BOLT's YAML profile format, which describes each function's blocks and so outlives the addresses of one build.
//!
//! The low 16 bits of a block's hash are its offset, and that is how blocks are found in an unchanged function. The
//! rest of llvm-bolt's hashes come from LLVM's tables and mean nothing here. rbolt writes the same keys with
//! hashes of its own, and says so in the header. In its files an entry covers a function together with
//! its cold parts, whose offsets follow on from the function's end.

mod merge;
mod parse;
mod print;
mod syntax;
#[cfg(test)]
mod tests;

use super::fdata::BYTE_ORDER_MARK;

/// The version of rbolt's own hashes. Users store them, so any change to what they come to needs a new one.
pub const HASH_VERSION: u32 = 1;

/// Whether a profile is in this format.
pub fn is_yaml(text: &[u8]) -> bool {
    text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii_start().starts_with(b"---")
}

/// A whole profile.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Document {
    pub header: Header,
    pub entries: Vec<Entry>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Header {
    pub binary: Vec<u8>,
    pub build_id: Vec<u8>,
    pub origin: Vec<u8>,
    pub events: Vec<u8>,
    /// Blocks have samples, and no calls or edges.
    pub is_sampled: bool,
    /// Blocks are numbered depth first, and not by address.
    pub is_depth_first: bool,
    pub hashes: Hashes,
}

/// Which tool computed a file's hashes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Hashes {
    Own,
    LlvmXxh3,
    #[default]
    LlvmStd,
}

/// One function. Its lists are in the order of block numbers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Entry {
    pub name: Vec<u8>,
    pub hash: u64,
    /// How often it was entered, and how often from outside the binary.
    pub count: u64,
    pub external: u64,
    /// How many blocks it has, listed or not.
    pub block_count: u32,
    pub blocks: Vec<Block>,
    pub edges: Vec<Edge>,
    pub calls: Vec<Call>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Block {
    pub id: u32,
    pub insns: u32,
    /// Zero if there is none.
    pub hash: u64,
    /// The block's offset, if that does not fit in the hash's low 16 bits. Otherwise zero.
    pub far_offset: u32,
    /// The block's count, if its edges do not account for all of it. Otherwise zero.
    pub count: u64,
    pub samples: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Edge {
    pub from: u32,
    /// The edge's position among its block's edges. A branch's taken edge is first.
    pub rank: u32,
    pub to: u32,
    pub count: u64,
    pub mispredicted: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Call {
    pub from: u32,
    /// The call's offset from the start of its block.
    pub offset: u32,
    /// The callee's place in the document, counted from 1, or 0 if it has none.
    pub callee: u32,
    /// Which of the callee's secondary entries is called, or 0.
    pub secondary_entry: u32,
    pub count: u64,
    pub mispredicted: u64,
}

impl Entry {
    /// Where a block is in `blocks`, if it is listed.
    pub fn position(&self, id: u32) -> Option<usize> {
        self.blocks.binary_search_by_key(&id, |block| block.id).ok()
    }

    pub fn edges(&self, block: &Block) -> &[Edge] {
        of_block(&self.edges, block, |edge| edge.from)
    }

    pub fn calls(&self, block: &Block) -> &[Call] {
        of_block(&self.calls, block, |call| call.from)
    }

    /// How often each of `blocks` ran.
    pub fn block_counts(&self) -> Vec<u64> {
        let mut inflow = vec![0_u64; self.blocks.len()];
        for (to, count) in self.edges.iter().filter_map(|edge| Some((self.position(edge.to)?, edge.count))) {
            inflow[to] = inflow[to].saturating_add(count);
        }
        let outflow = |block| self.edges(block).iter().fold(0_u64, |sum, edge| sum.saturating_add(edge.count));
        self.blocks.iter().zip(inflow).map(|(block, inflow)| block.count.max(inflow).max(outflow(block))).collect()
    }

    /// The sum of the counts of its edges, calls and samples.
    pub fn weight(&self) -> u64 {
        let transfers = self.edges.iter().map(|it| it.count).chain(self.calls.iter().map(|it| it.count));
        transfers.chain(self.blocks.iter().map(|it| it.samples)).fold(0, u64::saturating_add)
    }
}

impl Call {
    pub fn callee(&self) -> Option<usize> {
        (self.callee as usize).checked_sub(1)
    }
}

fn of_block<'a, T>(list: &'a [T], block: &Block, from: impl Fn(&T) -> u32) -> &'a [T] {
    &list[list.partition_point(|it| from(it) < block.id)..list.partition_point(|it| from(it) <= block.id)]
}
