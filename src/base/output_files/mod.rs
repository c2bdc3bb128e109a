//! Makes all the files of a run appear together, or none of them.
//!
//! Each file is first written without a name (`O_TMPFILE`), on the file system that it is meant for. Until the run
//! commits, nobody else can see it, and the kernel frees it however the process ends. [`commit`] then gives every file
//! its name, and undoes that if one of them fails. [`attributes`] decides who may read each file.

mod attributes;
mod commit;
mod pending;
mod signals;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use memmap2::Mmap;

use self::attributes::FileKind;
pub use self::attributes::most_private;
use self::pending::{Folders, Pending, resolve_missing};

/// Files that have been written, but that appear only on [`commit`](Self::commit). Dropping them leaves nothing.
///
/// A file that replaces another keeps that one's mode, owner, group and extended attributes, or else cannot be added.
/// A symbolic link stays, and what it leads to is replaced. A device or a pipe is written to.
#[derive(Default)]
#[must_use = "the files appear only when they are committed"]
pub struct OutputFiles {
    files: Vec<Pending>,
}

fn cannot_write(path: &Path) -> String {
    format!("{}: cannot write it", path.display())
}

impl OutputFiles {
    /// Adds a file that is not a program. If it is new, only those who may read the file `source` may read it.
    pub fn add(&mut self, path: &Path, source: Option<&Path>, contents: &[u8]) -> Result<()> {
        self.push(path, Pending::from_bytes(path, source, contents))
    }

    /// Adds a copy of the program `source`.
    pub fn add_copy(&mut self, path: &Path, source: &Path) -> Result<()> {
        self.add_program(path, source, |mut file| {
            std::io::copy(&mut File::open(source)?, &mut file)?;
            Ok(())
        })
    }

    /// Whether two paths lead to one regular file, or to the same place for a new one. Links and spelling make no
    /// difference. A device or a pipe is never the same file, because writing to it replaces nothing.
    pub fn is_same_file(first: &Path, second: &Path) -> bool {
        match (fs::metadata(first), fs::metadata(second)) {
            (Ok(first), Ok(second)) => first.is_file() && (first.dev(), first.ino()) == (second.dev(), second.ino()),
            (Err(_), Err(_)) => {
                let place = |path| resolve_missing(path, Folders::Existing).ok();
                place(first).is_some_and(|first| Some(first) == place(second))
            }
            _ => false,
        }
    }

    /// Takes over the files of another step of the same run.
    pub fn append(&mut self, other: Self) {
        self.files.extend(other.files);
    }

    /// Puts all the files in place, in the order in which they were added. On an error, every path is as it was.
    ///
    /// A signal that would end the process waits until that is done.
    pub fn commit(self) -> Result<()> {
        commit::commit(self.files)
    }

    /// Adds a program or a library that was made from `source`. `fill` gets an empty file that it may also read.
    pub(crate) fn add_program(
        &mut self,
        path: &Path,
        source: &Path,
        fill: impl FnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        self.push(path, Pending::filled_by(path, Some(source), FileKind::Program, fill))
    }

    /// Like [`add`](Self::add), for contents that are too large to hold in memory.
    pub(crate) fn add_streamed(
        &mut self,
        path: &Path,
        source: &Path,
        print: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
    ) -> Result<()> {
        self.push(path, Pending::filled_by(path, Some(source), FileKind::Data, |mut file| Ok(print(&mut file)?)))
    }

    /// Like [`add_streamed`](Self::add_streamed), and gives the contents back for reading.
    pub(crate) fn add_mapped(
        &mut self,
        path: &Path,
        source: &Path,
        print: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
    ) -> Result<Mmap> {
        let mut mapped = None;
        let fill = |mut file: &File| {
            print(&mut file)?;
            // SAFETY: the file is a temporary of this process, and nothing writes to it any more.
            mapped = Some(unsafe { Mmap::map(file) }?);
            Ok(())
        };
        self.push(path, Pending::filled_by(path, Some(source), FileKind::Data, fill))?;
        mapped.with_context(|| cannot_write(path))
    }

    /// Like [`add`](Self::add), but the commit also makes the folders that lead to the file.
    pub(crate) fn add_with_folders(&mut self, path: &Path, source: &Path, contents: &[u8]) -> Result<()> {
        self.push(path, Pending::with_folders(path, source, contents))
    }

    fn push(&mut self, path: &Path, file: Result<Pending>) -> Result<()> {
        self.files.push(file.with_context(|| cannot_write(path))?);
        Ok(())
    }
}
