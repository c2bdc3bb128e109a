//! The bytes of an input file.

use std::fs::File;
use std::io::Read;
use std::ops::{Deref, Range};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memmap2::{Mmap, UncheckedAdvice};

pub enum Input {
    Mapped(Mmap),
    /// Read into memory, because it cannot be mapped: a pipe, such as a shell's process substitution gives.
    Read(Vec<u8>),
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        Self::load(path).with_context(|| format!("{}: cannot read it", path.display()))
    }

    /// Drops the mapped pages from this process's resident memory. Any that is needed again is read back from the page
    /// cache.
    pub fn release(&self) {
        self.release_part(0..self.len());
    }

    /// Like [`Input::release`], for a range of offsets.
    pub fn release_part(&self, part: Range<usize>) {
        if let Self::Mapped(mapped) = self
            && mapped.get(part.clone()).is_some()
        {
            // SAFETY: the range lies in the mapping, which is shared and never written, so it reads the same afterwards.
            let _ = unsafe { mapped.unchecked_advise_range(UncheckedAdvice::DontNeed, part.start, part.len()) };
        }
    }

    fn load(path: &Path) -> Result<Self> {
        // The most bytes that are read from a stream, since a device such as /dev/zero never ends.
        const STREAM_LIMIT: u64 = 4 << 30;
        let file = File::open(path)?;
        if file.metadata()?.is_file() {
            // SAFETY: as for any linker, the input must not be changed while it is being read. rbolt's own output
            // replaces a file by renaming, so naming the input as the output is safe.
            return Ok(Self::Mapped(unsafe { Mmap::map(&file) }?));
        }
        let mut bytes = Vec::new();
        let len = file.take(STREAM_LIMIT).read_to_end(&mut bytes)?;
        ensure!((len as u64) < STREAM_LIMIT, "it is not a regular file, and is longer than 4 GiB");
        Ok(Self::Read(bytes))
    }
}

impl Deref for Input {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(mapped) => mapped,
            Self::Read(bytes) => bytes,
        }
    }
}
