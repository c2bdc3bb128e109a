//! Puts rewritten files where the command finds them: behind `{}`, in their originals' places, or mounted over those.

mod scratch;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use rbolt::{OutputFiles, with_suffix};

use self::scratch::BACKUP;
pub use self::scratch::Scratch;
pub use self::tree::{Tree, Unlocked};
use super::Commands;
use crate::cli::overlay;

const PERMISSION_BITS: u32 = 0o777;

/// The file that plays the part of an original, by that one's index. The other originals play themselves.
pub type Cast = BTreeMap<usize, PathBuf>;

pub enum Originals {
    /// Files that `{}`, or `{1}`, `{2}` and so on, stand for.
    Named(Vec<PathBuf>),
    /// Files that the command finds by their own paths.
    Installed(Vec<PathBuf>),
    /// The members of a folder that `{}` stands for.
    Tree(Tree),
}

/// How the command comes to get a rewritten file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    /// Only through `{}`.
    Handle,
    /// It takes its original's place.
    StandIn,
    /// It is mounted over its original, for the command alone.
    Overlay,
}

/// A copy of the tree, and the members that are not the originals in it.
struct TreeCopy {
    tree: Tree,
    replaced: BTreeSet<usize>,
}

pub struct Stage {
    /// The absolute paths of each original: one, or more if it has hard links in a tree.
    originals: Vec<Vec<PathBuf>>,
    tree: Option<Tree>,
    /// What the marks in the command stand for. Their names hold nothing that a shell would act on.
    handles: Vec<PathBuf>,
    route: Route,
    runner: Option<String>,
    /// By the path that `{}` leads to.
    copies: BTreeMap<PathBuf, TreeCopy>,
    pub scratch: Scratch,
}

/// The last part of a path, or all of it if it ends in `..`.
pub fn file_name(path: &Path) -> &Path {
    path.file_name().map_or(path, Path::new)
}

fn plain_name(path: &Path) -> OsString {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte);
    OsString::from_vec(
        file_name(path).as_os_str().as_bytes().iter().map(|&it| if is_plain(it) { it } else { b'_' }).collect(),
    )
}

/// Lets the users who may run `original` run `copy`. Only root can give a file away, and only root needs to.
pub fn copy_access(original: &Path, copy: &Path) -> Result<()> {
    let like = fs::metadata(original).with_context(|| format!("{}: cannot read it", original.display()))?;
    let has_group =
        chown(copy, Some(like.uid()), Some(like.gid())).or_else(|_| chown(copy, None, Some(like.gid()))).is_ok();
    let mode = like.mode() & PERMISSION_BITS;
    // Another group gets no more than anyone else.
    let mode = if has_group { mode } else { mode & (0o707 | mode << 3) };
    fs::set_permissions(copy, Permissions::from_mode(mode))
        .with_context(|| format!("{}: cannot write it", copy.display()))
}

/// The new file keeps the owner and the attributes of the one at `path`, so that the command meets the same rights.
fn replace(path: &Path, source: &Path) -> Result<()> {
    let mut copy = OutputFiles::default();
    copy.add_copy(path, source)?;
    copy.commit()
}

/// Replaces `{}`, and `{1}`, `{2}` and so on, with the handles.
fn substitute(commands: &Commands, handles: &[PathBuf]) -> Commands {
    let numbered = handles.iter().zip(1..).map(|(handle, number)| (format!("{{{number}}}"), handle));
    // For one file, `{1}` is more likely to be the command's own, as in `${1}`.
    let numbered = numbered.filter(|_| handles.len() > 1);
    let marks: Vec<_> = numbered.chain(handles.first().map(|handle| ("{}".into(), handle))).collect();
    let replace =
        |word: Vec<u8>, (mark, handle): &(String, &PathBuf)| word.replace(mark, handle.as_os_str().as_bytes());
    commands.map_words(|word| OsString::from_vec(marks.iter().fold(word.as_bytes().into(), replace)))
}

