//! Runs a command with other files mounted over some installed ones, in a mount namespace of its own.
//!
//! The command sees every file at its usual path, so `$ORIGIN`, `/proc/self/exe` and `dlopen` work as they always do,
//! and no other process sees a change. An *overlay* is a folder that mirrors the paths of the files to replace, and
//! lists them in [`LIST`]. A copy of rbolt in that folder that is called [`LAUNCHER`] runs commands with it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use bstr::{ByteSlice, ByteVec};
use rbolt::OutputFiles;
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::messages;

pub const LAUNCHER: &str = "run";
/// Each line has an original's size, its time of modification in seconds, and its path.
pub const LIST: &str = "run.list";
/// The program name under which rbolt takes an overlay's folder as its first argument. With no command after that, it
/// only tests that it can make a namespace.
pub const PROGRAM_NAME: &str = "rbolt-overlay";

/// An installed file, as it was when its replacement was made.
#[derive(PartialEq, Eq)]
pub struct Original {
    pub path: PathBuf,
    size: u64,
    modified: i64,
}

impl Original {
    pub fn at(path: &Path) -> Result<Self> {
        let file = fs::metadata(path).with_context(|| format!("{}: cannot read it", path.display()))?;
        Ok(Self { path: path.into(), size: file.len(), modified: file.mtime() })
    }

    fn parse(line: &str) -> Option<Self> {
        let [size, modified, path] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
        let path = PathBuf::from(OsString::from_vec(Vec::unescape_bytes(path)));
        Some(Self { size: size.parse().ok()?, modified: modified.parse().ok()?, path }).filter(|it| it.path.has_root())
    }
}

/// Where the overlay `folder` has the replacement for an absolute path.
pub fn mirror(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path.strip_prefix("/").unwrap_or(path))
}

/// The contents of [`LIST`].
pub fn list(originals: &[Original]) -> String {
    let line =
        |it: &Original| format!("{} {} {}\n", it.size, it.modified, it.path.as_os_str().as_bytes().escape_bytes());
    originals.iter().map(line).collect()
}

pub fn read_list(folder: &Path) -> Result<Vec<Original>> {
    let path = folder.join(LIST);
    let text = fs::read_to_string(&path).with_context(|| format!("{}: cannot read it", path.display()))?;
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let expected = |number| anyhow!("{}: line {number}: expected a size, a time and an absolute path", path.display());
    lines.map(|(line, number)| Original::parse(line).ok_or_else(|| expected(number))).collect()
}

#[derive(Debug)]
pub struct Launch {
    folder: PathBuf,
    command: Vec<OsString>,
}

impl Launch {
    /// `None` if this process is an ordinary rbolt. `args` starts with the program's name.
    pub fn of_process(args: &[OsString]) -> Result<Option<Self>> {
        if let [program, folder, command @ ..] = args
            && Path::new(program).file_name() == Some(OsStr::new(PROGRAM_NAME))
        {
            return Ok(Some(Self { folder: folder.into(), command: command.into() }));
        }
        let Ok(own) = env::current_exe() else { return Ok(None) };
        let Some(folder) = own.parent().filter(|_| own.ends_with(LAUNCHER)) else { return Ok(None) };
        let command = args.get(1..).unwrap_or_default();
        let command = command.strip_prefix(&["--".into()]).unwrap_or(command);
        ensure!(
            command.first().is_some_and(|word| word != "--help"),
            "the usage is `{} COMMAND...`, which runs the command with the optimized files that {LIST} names",
            own.display()
        );
        Ok(Some(Self { folder: folder.into(), command: command.into() }))
    }

    /// Returns only if there is no command, or on an error.
    pub fn run(self) -> Result<()> {
        enter_namespace().context("this machine does not allow a mount namespace")?;
        let Some((program, arguments)) = self.command.split_first() else { return Ok(()) };
        for original in read_list(&self.folder)? {
            let (path, replacement) = (&original.path, mirror(&self.folder, &original.path));
            // An enclosing command may have been started with the same overlay.
            if OutputFiles::is_same_file(path, &replacement) {
                continue;
            }
            // After an upgrade, the old build need not work with the files around it.
            if !Original::at(path).is_ok_and(|now| now == original) {
                let path = path.display();
                messages::warning(format_args!(
                    "{path} has changed, so its optimized copy is not used; run `rbolt pgo` again"
                ));
                continue;
            }
            mount_bind(&replacement, path)
                .with_context(|| format!("{}: cannot mount it over {}", replacement.display(), path.display()))?;
        }
        crate::cli::memory::allow_huge_pages();
        let error = Command::new(program).args(arguments).exec();
        // These are the statuses that shells and `env` give.
        let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
        messages::error(&anyhow!("cannot start {}: {error}", program.display()));
        std::process::exit(status)
    }
}

/// Without the privilege to mount, a user namespace gives it until the next `exec`. The user keeps their own ids there.
fn enter_namespace() -> io::Result<()> {
    // SAFETY: only `UnshareFlags::FILES` can invalidate another thread's descriptors.
    let unshare = |flags| unsafe { unshare_unsafe(flags) };
    if unshare(UnshareFlags::NEWNS).is_err() {
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    // Mounts that are made outside still arrive, and none that is made here leaves.
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}
