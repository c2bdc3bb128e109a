//! Mappings.

use core::sync::atomic::AtomicU64;

use super::{Errno, File, call};
use crate::arch::number;

const SHARED: usize = 1;
const PRIVATE: usize = 2;
const ANONYMOUS_NORESERVE: usize = 0x20 | 0x4000;

pub struct Memory {
    start: usize,
    len: usize,
}

impl Memory {
    pub fn private(len: usize) -> Result<Self, Errno> {
        Self::map(len, PRIVATE | ANONYMOUS_NORESERVE, usize::MAX, 0)
    }

    pub fn shared(len: usize) -> Result<Self, Errno> {
        Self::map(len, SHARED | ANONYMOUS_NORESERVE, usize::MAX, 0)
    }

    pub fn of_file(file: &File, offset: usize, len: usize) -> Result<Self, Errno> {
        Self::map(len, SHARED, file.0, offset)
    }

    fn map(len: usize, flags: usize, descriptor: usize, offset: usize) -> Result<Self, Errno> {
        const READ_WRITE: usize = 3;
        // SAFETY: the kernel picks unused addresses.
        unsafe { call(number::MMAP, [0, len, READ_WRITE, flags, descriptor, offset]) }.map(|start| Self { start, len })
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, and other processes use it only atomically.
        unsafe { core::slice::from_raw_parts(self.start as *const AtomicU64, self.len / 8) }
    }

    /// Has a forked child see zeros here, and says whether it will.
    pub fn wipe_on_fork(&self) -> bool {
        const WIPEONFORK: usize = 18;
        // SAFETY: it changes nothing in this process.
        unsafe { call(number::MADVISE, [self.start, self.len, WIPEONFORK, 0, 0, 0]) }.is_ok()
    }

    /// For private memory: the first so many words, and the bytes after them.
    pub fn split(&mut self, words: usize) -> (&mut [u64], &mut [u8]) {
        let size = (words * 8).min(self.len);
        // SAFETY: both lie within the mapping, which is aligned and is this value's own, and they do not overlap.
        unsafe {
            let bytes = core::slice::from_raw_parts_mut((self.start + size) as *mut u8, self.len - size);
            (core::slice::from_raw_parts_mut(self.start as *mut u64, size / 8), bytes)
        }
    }

    /// # Safety
    /// What is at `address` is replaced for good.
    pub unsafe fn move_to(self, address: usize) -> bool {
        const MAYMOVE_FIXED: usize = 3;
        // SAFETY: passed on to the caller.
        let moved =
            unsafe { call(number::MREMAP, [self.start, self.len, self.len, MAYMOVE_FIXED, address, 0]) }.is_ok();
        if moved {
            core::mem::forget(self);
        }
        moved
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and nothing borrows it any more.
        let _ = unsafe { call(number::MUNMAP, [self.start, self.len, 0, 0, 0, 0]) };
    }
}