impl Stage {
    pub fn new(stands_in: bool, runner: Option<String>) -> Result<Self> {
        let scratch =
            Scratch::new_in(&std::env::temp_dir(), "rbolt-").context("cannot make a scratch folder; set TMPDIR")?;
        let route = if stands_in { Route::StandIn } else { Route::Handle };
        Ok(Self {
            originals: Vec::new(),
            tree: None,
            handles: Vec::new(),
            route,
            runner,
            copies: BTreeMap::new(),
            scratch,
        })
    }

    /// Until this is called, the commands run with no file replaced.
    pub fn set_originals(&mut self, originals: Originals) -> Result<()> {
        let resolve =
            |path: &PathBuf| path.canonicalize().with_context(|| format!("{}: cannot read it", path.display()));
        let handle =
            |(index, path): (usize, &PathBuf)| Ok(self.scratch.folder(&index.to_string())?.join(plain_name(path)));
        (self.originals, self.handles) = match &originals {
            Originals::Named(files) => (
                files.iter().map(|file| Ok(vec![resolve(file)?])).collect::<Result<_>>()?,
                files.iter().enumerate().map(handle).collect::<Result<_>>()?,
            ),
            Originals::Installed(files) => (files.iter().map(|file| vec![file.clone()]).collect(), Vec::new()),
            Originals::Tree(tree) => (
                (0..tree.members.len()).map(|member| tree.paths(member).collect()).collect(),
                vec![handle((0, &tree.root))?],
            ),
        };
        if let Originals::Tree(tree) = originals {
            self.tree = Some(tree);
        }
        for original in self.originals.iter().flatten().filter(|_| self.route == Route::StandIn) {
            let backup = with_suffix(original, BACKUP);
            ensure!(
                !backup.exists(),
                "{}: another run has this original out; if none is going, rename it back",
                backup.display()
            );
            self.scratch.guard(original)?;
        }
        Ok(())
    }

    /// Makes rewritten files reach a command that has no `{}`, or fails if this machine cannot do that.
    pub fn use_own_paths(&mut self) -> Result<()> {
        if self.route != Route::Handle {
            return Ok(());
        }
        let launcher = self.scratch.path().join(overlay::PROGRAM_NAME);
        // This link leads to the running rbolt even if its file has been replaced.
        symlink(format!("/proc/{}/exe", std::process::id()), &launcher)?;
        let probe = Command::new(&launcher).arg("/").output().context("cannot start rbolt again through /proc")?;
        ensure!(
            probe.status.success(),
            "{}; with -stand-in, rbolt puts the files in their originals' places while the command runs",
            String::from_utf8_lossy(&probe.stderr).trim().trim_start_matches("BOLT-ERROR: ")
        );
        self.route = Route::Overlay;
        Ok(())
    }

    /// A path with one of the files' names, in a folder of its own.
    pub fn place(&self, index: usize, purpose: &str) -> Result<PathBuf> {
        let named = self.handles.get(index).filter(|_| self.tree.is_none());
        Ok(self
            .scratch
            .folder(&format!("{index}-{purpose}"))?
            .join(plain_name(named.unwrap_or(&self.originals[index][0]))))
    }

    /// Makes new files with the same contents as these.
    pub fn copy(&self, cast: &Cast, purpose: &str) -> Result<Cast> {
        let copy = |(&index, file): (&usize, &PathBuf)| {
            let place = self.place(index, purpose)?;
            replace(&place, file)?;
            // Otherwise the kernel would write the copy to disk during a timed run.
            File::open(&place)?.sync_all().with_context(|| format!("{}: cannot write it", place.display()))?;
            copy_access(&self.originals[index][0], &place)?;
            Ok((index, place))
        };
        cast.iter().map(copy).collect()
    }

    /// Whether the commands get the file that plays the part of this original.
    pub fn reaches(&self, commands: &Commands, index: usize) -> bool {
        self.route != Route::Handle || self.has_handle(commands, if self.tree.is_some() { 0 } else { index })
    }

