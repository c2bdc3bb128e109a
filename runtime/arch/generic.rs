//! The system call numbers that newer architectures share.

pub const GETCWD: usize = 17;
pub const FCNTL: usize = 25;
pub const FLOCK: usize = 32;
pub const UNLINKAT: usize = 35;
pub const LINKAT: usize = 37;
pub const FTRUNCATE: usize = 46;
pub const FALLOCATE: usize = 47;
pub const OPENAT: usize = 56;
pub const CLOSE: usize = 57;
pub const WRITE: usize = 64;
pub const PREAD: usize = 67;
pub const NEWFSTATAT: usize = 79;
pub const FSTAT: usize = 80;
pub const EXIT_GROUP: usize = 94;
pub const NANOSLEEP: usize = 101;
pub const RT_SIGPROCMASK: usize = 135;
pub const RT_SIGPENDING: usize = 136;
pub const RT_SIGTIMEDWAIT: usize = 137;
pub const SETSID: usize = 157;
pub const PRCTL: usize = 167;
pub const GETPID: usize = 172;
pub const GETEUID: usize = 175;
pub const GETTID: usize = 178;
pub const SHMGET: usize = 194;
pub const SHMCTL: usize = 195;
pub const SHMAT: usize = 196;
pub const SHMDT: usize = 197;
pub const MUNMAP: usize = 215;
pub const MREMAP: usize = 216;
pub const CLONE: usize = 220;
pub const MMAP: usize = 222;
pub const MPROTECT: usize = 226;
pub const MADVISE: usize = 233;
pub const RT_TGSIGQUEUEINFO: usize = 240;
pub const WAIT4: usize = 260;
pub const PRLIMIT: usize = 261;
pub const RENAMEAT2: usize = 276;
pub const CLOSE_RANGE: usize = 436;

/// Where `struct stat` has its mode and its owner, in 32-bit words.
pub const STAT_MODE: usize = 4;
pub const STAT_OWNER: usize = 6;
