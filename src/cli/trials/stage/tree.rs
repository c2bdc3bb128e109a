//! A folder of an application, and copies of it in which programs and libraries can be replaced.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::elf;
use walkdir::WalkDir;

const OWNER_WRITES: u32 = 0o200;

#[derive(Debug, Clone)]
pub struct Tree {
    /// An absolute path with no symbolic links.
    pub root: PathBuf,
    /// The names of each program and library, relative to the root. A file with hard links has several.
    pub members: Vec<Vec<PathBuf>>,
}

impl Tree {
    /// Symbolic links are not followed, so every member lies in the folder.
    pub fn scan(folder: &Path) -> Result<Self> {
        let cannot_read = |path: &Path| format!("{}: cannot read it", path.display());
        let root = folder.canonicalize().with_context(|| cannot_read(folder))?;
        let (device, mut members, mut by_inode) = (root.metadata()?.dev(), Vec::<Vec<_>>::new(), BTreeMap::new());
        for entry in WalkDir::new(&root).sort_by_file_name() {
            let entry = entry.with_context(|| cannot_read(folder))?;
            let (path, file) =
                (entry.path(), entry.path().symlink_metadata().with_context(|| cannot_read(entry.path()))?);
            ensure!(
                !file.is_dir() || file.dev() == device,
                "{}: something is mounted there; unmount it",
                path.display()
            );
            if file.is_file() && is_linked_elf(path).with_context(|| cannot_read(path))? {
                let index = *by_inode.entry((file.dev(), file.ino())).or_insert(members.len());
                members.resize_with(members.len().max(index + 1), Vec::new);
                members[index].push(path.strip_prefix(&root)?.into());
            }
        }
        Ok(Self { root, members })
    }

    /// Makes a copy at `root`, which must not exist. `cp` keeps all that the user may: hard links, devices, owners and
    /// extended attributes.
    pub fn copy_to(&self, root: &Path) -> Result<Self> {
        let copied = Command::new("cp").arg("-a").args([&self.root, root]).output().context("cannot start cp")?;
        let cause = String::from_utf8_lossy(&copied.stderr);
        ensure!(copied.status.success(), "cannot copy {}: {}", self.root.display(), cause.lines().next().unwrap_or(""));
        Ok(Self { root: root.into(), members: self.members.clone() })
    }

    pub fn paths(&self, member: usize) -> impl Iterator<Item = PathBuf> {
        self.members[member].iter().map(|name| self.root.join(name))
    }

    /// Makes the root, and each folder that holds a member, writable until the result is dropped.
    pub fn unlock(&self) -> Result<Unlocked> {
        let mut unlocked = Unlocked(BTreeMap::new());
        let folders = self.members.iter().flatten().filter_map(|name| Some(self.root.join(name.parent()?)));
        for folder in folders.chain([self.root.clone()]) {
            let old = folder.metadata()?.permissions();
            if let (0, Entry::Vacant(entry)) = (old.mode() & OWNER_WRITES, unlocked.0.entry(folder)) {
                fs::set_permissions(entry.key(), Permissions::from_mode(old.mode() | OWNER_WRITES))
                    .with_context(|| format!("{}: cannot write it", entry.key().display()))?;
                entry.insert(old);
            }
        }
        Ok(unlocked)
    }
}

/// Folders that are read-only by rights, with their modes.
pub struct Unlocked(BTreeMap<PathBuf, Permissions>);

impl Drop for Unlocked {
    fn drop(&mut self) {
        for (folder, mode) in &self.0 {
            let _ = fs::set_permissions(folder, mode.clone());
        }
    }
}

/// Object files, kernel modules and core dumps are ELF too, but never run as they are.
fn is_linked_elf(path: &Path) -> std::io::Result<bool> {
    const TYPE_OFFSET: usize = 16;
    let mut start = Vec::new();
    File::open(path)?.take(TYPE_OFFSET as u64 + 2).read_to_end(&mut start)?;
    let has_type =
        |kind: u16| [kind.to_le_bytes(), kind.to_be_bytes()].iter().any(|it| start.get(TYPE_OFFSET..) == Some(it));
    Ok(start.starts_with(&elf::ELFMAG) && (has_type(elf::ET_EXEC.0) || has_type(elf::ET_DYN.0)))
}
