//! The counters, which every thread and every forked process shares.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::shared::format::{Field, Flag, OUTSIDE};
use crate::shared::tables::Tables;
use crate::spill;
use crate::system::Memory;

/// A key that finds no place in this many tries goes on to the next table. That starts when a table is over half full.
const PROBE_LIMIT: usize = 48;

pub struct Counters<'a> {
    tables: Tables<'static>,
    /// The last is no counter: it says how many words of spill tables any process has opened.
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
        spill::reserve_in_memory(self.tables);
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
        for index in self.tables.pairs().filter(|&index| self.word(index) != 0) {
            new.add(self.word(index), self.word(index + 1));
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

    /// A number that changes whenever any process counts anything.
    pub fn checksum(&self) -> u64 {
        let words = self.words.iter().chain(self.own).chain(self.spilled());
        words.fold(0_u64, |sum, word| sum.wrapping_add(word.load(Relaxed)))
    }

    /// The checksum of the last profile that was written.
    pub fn written_checksum(&self) -> &'static AtomicU64 {
        let written = Self::copy(self.tables, 1);
        &written[written.len() - 1]
    }

    /// The spill tables that any process has opened. Their indices follow those of the counters.
    pub fn spilled(&self) -> &'static [AtomicU64] {
        let len = self.words.last().map_or(0, |len| len.load(Relaxed));
        crate::private().spill.open(len as usize).unwrap_or(&[])
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn word(&self, index: usize) -> u64 {
        self.words.get(index).map_or(0, |word| word.load(Relaxed))
    }

    /// The sum of a shared count and the main thread's.
    pub fn count(&self, index: usize) -> u64 {
        let own = if index < self.first_pair { self.own.get(index) } else { self.own_pair(index, false) };
        self.word(index).wrapping_add(own.map_or(0, |word| word.load(Relaxed)))
    }

    /// How much of a count has been written, if writes are incremental.
    pub fn written(&self, index: usize) -> Option<&'static AtomicU64> {
        match index.checked_sub(self.len()) {
            Some(index) => crate::private().spill.written().get(index),
            None => Self::copy(self.tables, 1).get(index),
        }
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

    /// A site's own pair goes to its first target, and other targets share a hash table. Gives the count's index,
    /// unless it is in a spill table.
    #[inline(always)]
    fn add(&self, key: u64, count: u64) -> Option<usize> {
        let own = self.first_pair + 2 * ((key >> 32) as usize - 1);
        if claim(self.words, own, key, count) {
            return Some(own + 1);
        }
        let first = self.first_pair + 2 * self.tables.site_count();
        let pairs = self.tables.get(Field::Overflow) as usize;
        let index = insert(self.words, first, pairs, key, count);
        if index.is_none() {
            add_to_spill(self.words, pairs, key, count);
        }
        index
    }
}

/// `pairs` is the size of the first spill table.
#[cold]
#[inline(never)]
fn add_to_spill(counters: &[AtomicU64], mut pairs: usize, key: u64, count: u64) {
    let mut first = 0;
    while let Some(words) = crate::private().spill.open(first + 2 * pairs) {
        if let Some(len) = counters.last()
            && len.load(Relaxed) < words.len() as u64
        {
            len.fetch_max(words.len() as u64, Relaxed);
        }
        if insert(words, first, pairs, key, count).is_some() {
            return;
        }
        first = words.len();
        pairs *= 2;
    }
}

/// Adds to a key's count in the hash table of so many pairs that starts at `first`. Gives the count's index.
#[inline(always)]
fn insert(words: &[AtomicU64], first: usize, pairs: usize, key: u64, count: u64) -> Option<usize> {
    let hash = (key.wrapping_mul(crate::GOLDEN_RATIO) >> 36) as usize;
    let mut indices = (0..PROBE_LIMIT).map(|probe| first + 2 * ((hash + probe) & (pairs - 1)));
    indices.find(|&index| claim(words, index, key, count)).map(|index| index + 1)
}

/// Adds to the pair at this index if it has this key, or is free.
fn claim(words: &[AtomicU64], index: usize, key: u64, count: u64) -> bool {
    let Some([owner, sum]) = words.get(index..index + 2) else { return false };
    let found = match owner.load(Relaxed) {
        0 => owner.compare_exchange(0, key, Relaxed, Relaxed).err().unwrap_or(key),
        found => found,
    };
    if found == key {
        sum.fetch_add(count, Relaxed);
    }
    found == key
}
