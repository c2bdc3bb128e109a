//! The counts as one write of the profile sees them.
//!
//! Live counters are never cleared, since that would lose increments. An incremental write instead claims the part
//! of each count that no process has written yet. If the write fails, it gives those parts back for the next one.
//!
//! Where each write replaces the file, only the end of the watcher's interval claims anything. A write at an exit has
//! the interval's counts so far, and leaves them unclaimed, because another process may yet replace what it wrote.

use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::counters::Counters;
use crate::shared::format::Flag;
use crate::shared::profile::Counts;

/// Why the profile is being written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// A process has ended, or is about to exit, call `exec` or unload the instrumented library.
    Exit,
    /// The watcher's sleep time has passed.
    EndOfInterval,
}

pub struct Snapshot<'a> {
    counters: &'a Counters<'static>,
    spilled: &'a [AtomicU64],
    /// The index and the amount of each claim.
    claims: &'a [Cell<[u64; 2]>],
    claim_count: Cell<usize>,
    /// Whether later writes leave out the counts that this one has.
    is_claiming: bool,
}

impl<'a> Snapshot<'a> {
    /// How many words `new` needs. Only those for counts that have changed are touched.
    pub fn scratch_words(counters: &Counters<'static>, spilled: &[AtomicU64]) -> usize {
        if crate::has(Flag::Incremental) { 2 * counters.len() + spilled.len() } else { 0 }
    }

    pub fn new(
        counters: &'a Counters<'static>,
        spilled: &'a [AtomicU64],
        scratch: &'a mut [u64],
        occasion: Occasion,
    ) -> Self {
        let claims = Cell::from_mut(scratch.as_chunks_mut().0).as_slice_of_cells();
        let is_claiming = crate::has(Flag::AppendPid) || occasion == Occasion::EndOfInterval;
        Self { counters, spilled, claims, claim_count: Cell::new(0), is_claiming }
    }

    pub fn give_back(&self) {
        for [index, amount] in self.claims.iter().take(self.claim_count.get()).map(Cell::get) {
            if let Some(written) = self.counters.written(index as usize) {
                written.fetch_sub(amount, Relaxed);
            }
        }
    }
}

impl Counts for Snapshot<'_> {
    fn key(&self, index: usize) -> u64 {
        match index.checked_sub(self.counters.len()) {
            Some(index) => self.spilled.get(index).map_or(0, |word| word.load(Relaxed)),
            None => self.counters.word(index),
        }
    }

    fn take(&self, index: usize) -> u64 {
        let count = if index < self.counters.len() { self.counters.count(index) } else { self.key(index) };
        if count == 0 || self.claims.is_empty() {
            return count;
        }
        let Some(written) = self.counters.written(index) else { return count };
        if !self.is_claiming {
            return count.saturating_sub(written.load(Relaxed));
        }
        let amount = count.saturating_sub(written.fetch_max(count, Relaxed));
        if amount != 0
            && let Some(claim) = self.claims.get(self.claim_count.get())
        {
            claim.set([index as u64, amount]);
            self.claim_count.set(self.claim_count.get() + 1);
        }
        amount
    }

    fn spilled_words(&self) -> usize {
        self.spilled.len()
    }
}