    /// Whether the commands have the mark that stands for this handle.
    pub fn has_handle(&self, commands: &Commands, index: usize) -> bool {
        let Some(handle) = self.handles.get(index).map(|handle| handle.as_os_str().as_bytes()) else { return false };
        substitute(commands, &self.handles).words().any(|word| word.as_bytes().contains_str(handle))
    }

    /// The root of the tree's copy that `{}` leads to, which this makes if need be. `None` if there is to be none.
    pub fn tree_copy(&mut self) -> Result<Option<PathBuf>> {
        let Some(root) = self.handles.first().filter(|_| self.tree.is_some() && self.route == Route::Handle).cloned()
        else {
            return Ok(None);
        };
        self.fill_tree(&root, &Cast::new())?;
        Ok(Some(root))
    }

    /// The original whose part was played by a file that a process had mapped from `path`.
    pub fn part_played_by(&self, path: &Path, is_at_path: bool) -> Option<usize> {
        let find =
            |test: &dyn Fn(&Path) -> bool| self.originals.iter().position(|paths| paths.iter().any(|it| test(it)));
        if let Some(tree) = &self.tree
            && let Ok(name) = path.strip_prefix(&self.handles[0])
        {
            return find(&|original| original == tree.root.join(name));
        }
        if let Ok(name) = path.strip_prefix(self.scratch.path()) {
            return name.to_str()?.split_once('-')?.0.parse().ok();
        }
        // A process with another root has only the end of the path.
        let within_root = || path.strip_prefix("/").ok().filter(|_| !is_at_path);
        let in_tree = || {
            find(&|original| {
                self.tree.as_ref().zip(within_root()).is_some_and(|(tree, it)| original == tree.root.join(it))
            })
        };
        let in_any_root = || find(&|original| within_root().is_some_and(|it| original.ends_with(it)));
        in_tree().or_else(|| find(&|original| original == path)).or_else(in_any_root)
    }

    /// Gives the commands that run with new copies of `cast`. Those with different numbers can run at once.
    pub fn set_apart(&mut self, number: usize, cast: &Cast, commands: &Commands) -> Result<Commands> {
        // The numbers are padded because the length of a path moves the program's stack, which can change its speed.
        let (copies, side) = (self.copy(cast, &format!("copy-{number:03}"))?, format!("side-{number:03}"));
        let mut handles = Vec::new();
        for (index, usual) in self.handles.iter().enumerate() {
            // A command that has remembered the usual handle must fail, or every side would time the same file.
            let _ = fs::remove_file(usual);
            handles.push(self.scratch.folder(&format!("{index}-{side}"))?.join(file_name(usual)));
        }
        self.arrange(&copies, &handles, &side, commands)
    }

    /// Does some work with the commands that get `cast`.
    pub fn with<T>(
        &mut self,
        cast: &Cast,
        commands: &Commands,
        work: impl FnOnce(&Commands) -> Result<T>,
    ) -> Result<T> {
        let result = self.arrange(cast, &self.handles.clone(), "run", commands).and_then(|commands| work(&commands));
        for original in cast.keys().flat_map(|&index| &self.originals[index]).filter(|_| self.route == Route::StandIn) {
            let backup = with_suffix(original, BACKUP);
            if backup.exists() {
                fs::rename(&backup, original).with_context(|| format!("{}: cannot put it back", backup.display()))?;
                // Renaming does nothing if both are still names of one file.
                let _ = fs::remove_file(&backup);
            }
        }
        result
    }

