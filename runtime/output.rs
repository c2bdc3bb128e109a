//! The profile's file. It is opened at the first write, because merging tools reject an empty profile.
//!
//! A profile is written under a temporary name and then renamed, so it appears whole or not at all. A file that must
//! stay where it is, such as one to append to, is locked while it is written, and cut back if the write fails.

use crate::messages;
use crate::paths::{PATH_SIZE, folder, join};
use crate::shared::digits;
use crate::shared::format::{Field, Flag};
use crate::shared::tables::Tables;
use crate::system::{self, Blocked, Errno, File, Mode, Status};
use crate::temporary::Temporary;

pub const MEMORY_SIZE: usize = 3 * PATH_SIZE + (1 << 18);

pub struct Output<'a> {
    target: Target<'a>,
    buffer: &'a mut [u8],
    used: usize,
    state: State<'a>,
}

struct Target<'a> {
    /// A process's own file is appended to. It may write again after a failed `exec` or a second `dlopen`, and
    /// a process in another container may have the same id.
    append: bool,
    /// These two end in a zero.
    path: &'a [u8],
    folder: &'a [u8],
}

enum State<'a> {
    /// With room for a temporary name.
    Unopened(&'a mut [u8]),
    Temporary(Temporary<'a>),
    InPlace(InPlace),
    Failed(Errno),
}

impl<'a> Output<'a> {
    pub fn new(tables: Tables<'_>, memory: &'a mut [u8]) -> Self {
        let (path, rest) = memory.split_at_mut(PATH_SIZE);
        let (parent, rest) = rest.split_at_mut(PATH_SIZE);
        let (temporary, buffer) = rest.split_at_mut(PATH_SIZE);
        let (name, append) = (tables.list(Field::Path), crate::has(Flag::AppendPid));
        let mut process = [0; 20];
        let process = digits::<10>(system::process_id(), &mut process);
        let path = if append { join(path, &[name, b".", process, b".fdata"]) } else { join(path, &[name]) };
        let target = Target { append, path, folder: join(parent, &[folder(path), b"."]) };
        Self { target, buffer, used: 0, state: State::Unopened(temporary) }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.used == self.buffer.len() {
                self.flush();
            }
            if let Some(free) = self.buffer.get_mut(self.used) {
                *free = byte;
                self.used += 1;
            }
        }
    }

    fn flush(&mut self) {
        if let State::Unopened(memory) = &mut self.state {
            self.state = self.target.open(core::mem::take(memory)).unwrap_or_else(State::Failed);
        }
        if let State::Temporary(Temporary { file, .. }) | State::InPlace(InPlace { file, .. }) = &self.state
            && let Err(errno) = file.write(self.buffer.get(..self.used).unwrap_or(&[]))
        {
            self.state = State::Failed(errno);
        }
        self.used = 0;
    }

    /// Says whether all of the profile was written.
    pub fn finish(mut self) -> bool {
        if self.used > 0 {
            self.flush();
        }
        let result = match self.state {
            State::Unopened(_) => Ok(()),
            State::Temporary(temporary) => self.target.receive(temporary, self.buffer),
            State::InPlace(file) => {
                file.keep();
                Ok(())
            }
            State::Failed(errno) => Err(errno),
        };
        result.inspect_err(|&errno| messages::cannot(b"write the profile", self.target.path, errno)).is_ok()
    }
}

impl Target<'_> {
    fn open<'m>(&self, memory: &'m mut [u8]) -> Result<State<'m>, Errno> {
        let found = Status::of_path(self.path).ok();
        // A link, a device or a pipe must be written to, and not replaced.
        if found.as_ref().is_none_or(Status::is_regular) {
            match Temporary::beside(self.path, memory) {
                // The file may be writable although its folder is not.
                Err(Errno::DENIED | Errno::READ_ONLY) if found.is_some() => {}
                created => return created.map(State::Temporary),
            }
        }
        self.open_in_place().map(State::InPlace)
    }

    fn receive(&self, mut temporary: Temporary<'_>, buffer: &mut [u8]) -> Result<(), Errno> {
        let renamed = if self.append { temporary.publish(self.path) } else { temporary.replace(self.path) };
        // A file that is mounted into a container by itself is busy, and cannot be replaced.
        if !matches!(renamed, Err(Errno::EXISTS | Errno::BUSY)) {
            return renamed;
        }
        let destination = self.open_in_place()?;
        let mut offset = 0;
        loop {
            let len = temporary.file.read_at(offset, buffer)?;
            if len == 0 {
                destination.keep();
                return Ok(());
            }
            destination.file.write(buffer.get(..len).unwrap_or(&[]))?;
            offset += len;
        }
    }

    fn open_in_place(&self) -> Result<InPlace, Errno> {
        // Anyone can leave a link or a pipe in a folder such as `/tmp`. The kernel has the same rule, as an option.
        let (found, folder) = (Status::of_path(self.path)?, Status::of_path(self.folder)?);
        if folder.is_public_folder() && found.owner() != folder.owner() && found.owner() != system::user_id() {
            return Err(Errno::DENIED);
        }
        let file = File::open(self.path, if found.is_link() { Mode::WriteThroughLink } else { Mode::Write })?;
        // A pipe may keep its writer waiting for ever, so signals must still get through.
        let blocked = file.status()?.is_regular().then(Blocked::all);
        let mut opened = InPlace { file, old_size: None, blocked };
        if opened.blocked.is_some() {
            opened.file.lock();
            if !self.append {
                opened.file.shorten(0)?;
            }
            opened.old_size = Some(opened.file.status()?.size());
        }
        Ok(opened)
    }
}

/// A file that is written under its real name. Unless it is kept, what was written is cut off again.
struct InPlace {
    file: File,
    old_size: Option<usize>,
    /// For a regular file, which is locked. A signal handler that wrote the profile would wait for its own thread.
    blocked: Option<Blocked>,
}

impl InPlace {
    fn keep(mut self) {
        self.old_size = None;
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
