//! Raw system calls. The flags here have the same values on every supported target.

use crate::arch::{self, number};

const AT_FDCWD: usize = -100_isize as usize;
const EINTR: u64 = 4;

#[derive(Clone, Copy)]
pub struct Errno(pub u64);

/// # Safety
/// The arguments must be valid for that call.
unsafe fn call(number: usize, arguments: [usize; 6]) -> Result<usize, Errno> {
    // SAFETY: passed on to the caller.
    match unsafe { arch::system_call(number, arguments) } as isize {
        error @ -4095..0 => Err(Errno(-error as u64)),
        result => Ok(result as usize),
    }
}

pub fn process_id() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { call(number::GETPID, [0; 6]) }.unwrap_or(0) as u64
}

pub fn thread_id() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { call(number::GETTID, [0; 6]) }.unwrap_or(0) as u64
}

fn write_all(descriptor: usize, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        // SAFETY: the kernel only reads the slice.
        match unsafe { call(number::WRITE, [descriptor, bytes.as_ptr() as usize, bytes.len(), 0, 0, 0]) } {
            Ok(written) => bytes = bytes.get(written..).unwrap_or(&[]),
            Err(Errno(EINTR)) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

pub fn complain(parts: &[&[u8]]) {
    // There is nowhere left to report a failure to.
    let _ = parts.iter().try_for_each(|part| write_all(2, part));
}

/// Whether the path names a link, a device or a pipe, which must be written to and not replaced.
pub fn is_special(path: &[u8]) -> bool {
    const AT_SYMLINK_NOFOLLOW: usize = 0x100;
    const STATX_TYPE: usize = 1;
    let mut status = [0_u64; 32];
    // SAFETY: the kernel only reads the path, and `status` has the size of a `struct statx`.
    let found = unsafe {
        call(
            number::STATX,
            [AT_FDCWD, path.as_ptr() as usize, AT_SYMLINK_NOFOLLOW, STATX_TYPE, status.as_mut_ptr() as usize, 0],
        )
    };
    let mode = status[3] >> 32;
    found.is_ok() && mode & 0o170_000 != 0o100_000
}

pub fn rename(from: &[u8], to: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel only reads the paths.
    let renamed =
        unsafe { call(number::RENAMEAT2, [AT_FDCWD, from.as_ptr() as usize, AT_FDCWD, to.as_ptr() as usize, 0, 0]) };
    renamed.map(drop).inspect_err(|_| remove(from))
}

pub fn remove(path: &[u8]) {
    // SAFETY: the kernel only reads the path.
    let _ = unsafe { call(number::UNLINKAT, [AT_FDCWD, path.as_ptr() as usize, 0, 0, 0, 0]) };
}

pub struct File(usize);

pub enum Mode {
    Replace = 0o1000,
    Append = 0o2000,
}

impl File {
    pub fn open(path: &[u8], mode: Mode) -> Result<Self, Errno> {
        const WRITE_CREATE_CLOEXEC: usize = 0o1 | 0o100 | 0o2_000_000;
        // SAFETY: the kernel only reads the path.
        unsafe {
            call(number::OPENAT, [AT_FDCWD, path.as_ptr() as usize, WRITE_CREATE_CLOEXEC | mode as usize, 0o666, 0, 0])
        }
        .map(Self)
    }

    pub fn write(&self, bytes: &[u8]) -> Result<(), Errno> {
        write_all(self.0, bytes)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        let _ = unsafe { call(number::CLOSE, [self.0, 0, 0, 0, 0, 0]) };
    }
}

/// Zero-filled pages.
pub struct Memory {
    start: usize,
    len: usize,
}

impl Memory {
    pub fn private(len: usize) -> Option<Self> {
        Self::map(len, 2)
    }

    pub fn shared(len: usize) -> Option<Self> {
        Self::map(len, 1)
    }

    fn map(len: usize, sharing: usize) -> Option<Self> {
        const READ_WRITE: usize = 3;
        const ANONYMOUS_NORESERVE: usize = 0x20 | 0x4000;
        // SAFETY: the kernel picks unused addresses.
        let start =
            unsafe { call(number::MMAP, [0, len, READ_WRITE, sharing | ANONYMOUS_NORESERVE, usize::MAX, 0]) }.ok()?;
        Some(Self { start, len })
    }

    /// The first so many words, and the bytes after them.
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
    pub unsafe fn move_to(self, address: usize) {
        const MAYMOVE_FIXED: usize = 3;
        // SAFETY: passed on to the caller.
        if unsafe { call(number::MREMAP, [self.start, self.len, self.len, MAYMOVE_FIXED, address, 0]) }.is_ok() {
            core::mem::forget(self);
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and nothing borrows it any more.
        let _ = unsafe { call(number::MUNMAP, [self.start, self.len, 0, 0, 0, 0]) };
    }
}
