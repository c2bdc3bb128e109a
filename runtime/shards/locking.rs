//! Turns each `incq %gs:counter(%rip)` into `lock incq counter(%rip)`.
//!
//! The two differ only in their first byte, so other threads can go on running the code while it changes. A thread that
//! needs the change cannot wait for another to finish, which may be the one that its signal handler has interrupted.
//! It makes the same change itself.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicUsize};

use super::{PAGE_SIZE, state};
use crate::arch::number;
use crate::messages;
use crate::shared::format::Field;
use crate::shared::tables::Numbers;
use crate::system::{self, Errno, File, Memory, Mode};

const GS_PREFIX: u8 = 0x65;
const LOCK_PREFIX: u8 = 0xf0;

#[repr(C)]
pub struct State {
    /// How many threads may be storing to the code.
    writers: AtomicUsize,
    has_failed: AtomicUsize,
}

/// `is_gs_taken` says that the calling thread's GS base belongs to something else, so that a counter would damage it.
pub fn lock(is_gs_taken: bool) {
    let state = state();
    if state.locking.has_failed.load(Relaxed) != 0 && !is_gs_taken {
        return;
    }
    let Err(errno) = change_in_place().or_else(|_| change_through_proc()) else { return };
    let path = crate::tables().list(Field::Path);
    if is_gs_taken {
        messages::cannot(b"go on: GS is in use, and the code cannot be changed to do without it, for", path, errno);
        crate::arch::trap();
    } else if state.locking.has_failed.swap(1, Relaxed) == 0 {
        messages::cannot(b"keep the counts of threads and forks exact for", path, errno);
    }
}

fn declare_locked() {
    state().is_locked.store(1, SeqCst);
    state().threads.store(0, SeqCst);
}

/// The address of each counter's instruction, in order.
fn increments() -> impl Iterator<Item = usize> {
    let mut distances = Numbers(super::lists()[1]);
    let mut address = crate::loaded(Field::CodeStart);
    core::iter::from_fn(move || {
        (!distances.0.is_empty()).then(|| {
            address += distances.unsigned() as usize;
            address
        })
    })
}

fn change_in_place() -> Result<(), Errno> {
    const READ_EXECUTE: usize = 5;
    const READ_WRITE_EXECUTE: usize = 7;
    let end = crate::loaded(Field::CodeStart) + crate::tables().get(Field::CodeSize) as usize;
    let start = increments().next().unwrap_or(end) / PAGE_SIZE * PAGE_SIZE;
    // SAFETY: the range is new code, which stays readable and executable.
    let protect = |access| unsafe { system::call(number::MPROTECT, [start, end - start, access, 0, 0, 0]) }.map(drop);
    let (writers, is_locked) = (&state().locking.writers, || state().is_locked.load(SeqCst) != 0);

    writers.fetch_add(1, SeqCst);
    let result = if is_locked() { Ok(()) } else { protect(READ_WRITE_EXECUTE) };
    if result.is_ok() && !is_locked() {
        for address in increments() {
            // SAFETY: the byte is writable until the last writer has left.
            let prefix = unsafe { &*(address as *const AtomicU8) };
            // A debugger may have put a breakpoint there.
            if prefix.load(Relaxed) == GS_PREFIX {
                prefix.store(LOCK_PREFIX, Relaxed);
            }
        }
        declare_locked();
    }
    // A thread that comes after this sees that the counters are locked, and stores nothing.
    if writers.fetch_sub(1, SeqCst) == 1 && is_locked() {
        let _ = protect(READ_EXECUTE);
    }
    result
}

/// A hardened service may not have memory that is both writable and executable, but may write to it as a debugger does.
fn change_through_proc() -> Result<(), Errno> {
    let file = File::open(b"/proc/self/mem\0", Mode::Existing)?;
    file.stop_appending()?;
    let (mut memory, mut increments) = (Memory::private(PAGE_SIZE)?, increments().peekable());
    let bytes = memory.bytes();
    while let Some(&first) = increments.peek() {
        let (start, end) = (first / PAGE_SIZE * PAGE_SIZE, (first + 1).next_multiple_of(PAGE_SIZE));
        if file.read_at(start, bytes)? != PAGE_SIZE {
            return Err(Errno::DENIED);
        }
        while let Some(address) = increments.next_if(|&address| address < end) {
            if let Some(prefix @ &mut GS_PREFIX) = bytes.get_mut(address - start) {
                *prefix = LOCK_PREFIX;
            }
        }
        file.write_at(start, bytes)?;
    }
    declare_locked();
    Ok(())
}
