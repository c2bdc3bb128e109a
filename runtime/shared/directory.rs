//! The memory that is added to the counters as a program needs it, and how its counts are added up.
//!
//! That memory follows the counters, and is handed out in *extents*. An index counts words from the first counter. An
//! extent is one of two things:
//!
//! - A *spill table* has more pairs of a key and a count, for the targets that find no place in the overflow table.
//!   The first has the size of that table, and each later one twice the size of the last.
//! - A *shard* has the counts of one thread at a time. It is laid out like the edge counters and the slots, with zeros
//!   for the keys, and is rounded up to 4 KiB.
//!
//! The directory takes the last [`WORDS`] words of the counters' own memory. [`Directory`] gives its entries in order.

use core::ops::Range;

use super::format::Field;
use super::tables::Tables;

pub const MOST_SPILL_TABLES: usize = 14;
pub const MOST_SHARDS: usize = 1024;
pub const WORDS: usize = 1 + MOST_SPILL_TABLES + 2 * MOST_SHARDS;

/// Shards are whole pages of the one target that has them.
const PAGE_WORDS: usize = 512;

/// The counters and their extents.
pub trait Words {
    /// Gives 0 beyond the end.
    fn get(&self, index: usize) -> u64;
    /// Calls `visit` with the index and the value of each word in the range that is not zero.
    fn for_each_nonzero(&self, range: Range<usize>, visit: impl FnMut(usize, u64));
}

/// The indices of the directory's entries.
#[derive(Clone, Copy)]
pub struct Directory<'a> {
    tables: Tables<'a>,
    first: usize,
}

impl<'a> Directory<'a> {
    pub fn of(tables: Tables<'a>) -> Self {
        Self { tables, first: (tables.get(Field::StateSize) as usize / 8).saturating_sub(WORDS) }
    }

    /// It holds how many words of extents have been handed out. All the counts and keys come before it.
    #[allow(dead_code, reason = "only the runtime calls this")]
    pub fn used(self) -> usize {
        self.first
    }

    /// It holds the index of a spill table, or 0.
    pub fn spill_table(self, number: usize) -> usize {
        self.first + 1 + number
    }

    /// It holds the index of a shard, or 0.
    pub fn shard(self, number: usize) -> usize {
        self.spill_table(MOST_SPILL_TABLES) + 2 * number
    }

    /// It names the thread that has a shard, or is 0.
    #[allow(dead_code, reason = "only the runtime calls this")]
    pub fn owner(self, number: usize) -> usize {
        self.shard(number) + 1
    }

    pub fn spill_table_words(self, number: usize) -> usize {
        (2 * self.tables.get(Field::Overflow) as usize) << number
    }

    pub fn shard_words(self) -> usize {
        (self.tables.get(Field::Counters) as usize + 2 * self.tables.slot_count()).next_multiple_of(PAGE_WORDS)
    }

    pub fn spill_tables(self, word: impl Fn(usize) -> u64) -> impl Iterator<Item = Range<usize>> {
        (0..MOST_SPILL_TABLES)
            .filter_map(move |number| extent(word(self.spill_table(number)), self.spill_table_words(number)))
    }

    pub fn shards(self, word: impl Fn(usize) -> u64) -> impl Iterator<Item = Range<usize>> {
        let words = self.shard_words();
        (0..MOST_SHARDS).filter_map(move |number| extent(word(self.shard(number)), words))
    }

    /// Calls `add` with the index and the value of each word of the counters, the directory and the spill tables that
    /// is not zero, and then does as [`Self::add_shards`].
    pub fn add_up(self, words: &impl Words, mut add: impl FnMut(usize, u64)) {
        let counters = 0..self.first + WORDS;
        for range in [counters].into_iter().chain(self.spill_tables(|index| words.get(index))) {
            words.for_each_nonzero(range, &mut add);
        }
        self.add_shards(words, add);
    }

    /// Calls `add` with each count of each shard, and the index of the shared count that it is a part of.
    pub fn add_shards(self, words: &impl Words, mut add: impl FnMut(usize, u64)) {
        for shard in self.shards(|index| words.get(index)) {
            words.for_each_nonzero(shard.clone(), |index, count| add(index - shard.start, count));
        }
    }
}

fn extent(start: u64, words: usize) -> Option<Range<usize>> {
    (start != 0).then(|| start as usize..(start as usize).saturating_add(words))
}
