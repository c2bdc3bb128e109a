//! Raw system calls. The flags here have the same values on every supported target.

mod files;
mod memory;
mod processes;

pub use files::{File, Mode, complain, is_special, link, remove, rename};
pub use memory::Memory;
pub use processes::{Lifeline, detach_from_terminal_and_files, process_id, sleep, spawn_orphan, thread_id};

use crate::arch;
use crate::shared::digits;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(u64);

impl Errno {
    const INTERRUPTED: Self = Self(4);
    pub const EXISTS: Self = Self(17);
    const UNSUPPORTED: Self = Self(95);

    pub fn complain(self, action: &[u8], path: &[u8]) {
        complain(&[b"rbolt: cannot ", action, b" ", path, b" (errno ", digits::<10>(self.0, &mut [0; 20]), b")\n"]);
    }
}

/// # Safety
/// The arguments must be valid for that call.
unsafe fn call(number: usize, arguments: [usize; 6]) -> Result<usize, Errno> {
    // SAFETY: passed on to the caller.
    match unsafe { arch::system_call(number, arguments) } as isize {
        error @ -4095..0 => Err(Errno(-error as u64)),
        result => Ok(result as usize),
    }
}
