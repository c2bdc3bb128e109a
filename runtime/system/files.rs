//! Files. Every path ends in a zero.

use super::{Errno, call};
use crate::arch::number;

const AT_FDCWD: usize = -100_isize as usize;

fn write_all(descriptor: usize, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        // SAFETY: the kernel only reads the slice.
        match unsafe { call(number::WRITE, [descriptor, bytes.as_ptr() as usize, bytes.len(), 0, 0, 0]) } {
            Ok(written) => bytes = bytes.get(written..).unwrap_or(&[]),
            Err(Errno::INTERRUPTED) => {}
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

/// Gives a file a second name, unless that is taken.
pub fn link(from: &[u8], to: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel only reads the paths.
    unsafe { call(number::LINKAT, [AT_FDCWD, from.as_ptr() as usize, AT_FDCWD, to.as_ptr() as usize, 0, 0]) }.map(drop)
}

pub fn remove(path: &[u8]) {
    // SAFETY: the kernel only reads the path.
    let _ = unsafe { call(number::UNLINKAT, [AT_FDCWD, path.as_ptr() as usize, 0, 0, 0, 0]) };
}

pub struct File(pub(super) usize);

pub enum Mode {
    /// These two write, and create the file if need be.
    Replace = 0o1101,
    Append = 0o2101,
    /// Reads and writes.
    Existing = 0o2,
}

impl File {
    pub fn open(path: &[u8], mode: Mode) -> Result<Self, Errno> {
        const CLOEXEC: usize = 0o2_000_000;
        // SAFETY: the kernel only reads the path.
        unsafe { call(number::OPENAT, [AT_FDCWD, path.as_ptr() as usize, CLOEXEC | mode as usize, 0o666, 0, 0]) }
            .map(Self)
    }

    pub fn write(&self, bytes: &[u8]) -> Result<(), Errno> {
        write_all(self.0, bytes)
    }

    pub fn read(&self, bytes: &mut [u8]) -> Result<usize, Errno> {
        // SAFETY: the kernel writes only to the slice.
        unsafe { call(number::READ, [self.0, bytes.as_mut_ptr() as usize, bytes.len(), 0, 0, 0]) }
    }

    pub fn size(&self) -> Result<usize, Errno> {
        const SEEK_END: usize = 2;
        // SAFETY: it touches no memory.
        unsafe { call(number::LSEEK, [self.0, 0, SEEK_END, 0, 0, 0]) }
    }

    /// Extends the file with zeros. Where it can, it takes the disk space now, since a mapping cannot report a lack.
    pub fn reserve(&self, size: usize) -> Result<(), Errno> {
        // SAFETY: neither touches memory.
        unsafe {
            match call(number::FALLOCATE, [self.0, 0, 0, size, 0, 0]) {
                Err(Errno::UNSUPPORTED) => call(number::FTRUNCATE, [self.0, size, 0, 0, 0, 0]),
                result => result,
            }
        }
        .map(drop)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        let _ = unsafe { call(number::CLOSE, [self.0, 0, 0, 0, 0, 0]) };
    }
}
