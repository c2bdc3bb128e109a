//! The scratch folder, what `{}` leads to, and standing in for the originals.
//!
//! An original that is stood in for keeps a second name beside its own. A shell in a process group of its own waits
//! for rbolt to end, however that happens, and then puts back whatever is still out and removes the folder.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use rbolt::OutputFiles;
use tempfile::TempDir;

const BACKUP: &str = ".rbolt-original";
const GUARD: &str = r#"trap '' INT TERM HUP QUIT; read -r _; folder=$1; shift
for file; do
  [ ! -e "$file.rbolt-original" ] || mv -f -- "$file.rbolt-original" "$file"
done
rm -rf -- "$folder""#;

pub struct Stage {
    folder: TempDir,
    originals: Vec<PathBuf>,
    /// What `{}` stands for. Their names hold nothing that a shell would act on.
    handles: Vec<PathBuf>,
    stands_in: bool,
    runner: Option<String>,
    guard: Child,
}

fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    [path.as_os_str(), suffix.as_ref()].join(OsStr::new("")).into()
}

/// The last part of a path, or all of it if it ends in `..`.
pub fn file_name(path: &Path) -> &Path {
    path.file_name().map_or(path, Path::new)
}

/// Replaces `{}`, and `{1}`, `{2}` and so on, with the handles.
fn substitute(command: &[OsString], handles: &[PathBuf]) -> Vec<OsString> {
    let numbered = handles.iter().zip(1..).map(|(handle, number)| (format!("{{{number}}}"), handle));
    // For one file, `{1}` is more likely to be the command's own, as in `${1}`.
    let numbered = numbered.filter(|_| handles.len() > 1);
    let marks: Vec<_> = numbered.chain([("{}".into(), &handles[0])]).collect();
    let replace =
        |word: Vec<u8>, (mark, handle): &(String, &PathBuf)| word.replace(mark, handle.as_os_str().as_bytes());
    command.iter().map(|word| OsString::from_vec(marks.iter().fold(word.as_bytes().into(), replace))).collect()
}

impl Stage {
    pub fn new(inputs: &[PathBuf], stands_in: bool, runner: Option<String>) -> Result<Self> {
        let resolve =
            |input: &PathBuf| input.canonicalize().with_context(|| format!("{}: cannot read it", input.display()));
        let originals = inputs.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        for backup in originals.iter().map(|original| suffixed(original, BACKUP)) {
            ensure!(
                !backup.exists(),
                "{}: another run has this original out; if none is going, rename it back",
                backup.display()
            );
        }
        let folder = TempDir::with_prefix("rbolt-").context("cannot make a scratch folder; set TMPDIR")?;
        let handles = inputs.iter().enumerate().map(|(index, input)| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte);
            let name = file_name(input).as_os_str().as_bytes().iter().map(|&it| if is_plain(it) { it } else { b'_' });
            folder.path().join(index.to_string()).join(OsString::from_vec(name.collect()))
        });
        let mut guard = Command::new("sh");
        guard.args(["-c", GUARD, "sh"]).arg(folder.path()).args(originals.iter().filter(|_| stands_in));
        let guard =
            guard.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).spawn().context("cannot start sh")?;
        Ok(Self { handles: handles.collect(), folder, originals, stands_in, runner, guard })
    }

    /// A path with one of the files' names, in a folder of its own.
    pub fn place(&self, index: usize, purpose: &str) -> Result<PathBuf> {
        let folder = self.folder.path().join(format!("{index}-{purpose}"));
        fs::create_dir_all(&folder).with_context(|| format!("{}: cannot make it", folder.display()))?;
        Ok(folder.join(file_name(&self.handles[index])))
    }

    /// Makes new files with the same contents as these, one for each input.
    pub fn copy(&self, files: &[PathBuf], purpose: &str) -> Result<Vec<PathBuf>> {
        let copy = |(index, file): (usize, &PathBuf)| {
            let place = self.place(index, purpose)?;
            let mut copy = OutputFiles::default();
            copy.add_copy(&place, file)?;
            copy.commit()?;
            // Otherwise the kernel would write the copy to disk during a timed run.
            File::open(&place)?.sync_all().with_context(|| format!("{}: cannot write it", place.display()))?;
            Ok(place)
        };
        files.iter().enumerate().map(copy).collect()
    }

    pub fn substitute(&self, command: &[OsString]) -> Vec<OsString> {
        substitute(command, &self.handles)
    }

    /// Gives `command` with `{}` leading to new copies of `files`. Commands with different numbers can run at once.
    pub fn set_apart(&self, number: usize, files: &[PathBuf], command: &[OsString]) -> Result<Vec<OsString>> {
        let mut handles = Vec::new();
        // The numbers are padded because the length of a path moves the program's stack, which can change its speed.
        for (index, copy) in self.copy(files, &format!("copy-{number:03}"))?.iter().enumerate() {
            // A command that has remembered the usual handle must fail, or every side would time the same file.
            let _ = fs::remove_file(&self.handles[index]);
            let handle = self.place(index, &format!("side-{number:03}"))?;
            self.lead(&handle, copy).with_context(|| format!("{}: cannot write it", handle.display()))?;
            handles.push(handle);
        }
        Ok(substitute(command, &handles))
    }

    /// Whether a command, after substitution, gets the file that plays the part of this original.
    pub fn reaches(&self, command: &[OsString], index: usize) -> bool {
        let handle = self.handles[index].as_os_str().as_bytes();
        self.stands_in || command.iter().any(|word| word.as_bytes().contains_str(handle))
    }

    /// Does some work while these files, if there are any, play the part of the originals.
    pub fn with<T>(&mut self, files: &[PathBuf], work: impl FnOnce() -> Result<T>) -> Result<T> {
        let entered = self.originals.iter().enumerate().try_for_each(|(index, original)| {
            self.enter(index, files.get(index))
                .with_context(|| format!("{}: cannot stand in for it", original.display()))
        });
        let result = entered.and_then(|()| work());
        for original in self.originals.iter().filter(|_| self.stands_in) {
            let backup = suffixed(original, BACKUP);
            if backup.exists() {
                fs::rename(&backup, original).with_context(|| format!("{}: cannot put it back", backup.display()))?;
            }
        }
        result
    }

    fn enter(&self, index: usize, file: Option<&PathBuf>) -> Result<()> {
        let (original, handle) = (&self.originals[index], &self.handles[index]);
        let program = match file {
            Some(file) if self.stands_in => {
                // The copy takes the original's owner and attributes, so that the command meets the same rights.
                let mut stand_in = OutputFiles::default();
                stand_in.add_copy(original, file)?;
                fs::rename(original, suffixed(original, BACKUP))?;
                stand_in.commit()?;
                original
            }
            file => file.unwrap_or(original),
        };
        self.lead(handle, program)
    }

    /// Makes `handle` start `program`.
    fn lead(&self, handle: &Path, program: &Path) -> Result<()> {
        fs::create_dir_all(handle.parent().unwrap_or(handle))?;
        let link = if self.runner.is_some() { suffixed(handle, ".real") } else { handle.to_owned() };
        let _ = fs::remove_file(&link);
        symlink(program, link)?;
        if let Some(runner) = &self.runner {
            fs::write(handle, format!("#!/bin/sh\n{runner} \"$(readlink \"$0.real\")\" \"$@\"\n"))?;
            fs::set_permissions(handle, Permissions::from_mode(0o755))?;
        }
        Ok(())
    }
}

impl Drop for Stage {
    /// Waiting closes the guard's input.
    fn drop(&mut self) {
        let _ = self.guard.wait();
    }
}
