//! The profile's file. It is opened at the first write, because merging tools reject an empty profile.
//!
//! A profile is written under a temporary name and then renamed, so it appears whole or not at all. A file that must
//! stay where it is, such as one to append to, is left to [`InPlace`].

use crate::in_place::InPlace;
use crate::paths::{PATH_SIZE, folder, join};
use crate::shared::digits;
use crate::shared::format::{Field, Flag};
use crate::shared::tables::Tables;
use crate::system::{self, Errno, File, Mode, Status};
use crate::temporary::Temporary;
use crate::{access, messages};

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

    pub fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.used == self.buffer.len() {
                self.flush();
            }
            let free = self.buffer.get_mut(self.used..).unwrap_or(&mut []);
            let len = free.len().min(bytes.len());
            free.iter_mut().zip(bytes).for_each(|(free, &byte)| *free = byte);
            self.used += len;
            bytes = bytes.get(len..).unwrap_or(&[]);
        }
    }

    fn flush(&mut self) {
        if let State::Unopened(memory) = &mut self.state {
            self.state = self.target.open(core::mem::take(memory)).unwrap_or_else(State::Failed);
        }
        let bytes = self.buffer.get(..self.used).unwrap_or(&[]);
        let written = match &mut self.state {
            State::Temporary(temporary) => temporary.file.write(bytes),
            State::InPlace(file) => file.write(bytes),
            State::Unopened(_) | State::Failed(_) => Ok(()),
        };
        if let Err(errno) = written {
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
            State::InPlace(file) => file.finish(),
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
            match self.create(found.as_ref(), memory) {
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
        let mut destination = self.open_in_place()?;
        let mut offset = 0;
        loop {
            let len = temporary.file.read_at(offset, buffer)?;
            if len == 0 {
                return destination.finish();
            }
            destination.write(buffer.get(..len).unwrap_or(&[]))?;
            offset += len;
        }
    }

    /// Creates the file that will take the path, where `found` is what has it now.
    fn create<'m>(&self, found: Option<&Status>, memory: &'m mut [u8]) -> Result<Temporary<'m>, Errno> {
        match found {
            Some(old) if !self.is_untrusted(old)? => {
                let temporary = Temporary::beside(self.path, access::OWNER_ONLY, memory)?;
                if !self.append {
                    access::inherit(&temporary.file, self.path, old)?;
                }
                Ok(temporary)
            }
            _ => Temporary::beside(self.path, access::for_new_file(self.path), memory),
        }
    }

    /// Anyone can leave a file, a link or a pipe in a folder such as `/tmp`, to be handed the profile or to redirect
    /// it. The kernel has the same rule, as an option.
    fn is_untrusted(&self, found: &Status) -> Result<bool, Errno> {
        let folder = Status::of_path(self.folder)?;
        Ok(folder.is_public_folder() && found.owner() != folder.owner() && found.owner() != system::user_id())
    }

    fn open_in_place(&self) -> Result<InPlace, Errno> {
        let found = Status::of_path(self.path)?;
        if self.is_untrusted(&found)? {
            return Err(Errno::DENIED);
        }
        let mode = if found.is_link() {
            // The link may lead to another folder, where a new file gets another group.
            Mode::WriteThroughLink { permissions: access::for_new_file_anywhere() }
        } else {
            Mode::Write
        };
        InPlace::new(File::open(self.path, mode)?, self.append)
    }
}
