//! A set of addresses that threads add to.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::ir::Addr;

pub struct Addresses {
    start: Addr,
    words: Vec<AtomicU64>,
}

impl Addresses {
    pub fn within(range: Range<Addr>) -> Self {
        Self { start: range.start, words: (0..(range.end - range.start).div_ceil(64)).map(|_| 0.into()).collect() }
    }

    /// The address must be within the set's range.
    pub fn insert(&self, address: Addr) {
        let offset = address - self.start;
        self.words[(offset / 64) as usize].fetch_or(1 << (offset % 64), Relaxed);
    }

    /// The lowest address that is not also in `other`, which has the same range.
    pub fn first_outside(&self, other: &Self) -> Option<Addr> {
        let outside =
            self.words.iter().zip(&other.words).map(|(ours, theirs)| ours.load(Relaxed) & !theirs.load(Relaxed));
        let (word, offset) = outside.zip((0..).step_by(64)).find(|&(word, _)| word != 0)?;
        Some(self.start + offset + word.trailing_zeros().into())
    }
}