    fn arrange(&mut self, cast: &Cast, handles: &[PathBuf], purpose: &str, commands: &Commands) -> Result<Commands> {
        let mut commands = substitute(commands, handles);
        let replaced = cast.iter().flat_map(|(&index, file)| self.originals[index].iter().map(move |it| (it, file)));
        match self.route {
            Route::Handle => {}
            Route::Overlay => commands.prefix_workload(&self.make_overlay(replaced, purpose)?),
            Route::StandIn => {
                for (original, file) in replaced {
                    stand_in(original, file)
                        .with_context(|| format!("{}: cannot stand in for it", original.display()))?;
                }
            }
        }
        for (index, handle) in handles.iter().enumerate() {
            let led = match (&self.tree, cast.get(&index)) {
                (Some(_), _) if self.route == Route::Handle => self.fill_tree(handle, cast),
                (Some(tree), _) => self.lead(handle, &tree.root),
                (None, Some(file)) if self.route == Route::Handle => self.lead(handle, file),
                (None, _) => self.lead(handle, &self.originals[index][0]),
            };
            led.with_context(|| format!("{}: cannot write it", handle.display()))?;
        }
        Ok(commands)
    }

    /// Gives the words that run a command with each file mounted over its original.
    fn make_overlay<'a>(
        &self,
        replaced: impl Iterator<Item = (&'a PathBuf, &'a PathBuf)>,
        purpose: &str,
    ) -> Result<[OsString; 2]> {
        let (folder, mut listed) = (self.scratch.folder(&format!("overlay-{purpose}"))?, Vec::new());
        for (original, file) in replaced {
            let link = overlay::mirror(&folder, original);
            fs::create_dir_all(link.parent().unwrap_or(&folder))?;
            let _ = fs::remove_file(&link);
            symlink(file, link)?;
            listed.push(overlay::Original::at(original)?);
        }
        fs::write(folder.join(overlay::LIST), overlay::list(&listed))?;
        Ok([self.scratch.path().join(overlay::PROGRAM_NAME).into(), folder.into()])
    }

    /// Makes `root` a copy of the tree that has `cast` in it. What earlier runs have written there stays.
    fn fill_tree(&mut self, root: &Path, cast: &Cast) -> Result<()> {
        let Some(tree) = &self.tree else { return Ok(()) };
        if !self.copies.contains_key(root) {
            let tree = tree.copy_to(root)?;
            // Other users can reach the copy, though the original may lie in a folder that keeps them out.
            for path in (0..tree.members.len()).flat_map(|member| tree.paths(member)) {
                fs::set_permissions(&path, Permissions::from_mode(path.metadata()?.mode() & PERMISSION_BITS))?;
            }
            self.copies.insert(root.into(), TreeCopy { tree, replaced: BTreeSet::new() });
        }
        let Some(copy) = self.copies.get_mut(root) else { return Ok(()) };
        let (_unlocked, wanted) = (copy.tree.unlock()?, cast.keys().copied().collect());
        for &member in copy.replaced.union(&wanted) {
            let source = cast.get(&member).unwrap_or(&self.originals[member][0]);
            copy.tree.paths(member).try_for_each(|path| replace(&path, source))?;
        }
        copy.replaced = wanted;
        Ok(())
    }

    /// Makes `handle` start `program`.
    fn lead(&self, handle: &Path, program: &Path) -> Result<()> {
        let link = if self.runner.is_some() { with_suffix(handle, ".real") } else { handle.to_owned() };
        let _ = fs::remove_file(&link);
        symlink(program, link)?;
        if let Some(runner) = &self.runner {
            fs::write(handle, format!("#!/bin/sh\n{runner} \"$(readlink \"$0.real\")\" \"$@\"\n"))?;
            fs::set_permissions(handle, Permissions::from_mode(0o755))?;
        }
        Ok(())
    }
}

fn stand_in(original: &Path, file: &Path) -> Result<()> {
    let (mut copy, backup) = (OutputFiles::default(), with_suffix(original, BACKUP));
    copy.add_copy(original, file)?;
    // With a link the path is never empty, which matters for a library that other programs load meanwhile.
    fs::hard_link(original, &backup).or_else(|_| fs::rename(original, &backup))?;
    copy.commit()
}
