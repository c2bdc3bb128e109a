//! The output for a folder: a copy of it with the rewritten files inside, which appears whole or not at all.

use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::super::check_writable;
use crate::cli::trials::{Scratch, Tree, Unlocked, file_name};

/// An absolute path with no symbolic links, for a folder that may not exist yet.
fn resolve(output: &Path) -> Result<PathBuf> {
    let resolved = output.canonicalize().or_else(|_| {
        let path = path::absolute(output)?;
        path.parent().unwrap_or(&path).canonicalize().map(|parent| parent.join(file_name(&path)))
    });
    resolved.with_context(|| format!("{}: its folder does not exist", output.display()))
}

pub fn check_destination(input: &Path, output: &Path) -> Result<()> {
    let (root, resolved, name) = (input.canonicalize()?, resolve(output)?, output.display());
    if root == resolved {
        return Ok(());
    }
    ensure!(!resolved.starts_with(&root), "{name}: it lies inside the input; name a folder outside it");
    let is_free = !resolved.exists() || resolved.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{name}: it exists and is not an empty folder; remove it, or name another");
    check_writable(&resolved.with_file_name(".rbolt-output")).with_context(|| format!("{name}: cannot write it"))
}

/// The tree that the rewritten files are written into.
pub struct Staging {
    tree: Tree,
    unlocked: Unlocked,
    /// The folder that holds the tree, and the path that it is to have. `None` if it is the input itself.
    pending: Option<(Scratch, PathBuf)>,
}

impl Staging {
    pub fn new(input: &Tree, output: &Path) -> Result<Self> {
        let output = resolve(output)?;
        if output == input.root {
            return Ok(Self { unlocked: input.unlock()?, tree: input.clone(), pending: None });
        }
        let scratch = Scratch::new_in(output.parent().unwrap_or(&output), ".rbolt-");
        let scratch = scratch.with_context(|| format!("{}: cannot write it", output.display()))?;
        let tree = input.copy_to(&scratch.path().join("tree"))?;
        Ok(Self { unlocked: tree.unlock()?, tree, pending: Some((scratch, output)) })
    }

    pub fn root(&self) -> &Path {
        &self.tree.root
    }

    /// Each of the `rewritten` members has been replaced under its first name, which has parted it from its other names.
    pub fn publish(self, rewritten: impl Iterator<Item = usize>) -> Result<()> {
        for member in rewritten {
            let paths: Vec<_> = self.tree.paths(member).collect();
            for link in &paths[1..] {
                let temporary =
                    tempfile::Builder::new().make_in(link.parent().unwrap_or(link), |it| fs::hard_link(&paths[0], it));
                temporary
                    .and_then(|it| Ok(it.persist(link)?))
                    .with_context(|| format!("{}: cannot link it", link.display()))?;
            }
        }
        let Some((_scratch, output)) = self.pending else { return Ok(()) };
        // Moving a folder takes the right to write to it, so it gets its own mode back only afterwards.
        let unlocked_mode = self.tree.root.metadata()?.permissions();
        drop(self.unlocked);
        let mode = self.tree.root.metadata()?.permissions();
        fs::set_permissions(&self.tree.root, unlocked_mode)?;
        let moved = fs::rename(&self.tree.root, &output).and_then(|()| fs::set_permissions(&output, mode));
        moved.with_context(|| format!("{}: cannot write it", output.display()))
    }
}
