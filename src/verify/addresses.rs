//! A set of addresses, with one bit for each, that several threads can add to at once.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::Addr;

pub struct Addresses {
    /// The two ranges that members may lie in. They can be gigabytes apart, so the bitmap leaves out the gap.
    ranges: [Range<Addr>; 2],
    words: Vec<AtomicU64>,
}

impl Addresses {
    pub fn within(ranges: [Range<Addr>; 2]) -> Self {
        let len: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        Self { ranges, words: (0..len.div_ceil(64)).map(|_| 0.into()).collect() }
    }

    /// The address must be within the set's ranges.
    pub fn insert(&self, address: Addr) {
        let [low, high] = &self.ranges;
        let offset =
            if low.contains(&address) { address - low.start } else { (low.end - low.start) + (address - high.start) };
        self.words[(offset / 64) as usize].fetch_or(1 << (offset % 64), Relaxed);
    }

    fn address(&self, offset: u64) -> Addr {
        let [low, high] = &self.ranges;
        offset.checked_sub(low.end - low.start).map_or(low.start + offset, |beyond| high.start + beyond)
    }

    pub fn iter(&self) -> impl Iterator<Item = Addr> {
        self.words.iter().zip((0..).step_by(64)).flat_map(move |(word, offset)| {
            let word = word.load(Relaxed);
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| self.address(offset + bit))
        })
    }

    /// The lowest member that is not in `other`. Both sets must have the same ranges.
    pub fn first_outside(&self, other: &Self) -> Option<Addr> {
        let outside =
            self.words.iter().zip(&other.words).map(|(ours, theirs)| ours.load(Relaxed) & !theirs.load(Relaxed));
        let (word, offset) = outside.zip((0..).step_by(64)).find(|&(word, _)| word != 0)?;
        Some(self.address(offset + u64::from(word.trailing_zeros())))
    }
}
