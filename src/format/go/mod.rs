//! The tables by which Go's runtime finds everything about a pc. The runtime's source is their specification:
//! `runtime/symtab.go`, `runtime/runtime2.go` and `internal/abi/symtab.go`.
//!
//! What is here holds for every release in [`RELEASES`]. What differs between them is in `releases.rs`.

pub mod pc_values;
mod releases;

use object::{LittleEndian, U32, U64};
pub use releases::{RELEASES, Release, version_in};

type Word = U32<LittleEndian>;

/// What the table of functions starts with, before the size of the smallest instruction and that of a pointer.
pub const MAGIC: [u8; 6] = [0xf1, 0xff, 0xff, 0xff, 0, 0];

/// The runtime's `pcHeader`. Its offsets count from its own start, and the tables that they lead to are in this order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 6],
    /// The unit in which [`pc_values`] count bytes of code.
    pub quantum: u8,
    pub pointer_size: u8,
    pub function_count: U64<LittleEndian>,
    pub file_count: U64<LittleEndian>,
    /// Unused since Go 1.26.
    pub text: U64<LittleEndian>,
    pub names: U64<LittleEndian>,
    pub compilation_units: U64<LittleEndian>,
    pub files: U64<LittleEndian>,
    pub pc_values: U64<LittleEndian>,
    /// The index of functions, and after it their records.
    pub functions: U64<LittleEndian>,
}

/// The runtime's `functab`: the code from `start` up to the next entry's is described by `record`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct IndexEntry {
    /// From the start of the text.
    pub start: Word,
    /// From the start of the index.
    pub record: Word,
}

/// The runtime's `_func`. The offsets of its pcdata tables follow it, and then those of its funcdata.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Record {
    /// From the start of the text. It is the function's address as the program sees it, and its tables start there.
    pub entry: Word,
    pub name: Word,
    pub argument_size: Word,
    /// From the entry to the call of `runtime.deferreturn` at which a recovered panic goes on, or 0.
    pub defer_return: Word,
    pub stack_depths: Word,
    pub files: Word,
    pub lines: Word,
    pub pc_data_count: Word,
    pub compilation_unit: Word,
    pub start_line: Word,
    /// Not 0 for a wrapper, and for each function that the runtime treats in a way of its own.
    pub id: u8,
    pub flags: u8,
    pub padding: u8,
    pub func_data_count: u8,
}

/// The runtime's `inlinedCall`, a node of a function's inline tree.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct InlinedCall {
    pub id: Word,
    pub name: Word,
    /// From the function's entry to its *mark*: an instruction that has the source position of the call.
    pub mark: Word,
    pub start_line: Word,
}

// SAFETY: these are `repr(C)`, and made of bytes and unaligned integers alone, so they have no padding and no invalid
// values.
unsafe impl object::Pod for Header {}
// SAFETY: as above.
unsafe impl object::Pod for IndexEntry {}
// SAFETY: as above.
unsafe impl object::Pod for Record {}
// SAFETY: as above.
unsafe impl object::Pod for InlinedCall {}

/// The bit of [`Record::flags`] for a function that was written in assembly.
pub const IS_ASSEMBLY: u8 = 4;

/// Indices among a function's pcdata tables.
pub const PREEMPTION: usize = 0;
pub const INLINE_INDEX: usize = 2;
/// Indices among a function's funcdata.
pub const INLINE_TREE: usize = 3;
pub const WRAPPED_FUNCTION: usize = 7;
/// The offset of funcdata that a function lacks.
pub const NO_FUNC_DATA: u32 = u32::MAX;

/// In the table of [`PREEMPTION`]: a signal must not preempt the goroutine here.
pub const UNSAFE_POINT: i32 = -2;
/// In that table: a goroutine that is preempted here goes on from the first instruction with this value.
pub const RESTARTABLE: [i32; 2] = [-3, -4];

/// The runtime's `findfunctab` has a bucket for each so many bytes of text, and divides each into so many parts.
pub const BUCKET_SIZE: u64 = 4096;
pub const SUBBUCKETS: u64 = 16;

/// The fields of the runtime's `moduledata` that rbolt uses. A slice or a string is named by its first word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Header,
    Names,
    PcValues,
    Functions,
    Index,
    Buckets,
    MaxPc,
    Text,
    TextEnd,
    Types,
    FuncData,
    TextSections,
    TypeLinks,
    ItabLinks,
    PluginPath,
    ModuleName,
    ModuleHashes,
}
