//! The tables that rbolt writes and the runtime reads. Both compile this file.
//!
//! They start with one little-endian 64-bit word for each [`Field`]. All addresses are link-time addresses.
//!
//! The counters are zero-filled memory: a word for each edge counter, then a key and a count for each indirect call
//! or jump, then as many pairs again as [`Field::Overflow`] says. A second copy of all that records what has been
//! written to a file already.
//!
//! A unit's description is a sequence of LEB128 numbers: its address; how many nodes and edges its flow graph has;
//! an edge for each of its counters; then the other edges, in an order in which one end of each has no other edge of
//! unknown count. An edge is its source, twice its target plus one if the target is that end, and a counted
//! list of the records that take its count: a [`Record`] kind and two signed offsets from the unit's address.

/// Each field from `Path` on is the offset of a list that ends where the next starts.
#[derive(Clone, Copy)]
pub enum Field {
    /// Of the tables themselves, from which the load address follows.
    Address,
    AppendPid,
    /// The program's own entry point.
    Entry,
    /// The address of a word of private memory.
    Private,
    /// The address of the counters, which is a multiple of the page size.
    State,
    /// The size of both copies, rounded up to the page size.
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

#[derive(Clone, Copy)]
pub enum Record {
    /// Control went from one place in the unit to another.
    Local,
    /// A call, or a jump to another unit.
    Transfer,
    /// The unit was entered. What no transfer accounts for came from outside the file.
    Entry,
}
