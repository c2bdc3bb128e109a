//! Reads and clears the counts while other threads and processes add to them.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::counters::Counters;
use crate::shared::directory::Words;
use crate::shared::format::{Field, Flag};
use crate::system::{self, Memory};
use crate::totals::Totals;

/// Reading a page of shared memory allocates it, so the kernel is asked which pages have been touched. A seccomp filter
/// may forbid that, so a process that has one asks only if it would otherwise allocate this many words, or 256 MiB.
const LEAST_WORDS_TO_ASK_UNDER_FILTER: usize = 1 << 25;

/// The counters, and the extents that had been handed out when this was made.
pub struct Live {
    pub counters: Counters<'static>,
    extents: &'static [AtomicU64],
    skips_untouched_pages: bool,
}

impl Live {
    /// `None` if some of the counts are out of reach. The user is told, unless a library's extents have been released,
    /// which follows its last write.
    pub fn open() -> Option<Self> {
        let (counters, extents) = (Counters::new(crate::tables()), &crate::private().extents);
        let used = counters.word(counters.directory().used()) as usize;
        let is_admitted = used == 0 || extents.admit(Some(system::thread_id()));
        let extents = match is_admitted.then(|| extents.open(used))? {
            Ok(extents) => extents,
            Err(errno) => {
                crate::messages::cannot(b"reach all the counts for", crate::tables().list(Field::Path), errno);
                return None;
            }
        };
        // A file's pages leave memory without becoming zeros, and only a target with shards is known to have 4 KiB pages.
        let skips_untouched_pages = crate::has(Flag::Sharded)
            && !crate::is_counter_file_mapped()
            && (used >= LEAST_WORDS_TO_ASK_UNDER_FILTER || !system::has_seccomp_filter());
        Some(Self { counters, extents, skips_untouched_pages })
    }

    pub fn len(&self) -> usize {
        self.counters.words.len() + self.extents.len()
    }

    /// As much of a range as exists. No range spans both the counters and the extents.
    fn slice(&self, range: Range<usize>) -> &'static [AtomicU64] {
        let rest = match range.start.checked_sub(self.counters.words.len()) {
            Some(offset) => self.extents.get(offset..),
            None => self.counters.words.get(range.start..),
        };
        rest.map_or(&[], |rest| rest.get(..range.len()).unwrap_or(rest))
    }

    /// Makes every count start again from zero, for every thread and process.
    pub fn clear(&self) -> Result<(), system::Errno> {
        let (tables, directory) = (crate::tables(), self.counters.directory());
        let words = Totals::scratch_words(self.len());
        let mut memory = Memory::private(8 * words)?;
        let mut in_shards = Totals::new(self.len(), memory.split(words).0);
        directory.add_shards(self, |index, count| in_shards.add(index, count));
        let spilled = directory.spill_tables(|index| self.get(index)).flat_map(|table| table.step_by(2));
        let counts = (0..tables.get(Field::Counters) as usize).chain(tables.pairs().chain(spilled).map(|key| key + 1));
        let is_incremental = crate::has(Flag::Incremental) && !crate::is_counter_file_mapped();
        for index in counts {
            let Some(shared) = self.slice(index..index + 1).first() else { continue };
            let in_shards = in_shards.get(index);
            let total = shared.load(Relaxed).wrapping_add(in_shards);
            if total == 0 {
                continue;
            } else if !is_incremental {
                // A shard's owner does not lock, so it could undo a store to the shard.
                shared.store(in_shards.wrapping_neg(), Relaxed);
            } else if let Some(written) = self.counters.written(index) {
                // A write in progress needs the counts to grow only.
                written.fetch_max(total, Relaxed);
            }
        }
        Ok(())
    }
}

impl Words for Live {
    fn get(&self, index: usize) -> u64 {
        self.slice(index..index.saturating_add(1)).first().map_or(0, |word| word.load(Relaxed))
    }

    fn for_each_nonzero(&self, range: Range<usize>, mut visit: impl FnMut(usize, u64)) {
        let words = self.slice(range.clone());
        let mut scan = |part: Range<usize>| {
            for (word, index) in words.get(part.clone()).unwrap_or(&[]).iter().zip(range.start + part.start..) {
                match word.load(Relaxed) {
                    0 => {}
                    value => visit(index, value),
                }
            }
        };
        if self.skips_untouched_pages {
            system::for_each_touched(words, scan);
        } else {
            scan(0..words.len());
        }
    }
}
