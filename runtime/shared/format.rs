//! The tables that rbolt writes and the runtime reads, and the counter file that holds a copy of them.
//!
//! The tables start with one little-endian 64-bit word for each [`Field`]. All addresses are link-time addresses.
//!
//! The counters are a word for each edge counter, then [`Field::Slots`] pairs of a key and a count, then
//! [`Field::Overflow`] more such pairs. A pair counts one target of one indirect call or jump, which is called a *site*.
//! A key's upper half is the site's number plus one. Its lower half is the target's offset from [`Field::CodeStart`], or
//! [`OUTSIDE`]. Several pairs may have the same key.
//!
//! A unit's description is a sequence of LEB128 numbers:
//!
//! 1. The unit's address, and how many nodes and edges its flow graph has.
//! 2. An edge for each of its counters.
//! 3. The other edges, ordered so that each has an end at which it is the only edge whose count is still unknown.
//!
//! An edge is its source node; twice its target node, plus one if the target is the end just mentioned; and the number
//! of records that take its count, followed by those. A record is a [`Record`] kind and two signed offsets from the
//! unit's address.
//!
//! A counter file is the tables, zeros up to a multiple of [`FILE_ALIGNMENT`], and the counters. In version 2, more
//! pairs of a key and a count may follow those, up to the end of the file. From version 3 on, what follows them is
//! listed in a directory, which [`super::directory`] describes.
//!
//! In a program with [`Flag::Sharded`], two lists follow the tables that are no part of a counter file. Each starts with
//! a word for its size in bytes.
//!
//! 1. The functions that an indirect call may enter past their check, and return from with no check, in order. Each is
//!    two 32-bit offsets from [`Field::CodeStart`]: of the address that pointers hold, and of the place to enter at.
//! 2. A LEB128 number for each instruction that increments a count through GS: the distance from the previous one, or
//!    from [`Field::CodeStart`].

pub const MAGIC: u64 = u64::from_le_bytes(*b"RBOLTCNT");
/// Users keep counter files, so any change to this format needs a new version, and a reader for the old one.
pub const VERSION: u64 = 3;
/// The alignment of the counters in a counter file. It is the largest page size, so that they can be mapped anywhere.
pub const FILE_ALIGNMENT: usize = 1 << 16;
/// The lower half of a key whose target lies outside the file's code.
pub const OUTSIDE: u64 = u32::MAX as u64;

/// The words of the tables' header. Each from `Path` to `End` is the offset of a list, which ends where the next starts.
#[derive(Clone, Copy)]
pub enum Field {
    Magic,
    Version,
    /// A hash of everything else, by which a process knows that a counter file is its own.
    Identity,
    /// The link-time address of the tables themselves, from which the runtime works out the load bias.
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
    /// The size in bytes of the counters and their directory: a multiple of the page size. As many bytes again follow
    /// in memory, for what has been written of each count. The cache of indirect targets follows those, with 16 bytes
    /// for each slot.
    StateSize,
    /// The number of edge counters.
    Counters,
    /// The number of pairs for further targets of indirect calls and jumps. It is a power of two.
    Overflow,
    /// The address of the first byte of code.
    CodeStart,
    /// How many bytes the code spans from there.
    CodeSize,
    /// The largest number of nodes, or of counters, that any unit has.
    LargestUnit,
    /// The path to write the profile to.
    Path,
    /// For each function in address order: its address (8 bytes), size (4), and the offset of its name (4).
    Functions,
    /// For each address at which new code can be entered, in order: that address (8 bytes), and its old one (8).
    EntryPoints,
    /// For each indirect call or jump, its old address (8).
    Sites,
    /// For each unit, and once more at the end: its first counter (4), and the offset of its description (4).
    Units,
    /// The functions' names, escaped for fdata, each ending in a zero.
    Names,
    Descriptions,
    End,
    /// The number of pairs whose place follows from their site. Before version 3 there is no such word, and each site
    /// has one.
    Slots,
}

pub const HEADER_SIZE: usize = (Field::Slots as usize + 1) * 8;
pub const PRIVATE_WORDS: usize = 22;

/// A target's slot is its site's first slot plus its address modulo this. That is the page
/// size, so the slot is the same wherever the file is loaded.
pub const SLOT_WINDOW: usize = 4096;
/// If that slot is taken, the target may get one of the next few. This is how many are tried in all.
pub const SLOT_PROBES: usize = 4;
/// It is added to a site's number if the site calls a cached target past its check.
pub const SKIPS_CHECKS: u32 = 1 << 30;

/// The start and the end of the name that the runtime gives a file while it is writing it.
pub const TEMPORARY_PREFIX: &[u8] = b".rbolt-";
pub const TEMPORARY_SUFFIX: &[u8] = b".tmp";

#[derive(Clone, Copy)]
pub enum Flag {
    /// Each process writes a file of its own.
    AppendPid = 1,
    /// Each write holds only what was counted since the previous write. Without [`Flag::AppendPid`], that means the
    /// watcher's previous periodic write.
    Incremental = 2,
    /// The watcher keeps running until forked processes have exited too.
    WaitForks = 4,
    /// The counters are a shared mapping of the counter file.
    Continuous = 8,
    /// Each thread counts in a shard of its own.
    Sharded = 32,
    /// The rbolt process that runs the training has made the counter file, empty, and opens it for a process that cannot.
    Collected = 64,
}

#[derive(Clone, Copy)]
pub enum Record {
    /// Control went from one place in the unit to another.
    Local,
    /// A call, or a jump to another unit.
    Transfer,
    /// The unit was entered. Entries that no `Transfer` accounts for came from outside the file.
    Entry,
}
