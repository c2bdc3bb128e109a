//! Mappings.

use core::ops::Range;
use core::sync::atomic::AtomicU64;

use super::{Errno, File, call};
use crate::arch::number;

const SHARED: usize = 1;
const PRIVATE: usize = 2;
const ANONYMOUS_NORESERVE: usize = 0x20 | 0x4000;
const NO_ACCESS: usize = 0;
const READ_WRITE: usize = 3;

/// How many bytes the process may map in all.
pub fn address_space_limit() -> usize {
    const RLIMIT_AS: usize = 9;
    let mut limits = [usize::MAX; 2];
    // SAFETY: `limits` has the size of a `struct rlimit64`.
    let _ = unsafe { call(number::PRLIMIT, [0, RLIMIT_AS, 0, limits.as_mut_ptr() as usize, 0, 0]) };
    limits[0]
}

/// # Safety
/// The range must lie within what [`Memory::reserved`] gave.
pub unsafe fn make_accessible(start: usize, len: usize) -> Result<(), Errno> {
    // SAFETY: passed on to the caller.
    unsafe { call(number::MPROTECT, [start, len, READ_WRITE, 0, 0, 0]) }.map(drop)
}

/// Whether no page of any process is in swap.
fn is_swap_empty() -> bool {
    let mut info = [0_u64; 14];
    // SAFETY: `info` has the size of a `struct sysinfo`.
    let is_known = unsafe { call(number::SYSINFO, [info.as_mut_ptr() as usize, 0, 0, 0, 0, 0]) }.is_ok();
    let (total_swap, free_swap) = (info[8], info[9]);
    is_known && total_swap == free_swap
}

/// Calls `visit` with the indices of each page of `words` that any process may have written to. They must be anonymous
/// memory, and start on a page of 4 KiB.
pub fn for_each_touched(words: &[AtomicU64], mut visit: impl FnMut(Range<usize>)) {
    const PAGE_WORDS: usize = 512;
    let mut is_resident = [0_u8; 256];
    let step = PAGE_WORDS * is_resident.len();
    for (chunk, first) in words.chunks(step).zip((0..).step_by(step)) {
        let arguments = [chunk.as_ptr() as usize, size_of_val(chunk), is_resident.as_mut_ptr() as usize, 0, 0, 0];
        // A page in swap is not resident either.
        // SAFETY: the kernel writes a byte for each page of the chunk.
        let is_known = is_swap_empty() && unsafe { call(number::MINCORE, arguments) }.is_ok() && is_swap_empty();
        for (page, start) in is_resident.iter().zip((0..chunk.len()).step_by(PAGE_WORDS)) {
            if !is_known || page & 1 == 1 {
                visit(first + start..first + chunk.len().min(start + PAGE_WORDS));
            }
        }
    }
}

pub struct Memory {
    start: usize,
    len: usize,
}

impl Memory {
    pub fn private(len: usize) -> Result<Self, Errno> {
        Self::map(0, len, READ_WRITE, PRIVATE | ANONYMOUS_NORESERVE, usize::MAX, 0)
    }

    pub fn shared(len: usize) -> Result<Self, Errno> {
        Self::map(0, len, READ_WRITE, SHARED | ANONYMOUS_NORESERVE, usize::MAX, 0)
    }

    pub fn of_file(file: &File, offset: usize, len: usize) -> Result<Self, Errno> {
        Self::map(0, len, READ_WRITE, SHARED, file.0, offset)
    }

    /// Shared addresses, of a file or else of zeros, that must not be touched before [`make_accessible`]. They start at
    /// `hint` if that is free, and are left out of core dumps.
    pub fn reserved(file: Option<&File>, offset: usize, len: usize, hint: usize) -> Result<Self, Errno> {
        const DONTDUMP: usize = 16;
        // Reading ahead would bring in the pages that no thread touches.
        const RANDOM: usize = 1;
        let memory = match file {
            Some(file) => Self::map(hint, len, NO_ACCESS, SHARED, file.0, offset),
            None => Self::map(hint, len, NO_ACCESS, SHARED | ANONYMOUS_NORESERVE, usize::MAX, 0),
        }?;
        for advice in [DONTDUMP, RANDOM] {
            // SAFETY: it changes no contents.
            let _ = unsafe { call(number::MADVISE, [memory.start, len, advice, 0, 0, 0]) };
        }
        Ok(memory)
    }

    fn map(hint: usize, len: usize, access: usize, flags: usize, file: usize, offset: usize) -> Result<Self, Errno> {
        // SAFETY: the kernel picks unused addresses.
        unsafe { call(number::MMAP, [hint, len, access, flags, file, offset]) }.map(|start| Self { start, len })
    }

    #[cfg(target_arch = "x86_64")]
    pub fn addresses(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// For private memory: makes it at least this long. It keeps its contents, but may move.
    pub fn grow(&mut self, len: usize) -> Result<(), Errno> {
        const MAYMOVE: usize = 1;
        if len > self.len {
            // SAFETY: the mapping is this value's own, and nothing borrows it.
            self.start = unsafe { call(number::MREMAP, [self.start, self.len, len, MAYMOVE, 0, 0]) }?;
            self.len = len;
        }
        Ok(())
    }

    /// Leaves it mapped, and gives its address.
    pub fn leak(self) -> usize {
        core::mem::ManuallyDrop::new(self).start
    }

    /// # Safety
    /// This must be the address and size of memory that was leaked, and that nothing else uses any more.
    pub unsafe fn reclaim(start: usize, len: usize) -> Self {
        Self { start, len }
    }

    /// For private memory.
    pub fn bytes(&mut self) -> &mut [u8] {
        self.split(0).1
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, and other processes use it only atomically.
        unsafe { core::slice::from_raw_parts(self.start as *const AtomicU64, self.len / 8) }
    }

    /// Has a forked child see zeros here, and says whether it will.
    #[cfg(target_arch = "x86_64")]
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
