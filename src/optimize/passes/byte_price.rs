//! Weighs added code against the taken branches that it saves.
//!
//! Code costs the instruction-cache misses of its lines. A line misses at most once each time that it runs, and however
//! often it runs, at most once each time that the cache's contents turn over. How often that happens is estimated as the
//! count of the coldest block that would be in the cache if it held the hottest code. So in a small program nearly any
//! hot jump is worth removing, and in a large one only where that takes a few bytes.

use crate::ir::cfg::Cfg;

/// How much of a 32 KiB cache the hottest code is taken to hold. Lines are partly cold, and libraries need room too.
const RESIDENT_BYTES: u64 = 16 << 10;
/// Fetching this many bytes that miss the cache costs as much as one taken branch.
const BYTES_PER_BRANCH: f64 = 24.0;
/// Code that runs less than once in this many turnovers is not worth changing.
const TURNOVERS_PER_HOT_RUN: u64 = 64;

#[derive(Debug, Clone, Copy)]
pub struct BytePrice {
    /// How often the instruction cache is estimated to turn over.
    turnover: u64,
}

impl BytePrice {
    /// For code that has no profile, so that none of it is hot.
    pub const UNKNOWN: Self = Self { turnover: u64::MAX };

    pub fn new<'a>(graphs: impl Iterator<Item = &'a Cfg>) -> Self {
        // The bytes of code by the logarithm of its count.
        let mut bytes = [0_u64; u64::BITS as usize];
        for block in graphs.flat_map(|cfg| &cfg.blocks).filter(|block| block.count > 0) {
            bytes[block.count.ilog2() as usize] += block.size();
        }
        let mut held = 0;
        let overflows = |&log2: &usize| {
            held += bytes[log2];
            held > RESIDENT_BYTES
        };
        Self { turnover: 1 << (0..bytes.len()).rev().find(overflows).unwrap_or(0) }
    }

    /// What `bytes` of code that runs `count` times cost, in taken branches.
    pub fn of(self, bytes: u64, count: u64) -> f64 {
        bytes as f64 * count.min(self.turnover) as f64 / BYTES_PER_BRANCH
    }

    /// Whether code with this count runs often enough for a change to be worth weighing.
    pub fn is_hot(self, count: u64) -> bool {
        count > (self.turnover / TURNOVERS_PER_HOT_RUN).max(1)
    }

    /// Whether code with this count is usually found in the cache.
    pub fn is_resident(self, count: u64) -> bool {
        count > self.turnover
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::cfg::testing::Builder;

    #[test]
    fn bytes_are_dear_only_where_hot_code_overflows_the_cache() {
        let program = |lukewarm| Builder::at(0).block(100, 1 << 20, &[]).block(lukewarm, 1 << 10, &[]).finish();
        let [small, large] = [100, 100_000].map(|size| BytePrice::new([&program(size)].into_iter()));
        assert_eq!((small.of(24, 1 << 10), large.of(24, 1 << 10), large.of(24, 1 << 20)), (1.0, 1024.0, 1024.0));
        assert!(small.is_resident(1 << 10) && !large.is_resident(1 << 10));
        assert!(small.is_hot(2) && !large.is_hot(2) && !small.is_hot(1));
    }
}
