//! The counts as one write of the profile sees them.
//!
//! A write never clears the live counters, since that would lose increments. An incremental write instead claims the part
//! of each count that no process has written yet. If the write fails, it gives those parts back for the next one.
//!
//! Where each write replaces the file, only the end of the watcher's interval claims anything. A write at an exit has
//! the interval's counts so far, and leaves them unclaimed, because another process may yet replace what it wrote.

use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use crate::counters::Counters;
use crate::live::Live;
use crate::shared::format::Flag;
use crate::shared::profile::Counts;
use crate::totals::Totals;

/// Why the profile is being written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// A process has ended, or is about to exit, call `exec` or unload the instrumented library.
    Exit,
    /// The watcher's sleep time has passed.
    EndOfInterval,
}

pub struct Snapshot<'a> {
    counters: Counters<'static>,
    /// A copy of the counters and the spill tables, with the shards' counts added in.
    totals: Totals<'a>,
    /// The index and the amount of each claim.
    claims: &'a [Cell<[u64; 2]>],
    claim_count: Cell<usize>,
    /// Whether later writes leave out the counts that this one has.
    is_claiming: bool,
}

impl<'a> Snapshot<'a> {
    /// How many words of zeros `new` needs. Only those for counts that are not zero are touched.
    pub fn scratch_words(live: &Live) -> usize {
        Totals::scratch_words(live.len()) + if crate::has(Flag::Incremental) { 2 * live.len() } else { 0 }
    }

    pub fn new(live: &Live, scratch: &'a mut [u64], occasion: Occasion) -> Self {
        let (totals, claims) = scratch.split_at_mut(Totals::scratch_words(live.len()));
        let mut totals = Totals::new(live.len(), totals);
        live.counters.directory().add_up(live, |index, count| totals.add(index, count));
        let claims = Cell::from_mut(claims.as_chunks_mut().0).as_slice_of_cells();
        let is_claiming = crate::has(Flag::AppendPid) || occasion == Occasion::EndOfInterval;
        Self { counters: live.counters, totals, claims, claim_count: Cell::new(0), is_claiming }
    }

    /// A number that changes whenever any process counts anything.
    pub fn checksum(&self) -> u64 {
        let ranges = core::iter::once(0..self.counters.directory().used()).chain(self.spill_tables());
        ranges.flatten().fold(0, |sum, index| sum.wrapping_add(self.totals.get(index)))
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
        self.totals.get(index)
    }

    fn take(&self, index: usize) -> u64 {
        let count = self.key(index);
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

    fn spill_tables(&self) -> impl Iterator<Item = Range<usize>> {
        self.counters.directory().spill_tables(|index| self.key(index))
    }
}
