//! Writes a profile into a file that cannot be replaced by renaming, so that a failure leaves the file as it was.

use crate::system::{Blocked, Errno, File, Memory};

/// A file that is written under its real name. Unless it is finished, what was added to it is cut off again.
pub struct InPlace {
    file: File,
    old_size: Option<usize>,
    /// If the profile replaces a regular file's contents, it is gathered here until its size is known.
    gathered: Option<Memory>,
    gathered_len: usize,
    /// For a regular file, which is locked. A signal handler that wrote the profile would wait for its own thread.
    blocked: Option<Blocked>,
}

impl InPlace {
    pub fn new(file: File, append: bool) -> Result<Self, Errno> {
        // A pipe may keep its writer waiting for ever, so signals must still get through.
        let blocked = file.status()?.is_regular().then(Blocked::all);
        let mut opened = Self { file, old_size: None, gathered: None, gathered_len: 0, blocked };
        if opened.blocked.is_some() {
            opened.file.lock();
            opened.old_size = Some(opened.file.status()?.size());
            if !append {
                opened.gathered = Some(Memory::private(1)?);
            }
        }
        Ok(opened)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Errno> {
        let Some(memory) = &mut self.gathered else { return self.file.write(bytes) };
        memory.grow(self.gathered_len + bytes.len())?;
        for (to, from) in memory.bytes().iter_mut().skip(self.gathered_len).zip(bytes) {
            *to = *from;
        }
        self.gathered_len += bytes.len();
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), Errno> {
        if let (Some(memory), Some(old_size)) = (&mut self.gathered, self.old_size) {
            let profile = memory.bytes().get(..self.gathered_len).unwrap_or(&[]);
            // What can fail is written first: the part that needs new disk space, or else the last byte, which a
            // limit on file sizes refuses if it refuses any. The rest goes into space that the file already has.
            let (head, tail) = profile.split_at(old_size.min(profile.len().saturating_sub(1)));
            self.file.stop_appending()?;
            self.file.write_at(head.len(), tail)?;
            self.file.write_at(0, head)?;
            self.file.shorten(profile.len())?;
        }
        self.old_size = None;
        Ok(())
    }
}

impl Drop for InPlace {
    fn drop(&mut self) {
        if let Some(size) = self.old_size {
            let _ = self.file.shorten(size);
        }
        if self.blocked.is_some() {
            self.file.unlock();
        }
    }
}
