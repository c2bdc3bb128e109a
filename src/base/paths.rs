//! Paths that are made from other paths.

use std::path::{Path, PathBuf};

/// The path with `suffix` added to its last part, as for the files that go beside an output.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// The way from `folder` to the absolute `path`. `None` if the folder does not exist, or the two share only the root.
pub fn relative_to(folder: &Path, path: &Path) -> Option<PathBuf> {
    // `..` leads to the real parent, so symbolic links must be resolved first.
    let folder = folder.canonicalize().ok()?;
    let mut relative = PathBuf::new();
    for ancestor in folder.ancestors().filter(|ancestor| ancestor.parent().is_some()) {
        if let Ok(rest) = path.strip_prefix(ancestor) {
            return Some(relative.join(rest));
        }
        relative.push("..");
    }
    None
}
