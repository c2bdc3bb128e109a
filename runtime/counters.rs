//! The counters, which every thread and every forked process shares.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::shared::format::{Field, Flag, OUTSIDE};
use crate::shared::profile::Counts;
use crate::shared::tables::Tables;
use crate::system::Memory;

/// rbolt makes the overflow table several times larger than real programs need, so a longer search means it is full.
const PROBE_LIMIT: usize = 256;

pub struct Counters<'a> {
    tables: Tables<'static>,
    words: &'a [AtomicU64],
    /// The main thread's counts, or nothing. Edges have the same places. In place of the pairs come a word for each,
    /// which numbers it when it is first used, and then the counts by that number, so that they share cache lines.
    own: &'a [AtomicU64],
    first_pair: usize,
}

impl Counters<'static> {
    pub fn new(tables: Tables<'static>) -> Self {
        let own = if crate::has(Flag::MainThread) { Self::copy(tables, 2) } else { &[] };
        Self { own, ..Self::over(tables, Self::copy(tables, 0)) }
    }

    /// The counts, what has been written of each, or the main thread's.
    fn copy(tables: Tables<'static>, which: usize) -> &'static [AtomicU64] {
        let size = tables.get(Field::StateSize) as usize;
        // SAFETY: rbolt has reserved that much aligned, zero-filled memory, which is only ever used atomically.
        unsafe {
            core::slice::from_raw_parts((crate::loaded(Field::State) + which * size) as *const AtomicU64, size / 8)
        }
    }

    /// Moves the counters to shared memory, so that work before a fork is counted once and work after it is seen
    /// by whichever process writes last. If that fails, they stay private.
    pub fn share(&self) {
        if let Ok(memory) = Memory::shared(2 * size_of_val(self.words) + size_of_val(self.own)) {
            self.move_into(memory);
        }
    }

    /// Adds what has been counted so far, by other modules' constructors for one, and then counts there.
    pub fn move_into(&self, memory: Memory) -> bool {
        let new = Counters::over(self.tables, memory.words());
        for (sum, word) in
            new.words.iter().zip(self.words).take(self.first_pair).filter(|(_, word)| word.load(Relaxed) != 0)
        {
            sum.fetch_add(word.load(Relaxed), Relaxed);
        }
        for index in self.tables.pairs().filter(|&index| self.key(index) != 0) {
            new.add(self.key(index), self.key(index + 1));
        }
        // SAFETY: it takes the place of counters with the same layout.
        unsafe { memory.move_to(self.words.as_ptr() as usize) }
    }

    /// Counts one indirect call or jump.
    pub fn record(&self, pair: usize, target: usize, is_main_thread: bool) {
        let site = ((pair - self.words.as_ptr() as usize) / 8 - self.first_pair) / 2;
        let offset = target.wrapping_sub(crate::loaded(Field::CodeStart)) as u64;
        let key = (site as u64 + 1) << 32 | if offset < self.tables.get(Field::CodeSize) { offset } else { OUTSIDE };
        if let Some(count) = self.add(key, 1).filter(|_| is_main_thread).and_then(|index| self.own_pair(index, true)) {
            crate::main_thread::remember(pair, target, count.as_ptr() as usize);
        }
    }

    /// Whether anything has been counted since this was last asked, by any process.
    pub fn has_changed(&self) -> bool {
        let sum = self.words.iter().chain(self.own).fold(0_u64, |sum, word| sum.wrapping_add(word.load(Relaxed)));
        Self::copy(self.tables, 1).last().is_some_and(|spare| spare.swap(sum, Relaxed) != sum)
    }
}

impl<'a> Counters<'a> {
    fn over(tables: Tables<'static>, words: &'a [AtomicU64]) -> Self {
        Self { tables, words, own: &[], first_pair: tables.get(Field::Counters) as usize }
    }

    /// The main thread's count for the pair whose count has this index. Only that thread may `start` one.
    fn own_pair(&self, index: usize, start: bool) -> Option<&'a AtomicU64> {
        let pairs = self.tables.site_count() + self.tables.get(Field::Overflow) as usize;
        let number = self.own.get(self.first_pair + (index - self.first_pair) / 2)?;
        if start && number.load(Relaxed) == 0 {
            // A signal handler may get there first, and the number that is then wasted may be the last.
            let next = self.own.last()?.fetch_add(1, Relaxed) + 1;
            let _ = number.compare_exchange(0, next, Relaxed, Relaxed);
        }
        self.own.get(self.first_pair + pairs..)?.get(..pairs)?.get((number.load(Relaxed) as usize).checked_sub(1)?)
    }

    /// A site's own pair goes to its first target, and other targets share a hash table. Gives the count's index.
    fn add(&self, key: u64, count: u64) -> Option<usize> {
        let own = self.first_pair + 2 * ((key >> 32) as usize - 1);
        if self.claim(own, key, count) {
            return Some(own + 1);
        }
        let (first, mask) =
            (self.first_pair + 2 * self.tables.site_count(), self.tables.get(Field::Overflow) as usize - 1);
        let hash = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36) as usize;
        let mut pairs = (0..PROBE_LIMIT).map(|probe| first + 2 * ((hash + probe) & mask));
        pairs.find(|&pair| self.claim(pair, key, count)).map(|pair| pair + 1)
    }

    /// Adds to the pair at this index if it has this key, or is free.
    fn claim(&self, index: usize, key: u64, count: u64) -> bool {
        let Some([owner, sum]) = self.words.get(index..index + 2) else { return false };
        let found = match owner.load(Relaxed) {
            0 => owner.compare_exchange(0, key, Relaxed, Relaxed).err().unwrap_or(key),
            found => found,
        };
        if found == key {
            sum.fetch_add(count, Relaxed);
        }
        found == key
    }
}

impl Counts for Counters<'_> {
    fn key(&self, index: usize) -> u64 {
        self.words.get(index).map_or(0, |word| word.load(Relaxed))
    }

    /// Live counters are never cleared, since that would lose increments. What has been written is subtracted.
    fn take(&self, index: usize) -> u64 {
        let own = if index < self.first_pair { self.own.get(index) } else { self.own_pair(index, false) };
        let count = self.key(index).wrapping_add(own.map_or(0, |word| word.load(Relaxed)));
        match Counters::copy(self.tables, 1).get(index) {
            Some(written) if count != 0 && crate::has(Flag::Incremental) => {
                count.saturating_sub(written.fetch_max(count, Relaxed))
            }
            _ => count,
        }
    }
}
