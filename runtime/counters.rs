//! The counters, which every thread and every forked process shares.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::format::Field;
use crate::system::Memory;
use crate::tables::Tables;

/// The target in a key, when it is not in this file.
const OUTSIDE: u64 = u32::MAX as u64;
/// rbolt makes the overflow table several times larger than real programs need, so a longer search means it is full.
const PROBE_LIMIT: usize = 256;

pub struct Counters {
    tables: Tables<'static>,
    /// The counts, then what has been written of each.
    words: &'static [AtomicU64],
    first_pair: usize,
}

impl Counters {
    pub fn new(tables: Tables<'static>) -> Self {
        let len = tables.get(Field::StateSize) as usize / 8;
        // SAFETY: rbolt has reserved that much aligned, zero-filled memory, and it is only ever used atomically.
        let words = unsafe { core::slice::from_raw_parts(tables.loaded(Field::State) as *const AtomicU64, len) };
        Self { tables, words, first_pair: tables.get(Field::Counters) as usize }
    }

    /// Moves the counters to shared memory, so that work before a fork is counted once and work after it is seen
    /// by whichever process writes last. If that fails, they stay private.
    pub fn share(&self) {
        let Some(mut memory) = Memory::shared(self.words.len() * 8) else { return };
        // Other modules' constructors may have run instrumented code already.
        for (copy, word) in memory.split(self.words.len() / 2).0.iter_mut().zip(self.words) {
            let count = word.load(Relaxed);
            if count != 0 {
                *copy = count;
            }
        }
        // SAFETY: what it replaces has the same size and contents.
        unsafe { memory.move_to(self.words.as_ptr() as usize) };
    }

    /// Counts one indirect call or jump. A site's own pair goes to its first target, and others share a hash table.
    pub fn record(&self, pair: usize, target: usize) {
        let own = (pair - self.words.as_ptr() as usize) / 8;
        let offset = target.wrapping_sub(self.tables.loaded(Field::CodeStart)) as u64;
        let offset = if offset < self.tables.get(Field::CodeSize) { offset } else { OUTSIDE };
        let key = ((own - self.first_pair) as u64 / 2 + 1) << 32 | offset;
        if self.claim(own, key) {
            return;
        }
        let (first, mask) =
            (self.first_pair + 2 * self.tables.site_count(), self.tables.get(Field::Overflow) as usize - 1);
        let hash = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36) as usize;
        for probe in 0..PROBE_LIMIT {
            if self.claim(first + 2 * ((hash + probe) & mask), key) {
                return;
            }
        }
    }

    /// Increments the pair at this index if it has this key, or is free.
    fn claim(&self, index: usize, key: u64) -> bool {
        let Some([owner, count]) = self.words.get(index..index + 2) else { return false };
        let found = match owner.load(Relaxed) {
            0 => owner.compare_exchange(0, key, Relaxed, Relaxed).err().unwrap_or(key),
            found => found,
        };
        if found == key {
            count.fetch_add(1, Relaxed);
        }
        found == key
    }

    /// A count to write. With a file for each process, that is only what no process has written yet.
    pub fn take(&self, index: usize) -> u64 {
        let count = self.words.get(index).map_or(0, |word| word.load(Relaxed));
        match self.words.get(self.words.len() / 2 + index) {
            Some(written) if count != 0 && self.tables.get(Field::AppendPid) != 0 => {
                count.saturating_sub(written.fetch_max(count, Relaxed))
            }
            _ => count,
        }
    }

    /// Takes the count of each indirect call or jump: its address, its target if that is in this file, and the count.
    pub fn take_targets(&self) -> impl Iterator<Item = (u64, Option<u64>, u64)> {
        let pairs = self.tables.site_count() + self.tables.get(Field::Overflow) as usize;
        (0..pairs).map(|pair| self.first_pair + 2 * pair).filter_map(|index| {
            let key = self.words.get(index)?.load(Relaxed);
            let site = self.tables.site(((key >> 32) as usize).checked_sub(1)?);
            let target = (key & OUTSIDE != OUTSIDE).then(|| self.tables.get(Field::CodeStart) + (key & OUTSIDE));
            Some((site, target, self.take(index + 1)))
        })
    }
}
