//! Recognizes `struct malloc_par` of glibc 2.35 to 2.43, in which malloc keeps its settings. This file is compiled into
//! both the `-huge-heap` hook and rbolt.
//!
//! glibc exports no symbol for the structure, so it is told by the values that it starts with. They pin its layout
//! too: a release that adds or lacks a field has the known values at other distances from each other. A structure that
//! is not recognized is left alone.

/// The size of the structure, in the 64-bit words that the fields below are numbered by.
pub const WORDS: usize = 17;

pub const TRIM_THRESHOLD: usize = 0;
pub const MMAP_THRESHOLD: usize = 2;
const ARENA_TEST: usize = 3;
/// The kernel's setting for huge pages, as malloc knows it. Only [`Layout::WithMode`] has this field.
pub const THP_MODE: usize = 5;
const MODE_NOT_READ: u64 = 3;
pub const MODE_MADVISE: u64 = 1;

/// The fields that follow `THP_MODE`, numbered as in [`Layout::Plain`].
#[derive(Clone, Copy)]
pub enum Field {
    /// If this is not zero, malloc moves the break to multiples of it, and advises huge pages for memory that it adds.
    ThpPagesize = 5,
    /// This is set if the user has chosen pages from hugetlbfs.
    HpPagesize = 6,
    /// The lower half of this word. The upper half is a statistic.
    MmapsMax = 8,
    /// This is set if the user has chosen a threshold.
    NoDynamicThreshold = 9,
    TcacheBins = 13,
    TcacheMaxBytes = 14,
    TcacheCount = 15,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Since 2.35.
    Plain,
    /// Since 2.43.
    WithMode,
}

impl Layout {
    /// The layout of `words`, if they are the structure. `read` gives the value of one.
    pub fn of<T>(words: &[T; WORDS], read: impl Fn(&T) -> u64) -> Option<Self> {
        if read(&words[ARENA_TEST]) != 8 {
            return None;
        }
        let (layout, tcache_count) =
            if read(&words[THP_MODE]) == MODE_NOT_READ { (Self::WithMode, 16) } else { (Self::Plain, 7) };
        let value = |field| read(&words[layout.index(field)]);
        let matches = matches!(value(Field::ThpPagesize), 0 | 0x20_0000)
            && value(Field::HpPagesize) == 0
            && value(Field::MmapsMax) as u32 == 65536
            && value(Field::TcacheBins) == 64
            // Releases differ in whether this counts a block's header, and whether the bound is inclusive.
            && matches!(value(Field::TcacheMaxBytes), 1032..=1041)
            && value(Field::TcacheCount) == tcache_count;
        matches.then_some(layout)
    }

    pub fn index(self, field: Field) -> usize {
        field as usize + usize::from(self == Self::WithMode)
    }
}

/// The match, if there is exactly one. Of several, all but one would be something else.
pub fn only<T>(mut matches: impl Iterator<Item = T>) -> Option<T> {
    matches.next().filter(|_| matches.next().is_none())
}
