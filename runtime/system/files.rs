//! Files. Every path ends in a zero.

use super::signals::without_signals;
use super::{Errno, Memory, call};
use crate::arch::number;

const AT_FDCWD: usize = -100_isize as usize;
const STDERR: usize = 2;

fn write_all(descriptor: usize, mut bytes: &[u8]) -> Result<(), Errno> {
    without_signals(|| {
        while !bytes.is_empty() {
            // SAFETY: the kernel only reads the slice.
            match unsafe { call(number::WRITE, [descriptor, bytes.as_ptr() as usize, bytes.len(), 0, 0, 0]) } {
                Ok(written) => bytes = bytes.get(written..).unwrap_or(&[]),
                Err(Errno::INTERRUPTED) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    })
}

pub fn write_to_stderr(bytes: &[u8]) -> Result<(), Errno> {
    write_all(STDERR, bytes)
}

/// A `struct stat`, in 32-bit words. It has 144 bytes on x86-64, and fewer elsewhere.
#[repr(C, align(8))]
pub struct Status([u32; 36]);

impl Status {
    const TYPE_MASK: u32 = 0o170_000;

    /// Describes a symbolic link itself, and not what it leads to.
    pub fn of_path(path: &[u8]) -> Result<Self, Errno> {
        const AT_SYMLINK_NOFOLLOW: usize = 0x100;
        Self::at(path, AT_SYMLINK_NOFOLLOW)
    }

    /// Describes what a symbolic link leads to.
    #[cfg(target_arch = "x86_64")]
    pub fn of_target(path: &[u8]) -> Result<Self, Errno> {
        Self::at(path, 0)
    }

    fn at(path: &[u8], flags: usize) -> Result<Self, Errno> {
        let mut status = Self([0; 36]);
        let arguments = [AT_FDCWD, path.as_ptr() as usize, &raw mut status as usize, flags, 0, 0];
        // SAFETY: the kernel only reads the path, and `status` is large enough.
        unsafe { call(number::NEWFSTATAT, arguments) }?;
        Ok(status)
    }

    pub fn of_stderr() -> Result<Self, Errno> {
        Self::of_descriptor(STDERR)
    }

    fn of_descriptor(descriptor: usize) -> Result<Self, Errno> {
        let mut status = Self([0; 36]);
        // SAFETY: `status` is large enough.
        unsafe { call(number::FSTAT, [descriptor, &raw mut status as usize, 0, 0, 0, 0]) }?;
        Ok(status)
    }

    fn long(&self, index: usize) -> u64 {
        u64::from(self.0[2 * index]) | u64::from(self.0[2 * index + 1]) << 32
    }

    /// A hash of the device and the inode, which tells one open file from another. It is never zero.
    pub fn identity(&self) -> u64 {
        (self.long(0).wrapping_mul(crate::GOLDEN_RATIO) ^ self.long(1)).max(1)
    }

    pub fn size(&self) -> usize {
        self.long(6) as usize
    }

    pub fn has_holes(&self) -> bool {
        const BLOCK_SIZE: usize = 512;
        (self.long(8) as usize) < self.size() / BLOCK_SIZE
    }

    pub fn mode(&self) -> u32 {
        self.0[number::STAT_MODE]
    }

    pub fn owner(&self) -> u32 {
        self.0[number::STAT_OWNER]
    }

    /// The group follows the owner on every target.
    pub fn group(&self) -> u32 {
        self.0[number::STAT_OWNER + 1]
    }

    pub fn is_regular(&self) -> bool {
        self.mode() & Self::TYPE_MASK == 0o100_000
    }

    pub fn is_link(&self) -> bool {
        self.mode() & Self::TYPE_MASK == 0o120_000
    }

    /// Whether it is sticky and anyone can write to it, as with `/tmp`.
    pub fn is_public_folder(&self) -> bool {
        self.mode() & 0o1002 == 0o1002
    }
}

/// Fills `memory` with the working directory, and gives that without its zero.
pub fn working_directory(memory: &mut [u8]) -> Result<&[u8], Errno> {
    // SAFETY: the kernel writes only to the slice.
    let len = unsafe { call(number::GETCWD, [memory.as_mut_ptr() as usize, memory.len(), 0, 0, 0, 0]) }?;
    Ok(memory.get(..len.saturating_sub(1)).unwrap_or(&[]))
}

fn call_with_paths(number: usize, from: &[u8], to: &[u8], flags: usize) -> Result<(), Errno> {
    // SAFETY: both `linkat` and `renameat2` only read the paths.
    unsafe { call(number, [AT_FDCWD, from.as_ptr() as usize, AT_FDCWD, to.as_ptr() as usize, flags, 0]) }.map(drop)
}

pub fn rename(from: &[u8], to: &[u8]) -> Result<(), Errno> {
    call_with_paths(number::RENAMEAT2, from, to, 0)
}

/// Gives a file a new name, unless that is taken, and says whether the old name has gone.
pub fn rename_or_link(from: &[u8], to: &[u8]) -> Result<bool, Errno> {
    const RENAME_NOREPLACE: usize = 1;
    // NFS lacks this way of renaming, and FAT lacks links.
    match call_with_paths(number::RENAMEAT2, from, to, RENAME_NOREPLACE) {
        Ok(()) => Ok(true),
        Err(Errno::EXISTS) => Err(Errno::EXISTS),
        Err(_) => call_with_paths(number::LINKAT, from, to, 0).map(|()| false),
    }
}

pub fn remove(path: &[u8]) {
    // SAFETY: the kernel only reads the path.
    let _ = unsafe { call(number::UNLINKAT, [AT_FDCWD, path.as_ptr() as usize, 0, 0, 0, 0]) };
}

pub struct File(pub(super) usize);

/// How a file is opened. Every write goes to its end, until [`File::stop_appending`].
pub enum Mode {
    /// Reads and writes a file that nothing had the name of, not even a symbolic link.
    New { permissions: u32 },
    /// Only reads.
    Read,
    /// Reads and writes.
    Existing,
    /// Only writes, and fails on a symbolic link.
    Write,
    /// Only writes, and creates the file that a symbolic link leads to if need be.
    WriteThroughLink { permissions: u32 },
}

impl File {
    pub fn open(path: &[u8], mode: Mode) -> Result<Self, Errno> {
        const O_RDONLY: usize = 0;
        const O_WRONLY: usize = 0o1;
        const O_RDWR: usize = 0o2;
        const O_CREAT: usize = 0o100;
        const O_EXCL: usize = 0o200;
        const O_NOCTTY: usize = 0o400;
        const O_APPEND: usize = 0o2000;
        const O_CLOEXEC: usize = 0o2_000_000;
        const O_NOFOLLOW: usize = if cfg!(target_arch = "aarch64") { 0o100_000 } else { 0o400_000 };
        let (flags, permissions) = match mode {
            Mode::New { permissions } => (O_RDWR | O_CREAT | O_EXCL, permissions),
            Mode::Read => (O_RDONLY, 0),
            Mode::Existing => (O_RDWR, 0),
            Mode::Write => (O_WRONLY | O_NOFOLLOW, 0),
            Mode::WriteThroughLink { permissions } => (O_WRONLY | O_CREAT, permissions),
        };
        let flags = flags | O_APPEND | O_NOCTTY | O_CLOEXEC;
        let arguments = [AT_FDCWD, path.as_ptr() as usize, flags, permissions as usize, 0, 0];
        // SAFETY: the kernel only reads the path.
        Self::adopt(unsafe { call(number::OPENAT, arguments) }?)
    }

    /// Takes over a new descriptor.
    pub(super) fn adopt(descriptor: usize) -> Result<Self, Errno> {
        const F_DUPFD_CLOEXEC: usize = 1030;
        let file = Self(descriptor);
        if file.0 > STDERR {
            return Ok(file);
        }
        // The program has closed a standard stream. What its other threads still print must not land in this file.
        // SAFETY: it touches no memory.
        unsafe { call(number::FCNTL, [file.0, F_DUPFD_CLOEXEC, STDERR + 1, 0, 0, 0]) }.map(Self)
    }

    pub fn write(&self, bytes: &[u8]) -> Result<(), Errno> {
        write_all(self.0, bytes)
    }

    /// Lets [`Self::write_at`] work: Linux ignores the offset while a file is open for appending.
    pub fn stop_appending(&self) -> Result<(), Errno> {
        const F_SETFL: usize = 4;
        // SAFETY: it touches no memory.
        unsafe { call(number::FCNTL, [self.0, F_SETFL, 0, 0, 0, 0]) }.map(drop)
    }

    pub fn write_at(&self, mut offset: usize, mut bytes: &[u8]) -> Result<(), Errno> {
        without_signals(|| {
            while !bytes.is_empty() {
                // SAFETY: the kernel only reads the slice.
                match unsafe { call(number::PWRITE, [self.0, bytes.as_ptr() as usize, bytes.len(), offset, 0, 0]) } {
                    Ok(written) => {
                        bytes = bytes.get(written..).unwrap_or(&[]);
                        offset += written;
                    }
                    Err(Errno::INTERRUPTED) => {}
                    Err(errno) => return Err(errno),
                }
            }
            Ok(())
        })
    }

    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) -> Result<usize, Errno> {
        // SAFETY: the kernel writes only to the slice.
        unsafe { call(number::PREAD, [self.0, bytes.as_mut_ptr() as usize, bytes.len(), offset, 0, 0]) }
    }

    pub fn status(&self) -> Result<Status, Errno> {
        Status::of_descriptor(self.0)
    }

    pub fn shorten(&self, size: usize) -> Result<(), Errno> {
        // SAFETY: it touches no memory.
        unsafe { call(number::FTRUNCATE, [self.0, size, 0, 0, 0, 0]) }.map(drop)
    }

    /// Waits until no other writer has the file. A file system that has no locks is written to without one.
    pub fn lock(&self) {
        const LOCK_EX: usize = 2;
        // SAFETY: it touches no memory.
        while unsafe { call(number::FLOCK, [self.0, LOCK_EX, 0, 0, 0, 0]) } == Err(Errno::INTERRUPTED) {}
    }

    /// Closing the file is not enough, because another thread may have forked while it was open.
    pub fn unlock(&self) {
        const LOCK_UN: usize = 8;
        // SAFETY: it touches no memory.
        let _ = unsafe { call(number::FLOCK, [self.0, LOCK_UN, 0, 0, 0, 0]) };
    }

    /// Extends the file with zeros to at least this size, and takes the disk space now: a mapping reports a lack of
    /// it by SIGBUS. Other processes may be doing the same, or counting in the file.
    pub fn reserve(&self, size: usize) -> Result<(), Errno> {
        const CHUNK_SIZE: usize = 1 << 16;
        // SAFETY: it touches no memory.
        let allocated = without_signals(|| unsafe { call(number::FALLOCATE, [self.0, 0, 0, size, 0, 0]) }.map(drop));
        if allocated != Err(Errno::UNSUPPORTED) {
            return allocated;
        }
        let mut zeros = Memory::private(CHUNK_SIZE)?;
        while self.status()?.size() < size {
            self.write(zeros.bytes())?;
        }
        Ok(())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        let _ = unsafe { call(number::CLOSE, [self.0, 0, 0, 0, 0, 0]) };
    }
}
