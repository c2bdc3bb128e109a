//! The profile's file. It is opened at the first write, because merging tools reject an empty profile.

use crate::shared::digits;
use crate::shared::format::{Field, Flag};
use crate::shared::tables::Tables;
use crate::system::{self, Errno, File, Mode};

pub const PATH_SIZE: usize = 4096 + 64;
pub const MEMORY_SIZE: usize = 2 * PATH_SIZE + (1 << 18);

pub struct Output<'a> {
    append: bool,
    /// These two end in a zero.
    path: &'a [u8],
    temporary: &'a [u8],
    buffer: &'a mut [u8],
    used: usize,
    state: State,
}

enum State {
    Unopened,
    Open { file: File, is_temporary: bool },
    Failed(Errno),
}

/// Joins the parts in zero-filled memory, and leaves a zero after them.
pub fn join<'a>(memory: &'a mut [u8], parts: &[&[u8]]) -> &'a [u8] {
    let bytes = parts.iter().copied().flatten().take(PATH_SIZE - 1);
    let len = memory.iter_mut().zip(bytes).map(|(to, from)| *to = *from).count();
    memory.get(..=len).unwrap_or(&[])
}

pub fn temporary_name<'a>(memory: &'a mut [u8], name: &[u8]) -> &'a [u8] {
    join(memory, &[name, b".", digits::<10>(system::thread_id(), &mut [0; 20]), b".tmp"])
}

impl<'a> Output<'a> {
    pub fn new(tables: Tables<'_>, memory: &'a mut [u8]) -> Self {
        let (path, rest) = memory.split_at_mut(PATH_SIZE);
        let (temporary, buffer) = rest.split_at_mut(PATH_SIZE);
        let (name, append) = (tables.list(Field::Path), crate::has(Flag::AppendPid));
        let mut process = [0; 20];
        let process = digits::<10>(system::process_id(), &mut process);
        let path = if append { join(path, &[name, b".", process, b".fdata"]) } else { join(path, &[name]) };
        let temporary = temporary_name(temporary, name);
        Self { append, path, temporary, buffer, used: 0, state: State::Unopened }
    }

    /// A process's own file is appended to, since it may write again after a failed `exec` or a second `dlopen`.
    /// A shared file is replaced by renaming, so that processes which end together cannot mix their lines.
    fn open(&self) -> Result<State, Errno> {
        if !self.append
            && !system::is_special(self.path)
            && let Ok(file) = File::open(self.temporary, Mode::Replace)
        {
            return Ok(State::Open { file, is_temporary: true });
        }
        let file = File::open(self.path, if self.append { Mode::Append } else { Mode::Replace })?;
        Ok(State::Open { file, is_temporary: false })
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
        if let State::Unopened = self.state {
            self.state = self.open().unwrap_or_else(State::Failed);
        }
        if let State::Open { file, is_temporary } = &self.state
            && let Err(errno) = file.write(self.buffer.get(..self.used).unwrap_or(&[]))
        {
            if *is_temporary {
                system::remove(self.temporary);
            }
            self.state = State::Failed(errno);
        }
        self.used = 0;
    }

    pub fn finish(mut self) {
        if self.used > 0 {
            self.flush();
        }
        let result = match self.state {
            State::Open { is_temporary: true, .. } => system::rename(self.temporary, self.path),
            State::Failed(errno) => Err(errno),
            _ => Ok(()),
        };
        if let Err(errno) = result {
            errno.complain(b"write the profile", self.path.split_last().map_or(self.path, |(_, path)| path));
        }
    }
}
