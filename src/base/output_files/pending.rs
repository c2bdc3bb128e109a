//! One file that has been written, and does not have its name yet.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Result, bail};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::attributes::{Attributes, FileKind};

pub struct Pending {
    /// The path as the user gave it, for messages.
    pub path: PathBuf,
    /// The absolute path, with no symbolic links, that the file will have. `None` for a device or a pipe.
    pub destination: Option<PathBuf>,
    attributes: Attributes,
    contents: PendingContents,
}

enum PendingContents {
    /// A file with its final attributes, which only needs a name.
    Linkable(File),
    /// A file that cannot be given a name, as on NFS, which has no `O_TMPFILE`. The commit copies it.
    Unlinked(File),
    /// The contents in memory, because a large program has more `.dwo` files than a process may have open. The commit
    /// writes them.
    InMemory(Vec<u8>),
}

/// Whether the folders that lead to a path must exist already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Folders {
    Existing,
    MadeOnCommit,
}

impl Pending {
    pub fn filled_by(
        path: &Path,
        source: Option<&Path>,
        kind: FileKind,
        fill: impl FnOnce(&File) -> Result<()>,
    ) -> Result<Self> {
        let mut pending = Self::plan(path, source, kind, Folders::Existing)?;
        pending.fill(fill)?;
        Ok(pending)
    }

    pub fn from_bytes(path: &Path, source: Option<&Path>, bytes: &[u8]) -> Result<Self> {
        Self::filled_by(path, source, FileKind::Data, |mut file| Ok(file.write_all(bytes)?))
    }

    pub fn with_folders(path: &Path, source: &Path, bytes: &[u8]) -> Result<Self> {
        let mut pending = Self::plan(path, Some(source), FileKind::Data, Folders::MadeOnCommit)?;
        pending.fill(|mut file| Ok(file.write_all(bytes)?))?;
        if let PendingContents::Linkable(file) | PendingContents::Unlinked(file) = &pending.contents
            && are_descriptors_scarce(file)
        {
            pending.contents = PendingContents::InMemory(bytes.to_vec());
        }
        Ok(pending)
    }

    /// Decides where the file goes and what attributes it gets.
    fn plan(path: &Path, source: Option<&Path>, kind: FileKind, folders: Folders) -> Result<Self> {
        let (destination, attributes) = match fs::metadata(path) {
            Ok(old) if old.is_dir() => bail!(io::Error::from(Errno::ISDIR)),
            // /dev/stdout can lead to a regular file that has no name to replace.
            Ok(old) => match fs::canonicalize(path) {
                Ok(destination) if old.is_file() => (Some(destination), Attributes::of_replaced(path, source, kind)?),
                _ => (None, Attributes::PRIVATE),
            },
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let destination = resolve_missing(path, folders)?;
                let attributes = Attributes::for_new_file(existing_folder(&destination), source, kind)?;
                (Some(destination), attributes)
            }
            Err(error) => bail!(error),
        };
        Ok(Self { path: path.to_owned(), destination, attributes, contents: PendingContents::InMemory(Vec::new()) })
    }

    fn fill(&mut self, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        let (file, is_linkable) = match self.destination.as_deref().map(existing_folder) {
            Some(folder) => match open_linkable(folder, self.attributes.creation_mode())? {
                Some(file) => (file, true),
                None => (tempfile::tempfile_in(folder)?, false),
            },
            None => (tempfile::tempfile()?, false),
        };
        fill(&file)?;
        if is_linkable {
            self.attributes.apply(&file)?;
            self.contents = PendingContents::Linkable(file);
        } else {
            self.contents = PendingContents::Unlinked(file);
        }
        Ok(())
    }

    /// Whether [`Self::create`] makes the whole file appear in one system call.
    pub fn is_created_atomically(&self) -> bool {
        matches!(self.contents, PendingContents::Linkable(_))
    }

    /// Gives the file the name `name`, which must not exist. After an error it still does not.
    pub fn create(&self, name: &Path) -> io::Result<()> {
        if let PendingContents::Linkable(file) = &self.contents {
            return Ok(rustix::fs::linkat(CWD, descriptor_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        }
        let file = OpenOptions::new().write(true).create_new(true).mode(self.attributes.creation_mode()).open(name)?;
        // A network file system may report a full disk only when the data is flushed.
        let written = self.copy_to(&file).and_then(|()| file.sync_data());
        let result = written.and_then(|()| self.attributes.apply(&file).map_err(io::Error::other));
        if result.is_err() {
            fs::remove_file(name)?;
        }
        result
    }

    /// Sends the contents to the device or the pipe at the path.
    pub fn send(&self) -> io::Result<()> {
        self.copy_to(&OpenOptions::new().write(true).truncate(true).open(&self.path)?)
    }

    fn copy_to(&self, mut output: &File) -> io::Result<()> {
        match &self.contents {
            PendingContents::InMemory(bytes) => output.write_all(bytes),
            PendingContents::Linkable(file) | PendingContents::Unlinked(file) => {
                let mut file = file;
                file.rewind()?;
                io::copy(&mut file, &mut output)?;
                Ok(())
            }
        }
    }
}

/// Where a file would be created by opening `path`, at which there is nothing or a dangling symbolic link.
pub fn resolve_missing(path: &Path, folders: Folders) -> io::Result<PathBuf> {
    /// The most symbolic links that are followed, which is the kernel's own limit. It can be reached here only if the
    /// links change meanwhile.
    const MOST_LINKS: usize = 40;
    let mut path = path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let names_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), names_folder) else {
            return Err(Errno::NOENT.into());
        };
        if let Ok(target) = fs::read_link(&path) {
            path = folder.join(target);
            continue;
        }
        return match fs::canonicalize(folder) {
            Ok(folder) => Ok(folder.join(name)),
            Err(error) if error.kind() == ErrorKind::NotFound && folders == Folders::MadeOnCommit => Ok(path),
            Err(error) => Err(error),
        };
    }
    Err(Errno::LOOP.into())
}

/// The innermost existing folder above `destination`. Any folders that the commit makes will be on its file system.
fn existing_folder(destination: &Path) -> &Path {
    destination.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(destination)
}

/// Opens a file that has no name and can be given one, if the file system and the machine allow that.
fn open_linkable(folder: &Path, mode: u32) -> io::Result<Option<File>> {
    match rustix::fs::open(folder, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::from_raw_mode(mode)) {
        Ok(descriptor) => {
            let file = File::from(descriptor);
            // A chroot may have no /proc.
            Ok(descriptor_path(&file).exists().then_some(file))
        }
        // These are what open(2) lists for a file system and for a kernel without `O_TMPFILE`.
        Err(Errno::OPNOTSUPP | Errno::ISDIR | Errno::NOENT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// A path for an open file that `linkat` accepts. Linking the descriptor itself, with `AT_EMPTY_PATH`, would need a
/// privilege.
fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Whether half of the allowed file descriptors are in use. The other half is left for everything else. The kernel
/// gives out the lowest free descriptor, so the newest one's number says how many are open.
fn are_descriptors_scarce(newest: &File) -> bool {
    getrlimit(Resource::Nofile).current.is_some_and(|limit| newest.as_raw_fd() as u64 >= limit / 2)
}
