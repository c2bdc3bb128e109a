//! The tables that rbolt writes and the runtime reads, and the counter file that holds a copy of them.
//!
//! The tables start with one little-endian 64-bit word for each [`Field`]. All addresses are link-time addresses.
//!
//! The counters are a word for each edge counter, then a key and a count for each indirect call or jump, then as many
//! pairs again as [`Field::Overflow`] says. A key is the site's number plus one in its upper half, and the target's
//! offset from [`Field::CodeStart`], or [`OUTSIDE`], in its lower.
//!
//! A unit's description is a sequence of LEB128 numbers: its address; how many nodes and edges its flow graph has;
//! an edge for each of its counters; then the other edges, in an order in which one end of each has no other edge of
//! unknown count. An edge is its source, twice its target plus one if the target is that end, and a counted list of
//! the records that take its count: a [`Record`] kind and two signed offsets from the unit's address.
//!
//! A counter file is the tables, zeros up to a multiple of [`FILE_ALIGNMENT`], and the counters. From version 2 on,
//! more pairs of a key and a count may follow those, up to the end of the file.

pub const MAGIC: u64 = u64::from_le_bytes(*b"RBOLTCNT");
/// Users keep counter files, so any change to the above needs a new version, and a reader for the old.
pub const VERSION: u64 = 2;
/// The largest page size.
pub const FILE_ALIGNMENT: usize = 1 << 16;
pub const OUTSIDE: u64 = u32::MAX as u64;

/// Each field from `Path` on is the offset of a list that ends where the next starts.
#[derive(Clone, Copy)]
pub enum Field {
    Magic,
    Version,
    /// A hash of everything else, by which a process knows that a counter file is its own.
    Identity,
    /// Of the tables themselves, from which the load address follows.
    Address,
    /// A set of [`Flag`]s.
    Flags,
    /// How many seconds the watcher sleeps, or 0 for no watcher.
    SleepTime,
    /// The program's own entry point.
    Entry,
    /// The address of [`PRIVATE_WORDS`] words that each process has to itself.
    Private,
    /// The address of the counters, which is a multiple of the page size.
    State,
    /// Their size, which is too, and leaves at least a word spare. As much again follows for the runtime's own use.
    /// With [`Flag::MainThread`], so do that thread's copy and [`MAIN_THREAD_SIZE`] bytes.
    StateSize,
    Counters,
    /// A power of two.
    Overflow,
    /// The first byte of code, and how far code extends from there.
    CodeStart,
    CodeSize,
    /// The most nodes that any unit has, or counters if that is more.
    LargestUnit,
    Path,
    /// For each function in address order: its address (8 bytes), size (4), and the offset of its name (4).
    Functions,
    /// For each place in new code that can be entered, in order: its address (8), and its old address (8).
    Entrances,
    /// For each indirect call or jump, its old address (8).
    Sites,
    /// For each unit, and once more at the end: its first counter (4), and the offset of its description (4).
    Units,
    /// Escaped for fdata, each ending in a zero.
    Names,
    Descriptions,
    End,
}

pub const HEADER_SIZE: usize = (Field::End as usize + 1) * 8;
pub const PRIVATE_WORDS: usize = 12;

/// A file that the runtime has not finished has a name that starts and ends with these.
pub const TEMPORARY_PREFIX: &[u8] = b".rbolt-";
pub const TEMPORARY_SUFFIX: &[u8] = b".tmp";

/// What the main thread has after its counts: the word by which it knows itself, and a cache of indirect targets.
pub const MAIN_THREAD_SIZE: usize = GATE_SIZE + (CACHE_ENTRY_SIZE << CACHE_BITS);
pub const GATE_SIZE: usize = 1 << 16;
pub const CACHE_BITS: u32 = 15;
pub const CACHE_ENTRY_SIZE: usize = 32;

#[derive(Clone, Copy)]
pub enum Flag {
    /// Each process writes a file of its own.
    AppendPid = 1,
    /// Each write holds only what was counted since the last.
    Incremental = 2,
    /// The watcher outlasts forked processes too.
    WaitForks = 4,
    /// The counters are a mapping of the file.
    Continuous = 8,
    /// The main thread counts in a copy of its own.
    MainThread = 16,
}

#[derive(Clone, Copy)]
pub enum Record {
    /// Control went from one place in the unit to another.
    Local,
    /// A call, or a jump to another unit.
    Transfer,
    /// The unit was entered. What no transfer accounts for came from outside the file.
    Entry,
}
