//! Signal masks. The program finds its own mask, and its pending signals, as it left them.

use super::{Errno, call, process_id, thread_id};
use crate::arch::number;

const SIG_BLOCK: usize = 0;
const SIG_SETMASK: usize = 2;
const SET_SIZE: usize = size_of::<u64>();

const SIGILL: usize = 4;
const SIGTRAP: usize = 5;
const SIGBUS: usize = 7;
const SIGSEGV: usize = 11;
const SIGPIPE: usize = 13;
const SIGTTOU: usize = 22;
const SIGXFSZ: usize = 25;
const SIGSYS: usize = 31;

const fn bit(signal: usize) -> u64 {
    1 << (signal - 1)
}

/// Keeps signals from this thread until it is dropped.
pub struct Blocked {
    old_mask: Option<u64>,
}

impl Blocked {
    /// Leaves out the signals of faults, debuggers and seccomp traps, which kill the process if they are blocked.
    pub fn all() -> Self {
        Self::new(!(bit(SIGILL) | bit(SIGTRAP) | bit(SIGBUS) | bit(SIGSEGV) | bit(SIGSYS)))
    }

    fn new(set: u64) -> Self {
        let mut old = 0_u64;
        let arguments = [SIG_BLOCK, &raw const set as usize, &raw mut old as usize, SET_SIZE, 0, 0];
        // SAFETY: both point to signal sets.
        let result = unsafe { call(number::RT_SIGPROCMASK, arguments) };
        Self { old_mask: result.is_ok().then_some(old) }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        if let Some(old) = &self.old_mask {
            // SAFETY: the kernel only reads the set.
            let _ = unsafe { call(number::RT_SIGPROCMASK, [SIG_SETMASK, &raw const *old as usize, 0, SET_SIZE, 0, 0]) };
        }
    }
}

/// Runs `write` so that a closed pipe or a file size limit gives only an error, and no signal. With SIGTTOU
/// blocked, a write to the terminal cannot stop a background job either.
pub fn without_signals(write: impl FnOnce() -> Result<(), Errno>) -> Result<(), Errno> {
    let _blocked = Blocked::new(bit(SIGPIPE) | bit(SIGXFSZ) | bit(SIGTTOU));
    let pending_before = pending();
    let result = write();
    match result {
        Err(Errno::BROKEN_PIPE) => withdraw(SIGPIPE, pending_before),
        Err(Errno::TOO_LARGE) => withdraw(SIGXFSZ, pending_before),
        _ => {}
    }
    result
}

/// Runs `open` so that a file size limit raises no signal. QEMU emulates a file in `/proc` by writing a copy when it
/// is opened, and reports no error if the limit cuts that short.
pub fn without_size_signal<T>(open: impl FnOnce() -> T) -> T {
    let _blocked = Blocked::new(bit(SIGXFSZ));
    let pending_before = pending();
    let result = open();
    if pending() & !pending_before & bit(SIGXFSZ) != 0 {
        withdraw(SIGXFSZ, pending_before);
    }
    result
}

fn pending() -> u64 {
    let mut set = 0_u64;
    // SAFETY: the kernel writes only to the set.
    let _ = unsafe { call(number::RT_SIGPENDING, [&raw mut set as usize, SET_SIZE, 0, 0, 0, 0]) };
    set
}

/// Takes back the signal that a failed write has sent to this thread.
fn withdraw(signal: usize, pending_before: u64) {
    let (set, no_wait, mut details) = (bit(signal), [0_u64; 2], [0_u64; 16]);
    let details = details.as_mut_ptr() as usize;
    // SAFETY: `details` has the size of a `siginfo_t`, and the kernel only reads the rest.
    unsafe {
        let _ = call(
            number::RT_SIGTIMEDWAIT,
            [&raw const set as usize, details, no_wait.as_ptr() as usize, SET_SIZE, 0, 0],
        );
        // If this thread had one pending already, the kernel merged the two, and the program's must go back.
        if pending_before & set != 0 && pending() & set == 0 {
            let _ =
                call(number::RT_TGSIGQUEUEINFO, [process_id() as usize, thread_id() as usize, signal, details, 0, 0]);
        }
    }
}
