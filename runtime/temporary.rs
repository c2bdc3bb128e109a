//! A file that gets its real name only once it is whole.

use crate::paths::{folder, join};
use crate::shared::digits;
use crate::shared::format::{TEMPORARY_PREFIX, TEMPORARY_SUFFIX};
use crate::system::{self, Blocked, Errno, File, Mode};

/// Processes with the same id and no address randomization try the same names, so this many can write at once.
const ATTEMPTS: u64 = 1 << 16;

/// It is removed when it is dropped, unless it has been renamed.
pub struct Temporary<'a> {
    pub file: File,
    /// `None` once it has been renamed, when another process may take the name.
    path: Option<&'a [u8]>,
    /// A signal that ended the program would leave the file behind.
    _blocked: Blocked,
}

impl<'a> Temporary<'a> {
    /// Creates a file in the folder of `path`, under a name that nothing had. `memory` will hold that name.
    pub fn beside(path: &[u8], permissions: u32, memory: &'a mut [u8]) -> Result<Self, Errno> {
        let blocked = Blocked::all();
        let seed = system::thread_id() << 40 ^ memory.as_ptr() as u64;
        for attempt in 0..ATTEMPTS {
            let mut buffer = [0; 20];
            let number = digits::<16>(seed.wrapping_add(attempt).wrapping_mul(crate::GOLDEN_RATIO), &mut buffer);
            let name = join(memory, &[folder(path), TEMPORARY_PREFIX, number, TEMPORARY_SUFFIX]);
            let len = name.len();
            match File::open(name, Mode::New { permissions }) {
                Ok(file) => return Ok(Self { file, path: memory.get(..len), _blocked: blocked }),
                Err(Errno::EXISTS) => {}
                Err(errno) => return Err(errno),
            }
        }
        Err(Errno::EXISTS)
    }

    /// Gives it this name, in place of any file that has it.
    pub fn replace(&mut self, path: &[u8]) -> Result<(), Errno> {
        system::rename(self.path.ok_or(Errno::NOT_FOUND)?, path)?;
        self.path = None;
        Ok(())
    }

    /// Gives it this name, unless that is taken.
    pub fn publish(&mut self, path: &[u8]) -> Result<(), Errno> {
        if system::rename_or_link(self.path.ok_or(Errno::NOT_FOUND)?, path)? {
            self.path = None;
        }
        Ok(())
    }
}

impl Drop for Temporary<'_> {
    fn drop(&mut self) {
        if let Some(path) = self.path {
            system::remove(path);
        }
    }
}
