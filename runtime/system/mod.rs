//! Raw system calls. The flags here have the same values on every supported target.

mod files;
mod memory;
mod permissions;
mod processes;
mod signals;
mod sockets;

pub use files::{File, Mode, Status, remove, rename, rename_or_link, working_directory, write_to_stderr};
pub use memory::{Memory, address_space_limit, for_each_touched, make_accessible};
pub use permissions::{group_id, read_acl};
pub use processes::{
    Lifeline, detach_from_terminal_and_files, has_seccomp_filter, process_id, sleep, spawn_unseen, thread_id, user_id,
};
pub use signals::{Blocked, without_size_signal};
pub use sockets::{connect, receive_file};

use crate::arch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub u64);

impl Errno {
    pub const NOT_FOUND: Self = Self(2);
    const INTERRUPTED: Self = Self(4);
    pub const NO_MEMORY: Self = Self(12);
    pub const DENIED: Self = Self(13);
    pub const BUSY: Self = Self(16);
    pub const EXISTS: Self = Self(17);
    const TOO_LARGE: Self = Self(27);
    pub const READ_ONLY: Self = Self(30);
    const BROKEN_PIPE: Self = Self(32);
    const NO_DATA: Self = Self(61);
    const UNSUPPORTED: Self = Self(95);
}

/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn call(number: usize, arguments: [usize; 6]) -> Result<usize, Errno> {
    // SAFETY: passed on to the caller.
    match unsafe { arch::system_call(number, arguments) } as isize {
        error @ -4095..0 => Err(Errno(-error as u64)),
        result => Ok(result as usize),
    }
}
