//! The counters that every thread and every forked process shares, and the keys of all indirect targets.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::messages;
use crate::shared::directory::{Directory, MOST_SPILL_TABLES};
use crate::shared::format::{Field, OUTSIDE};
use crate::shared::tables::Tables;
use crate::system::{Errno, Memory};

/// A key that finds no place in this many tries goes on to the next table. That starts when a table is over half full.
const PROBE_LIMIT: usize = 48;

#[derive(Clone, Copy)]
pub struct Counters<'a> {
    tables: Tables<'static>,
    /// They end in the directory.
    pub words: &'a [AtomicU64],
    first_pair: usize,
}

/// The key for a target of the indirect call or jump with this number.
pub fn key(site: usize, target: usize) -> u64 {
    let offset = target.wrapping_sub(crate::loaded(Field::CodeStart)) as u64;
    (site as u64 + 1) << 32 | if offset < crate::tables().get(Field::CodeSize) { offset } else { OUTSIDE }
}

impl Counters<'static> {
    pub fn new(tables: Tables<'static>) -> Self {
        Self::over(tables, Self::copy(tables, 0))
    }

    /// The counts, or what has been written of each.
    fn copy(tables: Tables<'static>, which: usize) -> &'static [AtomicU64] {
        let size = tables.get(Field::StateSize) as usize;
        // SAFETY: rbolt has reserved that much aligned, zero-filled memory, which is only ever used atomically.
        unsafe {
            core::slice::from_raw_parts((crate::loaded(Field::State) + which * size) as *const AtomicU64, size / 8)
        }
    }

    /// Moves the counters to shared memory, so that work before a fork is counted once and work after it is seen
    /// by whichever process writes last. Says whether that worked. If not, they stay private.
    pub fn share(&self) -> bool {
        crate::private().extents.reserve_in_memory(self.tables);
        Memory::shared(2 * size_of_val(self.words)).is_ok_and(|memory| self.move_into(memory))
    }

    /// Adds what has been counted so far, by other modules' constructors for one, and then counts there.
    pub fn move_into(&self, memory: Memory) -> bool {
        if crate::shards::may_have_counted() {
            self.add_to(Counters::over(self.tables, memory.words()));
        }
        // SAFETY: it takes the place of counters with the same layout.
        unsafe { memory.move_to(self.words.as_ptr() as usize) }
    }

    fn add_to(&self, other: Counters<'_>) {
        for (sum, word) in
            other.words.iter().zip(self.words).take(self.first_pair).filter(|(_, word)| word.load(Relaxed) != 0)
        {
            sum.fetch_add(word.load(Relaxed), Relaxed);
        }
        for (slot, index) in self.tables.pairs().enumerate().filter(|&(_, index)| self.word(index) != 0) {
            let (key, count) = (self.word(index), self.word(index + 1));
            if slot >= self.tables.slot_count() || !other.add_to_slot(slot, key, count) {
                other.add_elsewhere(key, count);
            }
        }
    }

    /// The checksum of the last profile that was written. It takes the last word of the second copy, which is spare.
    pub fn written_checksum(&self) -> &'static AtomicU64 {
        let written = Self::copy(self.tables, 1);
        &written[written.len() - 1]
    }

    /// How much of a count has been written, if writes are incremental.
    pub fn written(&self, index: usize) -> Option<&'static AtomicU64> {
        match index.checked_sub(self.words.len()) {
            Some(index) => crate::private().extents.written().get(index),
            None => Self::copy(self.tables, 1).get(index),
        }
    }
}

impl<'a> Counters<'a> {
    pub fn over(tables: Tables<'static>, words: &'a [AtomicU64]) -> Self {
        Self { tables, words, first_pair: tables.get(Field::Counters) as usize }
    }

    pub fn directory(&self) -> Directory<'static> {
        Directory::of(self.tables)
    }

    pub fn word(&self, index: usize) -> u64 {
        self.words.get(index).map_or(0, |word| word.load(Acquire))
    }

    /// Opens the extent that this entry of the directory lists, and makes it first if there is none. The caller
    /// must have been admitted to the extents.
    pub fn extent(&self, entry: usize, len: usize) -> Result<&'static [AtomicU64], Errno> {
        let extents = &crate::private().extents;
        let (Some(entry), Some(used)) = (self.words.get(entry), self.words.get(self.directory().used())) else {
            return Err(Errno::NO_MEMORY);
        };
        if entry.load(Acquire) == 0 {
            let index = self.words.len() + extents.allocate(used, len)?;
            // If another thread was quicker, this extent is wasted.
            let _ = entry.compare_exchange(0, index as u64, AcqRel, Acquire);
        }
        let offset = (entry.load(Acquire) as usize).wrapping_sub(self.words.len());
        Ok(extents.open(offset.saturating_add(len))?.get(offset..).unwrap_or(&[]))
    }

    /// Adds to a slot's count if it has this key, or is free. Says whether it did.
    #[inline(always)]
    pub fn add_to_slot(&self, slot: usize, key: u64, count: u64) -> bool {
        claim(self.words, self.first_pair + 2 * slot, key, count)
    }

    /// Adds to the count of a key that has no slot. Such keys share hash tables.
    #[inline(always)]
    pub fn add_elsewhere(&self, key: u64, count: u64) {
        let rest = self.words.get(self.first_pair + 2 * self.tables.slot_count()..);
        let overflow = rest.and_then(|rest| rest.get(..2 * self.tables.get(Field::Overflow) as usize));
        if !insert(overflow.unwrap_or(&[]), key, count) {
            self.spill(key, count);
        }
    }

    /// A table cannot be rehashed while other threads and processes count in it, so a key goes to the first spill
    /// table that has room for it.
    #[cold]
    #[inline(never)]
    fn spill(&self, key: u64, count: u64) {
        let (private, directory) = (crate::private(), self.directory());
        if !private.extents.admit(None) {
            return;
        }
        for number in 0..MOST_SPILL_TABLES {
            let entry = directory.spill_table(number);
            if private.is_spill_full.load(Relaxed) != 0 && self.word(entry) == 0 {
                break;
            }
            match self.extent(entry, directory.spill_table_words(number)) {
                Ok(table) if !insert(table, key, count) => continue,
                Err(errno) if private.is_spill_full.swap(1, Relaxed) == 0 => {
                    messages::cannot(b"record any more indirect targets for", self.tables.list(Field::Path), errno)
                }
                _ => {}
            }
            break;
        }
    }
}

/// Adds to a key's count in a hash table, whose size is a power of two. Says whether there was room.
#[inline(always)]
fn insert(table: &[AtomicU64], key: u64, count: u64) -> bool {
    let (hash, last) = ((key.wrapping_mul(crate::GOLDEN_RATIO) >> 36) as usize, (table.len() / 2).wrapping_sub(1));
    let mut indices = (0..PROBE_LIMIT).map(|probe| 2 * ((hash + probe) & last));
    indices.any(|index| claim(table, index, key, count))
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
