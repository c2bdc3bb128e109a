//! The section in which an output tells the verifier where its new code came from. `docs/verify.md` gives its format.

pub const SECTION: &str = ".rbolt.map";
pub const VERSION: u8 = 2;
/// A map of [`VERSION`] in which all after the first two bytes is compressed with zstd.
pub const COMPRESSED_VERSION: u8 = 3;

// A map of version 2 ends in records. Each has one of these tags, and holds pairs of numbers.

/// The entries of two identical functions that share one copy.
pub const FOLDS: u64 = 1;
/// The start and length of a replacement: new code that stands for one instruction of the original, and is no copy of it.
pub const REPLACEMENTS: u64 = 2;
/// Present if some debug information still describes only the old code.
pub const OLD_DEBUG_INFO: u64 = 3;
/// The start and length of more code of a replacement, which is entered only from other code of the same one.
pub const CONTINUATIONS: u64 = 4;
/// Present if calls through the PLT may go straight to the file's own functions.
pub const BOUND_CALLS: u64 = 5;
/// Present if debug information, where the output has any, shows inlined code as a call within its caller.
pub const INLINED_FRAMES: u64 = 8;
/// The values of `__hot_start` and `__hot_end`.
pub const HOT_BOUNDS: u64 = 16;
/// The start-up code that the huge-page hook runs before, and the hook's address.
pub const START_HOOK: u64 = 17;
/// A range of old code that has been written over.
pub const OVERWRITTEN: u64 = 18;
/// The trap that stands for whatever followed a call that never returns.
pub const SHARED_TRAP: u64 = 19;
/// The original's build-id, as the index and the value of each byte.
pub const ORIGINAL_ID: u64 = 32;

/// The section of the start-up code that tells a static program where its program headers are.
pub const HEADER_STUB_SECTION: &str = ".text.phdr";
