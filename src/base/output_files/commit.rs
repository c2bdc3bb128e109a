//! Gives the pending files their names, and puts everything back if one of them fails.
//!
//! Linux cannot rename several files in one step, nor link a file over another. So a file that replaces another first
//! gets a hidden name beside it, and the old file keeps a hidden name until the last new one is in place. Those names
//! exist only while signals are held back.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

use super::cannot_write;
use super::pending::Pending;
use super::signals::HeldSignals;

/// A step of a commit that may have to be undone.
enum CommitStep<'a> {
    MadeFolder(&'a Path),
    Created(&'a Path),
    Replaced { path: &'a Path, old: TempPath },
}

pub fn commit(files: Vec<Pending>) -> Result<()> {
    let (mut named, mut streams, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for file in &files {
        match file.destination.as_deref() {
            Some(destination) => {
                ensure!(seen.insert(destination), "{}: two files would be written to this path", file.path.display());
                named.push((file, destination));
            }
            None => streams.push(file),
        }
    }
    // What goes to a device or a pipe cannot be taken back, and may block for as long as its reader likes. It goes
    // first, so that it can be interrupted, and so that no file has appeared if it fails.
    for file in streams {
        file.send().with_context(|| cannot_write(&file.path))?;
    }

    let _held = HeldSignals::hold();
    let mut changes = Vec::new();
    let mut result = place_all(&named, &mut changes);
    // After an error, undo the steps in reverse. After success, dropping `changes` removes the old files, before the
    // signals are let through.
    while let Some(change) = changes.pop_if(|_| result.is_err()) {
        if let Err(error) = change.undo() {
            result = result.context(format!("{error:#}"));
        }
    }
    result
}

fn place_all<'a>(files: &[(&Pending, &'a Path)], changes: &mut Vec<CommitStep<'a>>) -> Result<()> {
    // Do all that takes time or disk space before the first file appears.
    let mut hidden_names = Vec::new();
    for &(file, destination) in files {
        hidden_names.push(prepare(file, destination, changes).with_context(|| cannot_write(&file.path))?);
    }
    for (index, (&(file, destination), hidden)) in files.iter().zip(hidden_names).enumerate() {
        let placed = match hidden {
            // Nothing can fail after the last file, so the one that it replaces need not be kept.
            Some(hidden) if index + 1 == files.len() => hidden.persist(destination).map_err(io::Error::from),
            Some(hidden) => rename_reversibly(hidden, destination, changes),
            None => file.create(destination).map(|()| changes.push(CommitStep::Created(destination))),
        };
        placed.with_context(|| cannot_write(&file.path))?;
    }
    Ok(())
}

/// Makes the missing folders, and gives the file a hidden name unless it can take its real one directly.
fn prepare<'a>(
    file: &Pending,
    destination: &'a Path,
    changes: &mut Vec<CommitStep<'a>>,
) -> io::Result<Option<TempPath>> {
    let missing: Vec<_> = destination.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
    for folder in missing.into_iter().rev() {
        match fs::create_dir(folder) {
            Ok(()) => changes.push(CommitStep::MadeFolder(folder)),
            // Another run may share the folder.
            Err(_) if folder.is_dir() => {}
            Err(error) => return Err(error),
        }
    }
    if file.is_created_atomically() && !destination.exists() {
        return Ok(None);
    }
    hidden_beside(destination, |name| file.create(name)).map(Some)
}

fn rename_reversibly<'a>(new: TempPath, path: &'a Path, changes: &mut Vec<CommitStep<'a>>) -> io::Result<()> {
    // Keep the old file by a hard link, so that the path is never without a file. On a file system with no hard links,
    // rename it instead.
    let keep_old = |name: &Path| match fs::hard_link(path, name) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists && path.is_file() => fs::rename(path, name),
        linked => linked,
    };
    match hidden_beside(path, keep_old) {
        Ok(old) => {
            changes.push(CommitStep::Replaced { path, old });
            new.persist(path)?;
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            new.persist(path)?;
            changes.push(CommitStep::Created(path));
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Has `create` make a file under an unused name in the folder of `path`. Dropping the result removes the file.
fn hidden_beside(path: &Path, create: impl FnMut(&Path) -> io::Result<()>) -> io::Result<TempPath> {
    let folder = path.parent().unwrap_or(path);
    Ok(tempfile::Builder::new().prefix(".rbolt-").make_in(folder, create)?.into_temp_path())
}

impl CommitStep<'_> {
    fn undo(self) -> Result<()> {
        match self {
            Self::MadeFolder(path) => fs::remove_dir(path).with_context(|| format!("{} is left", path.display())),
            Self::Created(path) => fs::remove_file(path).with_context(|| format!("{} is left", path.display())),
            Self::Replaced { path, mut old } => {
                // If both names are still links to the old file, this does nothing, and dropping `old` removes it.
                let restored = fs::rename(&old, path);
                old.disable_cleanup(restored.is_err());
                restored.with_context(|| format!("the old {} is now {}", path.display(), old.display()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::base::OutputFiles;

    fn names_in(folder: &Path) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
        entries.map(|entry| entry.unwrap().path().strip_prefix(folder).unwrap().to_owned()).collect()
    }

    #[test]
    fn a_late_failure_undoes_the_earlier_files() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::write(path("old"), "before").unwrap();
        let mut files = OutputFiles::default();
        files.add(&path("old"), None, b"after").unwrap();
        files.add(&path("new"), None, b"after").unwrap();
        files.add_with_folders(&path("a/b/new"), &path("old"), b"after").unwrap();
        files.add(&path("blocked"), None, b"after").unwrap();
        assert_eq!(names_in(folder.path()), ["old"].map(PathBuf::from));

        fs::create_dir(path("blocked")).unwrap();
        let error = files.commit().unwrap_err();
        assert!(error.to_string().ends_with("blocked: cannot write it"), "{error:#}");
        assert_eq!(names_in(folder.path()), ["blocked", "old"].map(PathBuf::from));
        assert_eq!(fs::read_to_string(path("old")).unwrap(), "before");
    }
}
