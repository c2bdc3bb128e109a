//! A temporary folder that is removed however rbolt ends.
//!
//! A shell in a process group of its own waits for rbolt to close a pipe, which the kernel does even after SIGKILL. It
//! then puts back each original that is still stood in for, and removes the folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

/// The suffix of the second name that an original has while another file stands in for it.
pub const BACKUP: &str = ".rbolt-original";
/// The `x` keeps the shell from dropping line breaks at the end of a name. A command may have left something mounted in
/// a copy of a root folder, which `rm` would empty.
const GUARD: &str = r#"trap '' INT TERM HUP QUIT; read -r _; folder=$1
for link in "$folder"/guarded-*; do
  [ -L "$link" ] || continue
  file=$(readlink "$link"; echo x); file=${file%?x}
  [ ! -e "$file.rbolt-original" ] || [ "$file.rbolt-original" -ef "$file" ] || mv -f -- "$file.rbolt-original" "$file"
  [ ! "$file.rbolt-original" -ef "$file" ] || rm -f -- "$file.rbolt-original"
done
if grep -qsF "/${folder##*/}/" /proc/self/mounts; then
  echo "BOLT-WARNING: $folder is not removed, because something is still mounted in it" >&2
elif ! rm -rf -- "$folder" 2>/dev/null; then
  find "$folder" -type d -exec chmod u+rwx {} ';'
  rm -rf -- "$folder"
fi"#;
/// Another user can reach a file whose path they are given, as a server that changes its user must, but list nothing.
const PASSABLE: u32 = 0o711;

pub struct Scratch {
    folder: PathBuf,
    guard: Child,
    guarded: usize,
}

impl Scratch {
    pub fn new_in(parent: &Path, prefix: &str) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix(prefix).tempdir_in(parent)?;
        fs::set_permissions(&folder, Permissions::from_mode(PASSABLE))?;
        let path = folder.path().canonicalize()?;
        let mut guard = Command::new("sh");
        guard.args(["-c", GUARD, "sh"]).arg(&path).stdin(Stdio::piped()).stdout(Stdio::null());
        let guard = guard.process_group(0).spawn().context("cannot start sh")?;
        let _ = folder.keep();
        Ok(Self { folder: path, guard, guarded: 0 })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Gives a folder in this one, which it makes if need be.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        if !folder.exists() {
            let made =
                fs::create_dir(&folder).and_then(|()| fs::set_permissions(&folder, Permissions::from_mode(PASSABLE)));
            made.with_context(|| format!("{}: cannot make it", folder.display()))?;
        }
        Ok(folder)
    }

    /// Has this original put back, if it has a [`BACKUP`] when rbolt ends.
    pub fn guard(&mut self, original: &Path) -> Result<()> {
        self.guarded += 1;
        Ok(symlink(original, self.folder.join(format!("guarded-{}", self.guarded)))?)
    }
}

impl Drop for Scratch {
    /// Waiting closes the guard's input.
    fn drop(&mut self) {
        let _ = self.guard.wait();
    }
}
