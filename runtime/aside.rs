//! The numbers with which `rbolt_dump_aside` maps a stack and blocks signals. It has to do so in assembly, because it
//! starts with no stack to use.

/// Writing a profile keeps its buffers in mappings of its own, and needs far less than this.
pub const STACK_SIZE: usize = 1 << 18;
/// `PROT_READ | PROT_WRITE`.
pub const READ_WRITE: usize = 3;
/// `MAP_PRIVATE | MAP_ANONYMOUS`.
pub const PRIVATE_ANONYMOUS: usize = 0x22;
/// `SIG_SETMASK`.
pub const SET_MASK: usize = 2;
