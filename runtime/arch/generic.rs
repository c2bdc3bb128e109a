//! The system call numbers that newer architectures share.

pub const UNLINKAT: usize = 35;
pub const OPENAT: usize = 56;
pub const CLOSE: usize = 57;
pub const WRITE: usize = 64;
pub const GETPID: usize = 172;
pub const GETTID: usize = 178;
pub const MUNMAP: usize = 215;
pub const MREMAP: usize = 216;
pub const MMAP: usize = 222;
pub const RENAMEAT2: usize = 276;
pub const STATX: usize = 291;
