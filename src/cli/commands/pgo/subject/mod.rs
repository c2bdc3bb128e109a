//! What `pgo` is to optimize, and the shape that its output takes.

mod debug_files;
mod folder;
pub mod installed;
mod wheel;

use std::collections::BTreeSet;
use std::fs;
use std::path::{self, Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rbolt::{Options, OutputFiles};

use self::folder::Staging;
use super::target::Target;
use super::{check_writable, make_folder_for};
use crate::cli::trials::{Originals, Scratch, Tree, file_name};

#[derive(Debug)]
pub enum Subject {
    Files(Vec<NamedFile>),
    /// Whatever the command spends its time in. The output is an overlay.
    Installed {
        output: PathBuf,
    },
    Folder {
        input: PathBuf,
        output: PathBuf,
        tree: Option<Tree>,
    },
    Wheel {
        input: PathBuf,
        output: PathBuf,
        tree: Option<Tree>,
    },
}

#[derive(Debug)]
pub struct NamedFile {
    input: PathBuf,
    output: PathBuf,
    /// Its name, with as many of its folders as it takes to tell the files apart.
    place: PathBuf,
    /// Whether the output lies in folders that rbolt is to make.
    is_nested: bool,
}

/// The folder that `-o` names, if rbolt has made it. It is removed again if it stays empty.
pub struct MadeFolder(Option<PathBuf>);

impl Drop for MadeFolder {
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(fs::remove_dir);
    }
}

/// What is left to do for the output once the rewritten files have been committed.
pub enum Package {
    Complete,
    Overlay { folder: PathBuf, outdated: Vec<PathBuf> },
    Folder(Staging),
    Wheel { input: PathBuf, output: PathBuf, tree: Tree },
}

impl Subject {
    pub fn new(inputs: Vec<PathBuf>, outputs: Vec<PathBuf>) -> Result<Self> {
        if let Some(package) =
            inputs.iter().find(|it| it.is_file() && it.extension().is_some_and(|it| it == "deb" || it == "tar"))
        {
            bail!("{}: unpack it, and give rbolt the folder; docs/applications.md has recipes", package.display());
        }
        let is_tree = |input: &PathBuf| input.is_dir() || wheel::has_name(input);
        if !inputs.is_empty() && !inputs.iter().any(is_tree) {
            return named_files(&inputs, &outputs).map(Self::Files);
        }
        ensure!(inputs.len() <= 1, "a folder or a wheel must be the only input");
        let [output] = <[_; 1]>::try_from(outputs).ok().context("give one -o, which names the folder to write")?;
        Ok(match inputs.into_iter().next() {
            None => Self::Installed { output },
            Some(input) if input.is_dir() => Self::Folder { input, output, tree: None },
            // pip reads a wheel's version and platform from its name, so that is kept unless another is given.
            Some(input) if !wheel::has_name(&output) => {
                Self::Wheel { output: output.join(file_name(&input)), input, tree: None }
            }
            Some(input) => Self::Wheel { input, output, tree: None },
        })
    }

    pub fn is_one_file(&self) -> bool {
        matches!(self, Self::Files(files) if files.len() == 1)
    }

    /// The path that the user knows the result by. For named files, it is the first one's.
    pub fn output(&self) -> &Path {
        match self {
            Self::Files(files) => &files[0].output,
            Self::Installed { output } | Self::Folder { output, .. } | Self::Wheel { output, .. } => output,
        }
    }

    pub fn make_output_folder(&self) -> Result<MadeFolder> {
        let folder = match self {
            Self::Installed { output } => Some(output.as_path()),
            Self::Wheel { input, output, .. } if file_name(input) == file_name(output) => output.parent(),
            _ => None,
        };
        let folder = folder.filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir());
        folder
            .map(|it| fs::create_dir_all(it).with_context(|| format!("{}: cannot make it", it.display())))
            .transpose()?;
        Ok(MadeFolder(folder.map(Path::to_owned)))
    }

    pub fn check_destination(&self) -> Result<()> {
        match self {
            Self::Files(files) => files.iter().filter(|it| !it.is_nested).try_for_each(|it| check_writable(&it.output)),
            Self::Installed { output } => installed::check_destination(output),
            Self::Folder { input, output, .. } => folder::check_destination(input, output),
            Self::Wheel { output, .. } => check_writable(output),
        }
    }

    /// Whether a path lies in a folder that the output takes the place of.
    pub fn would_replace(&self, path: &Path) -> bool {
        let Self::Folder { input, output, .. } = self else { return false };
        let Some(output) = output.canonicalize().ok().filter(|it| input.canonicalize().is_ok_and(|input| input != *it))
        else {
            return false;
        };
        path.ancestors().any(|folder| folder.canonicalize().is_ok_and(|it| it == output))
    }

    /// The files that the command line names.
    pub fn named_targets(&self, common: &Options) -> Vec<Target> {
        match self {
            Self::Files(files) => {
                files.iter().map(|it| Target::new(&it.input, &it.place, &it.input, &it.output, common)).collect()
            }
            Self::Wheel { input, output, .. } => vec![Target::new(input, file_name(input), input, output, common)],
            Self::Installed { .. } | Self::Folder { .. } => Vec::new(),
        }
    }

    /// Gives the targets, and the same files for the stage. `None` if only a run of the command can tell.
    pub fn open(&mut self, scratch: &Scratch, common: &Options) -> Result<Option<(Vec<Target>, Originals)>> {
        let (input, tree) = match self {
            Self::Installed { .. } => return Ok(None),
            Self::Files(files) => {
                let inputs = files.iter().map(|file| file.input.clone()).collect();
                return Ok(Some((self.named_targets(common), Originals::Named(inputs))));
            }
            Self::Folder { input, tree, .. } => (&*input, tree.insert(Tree::scan(input)?)),
            Self::Wheel { input, tree, .. } => {
                let root = scratch.folder("wheel")?.join("unpacked");
                wheel::unpack(input, &root).with_context(|| input.display().to_string())?;
                (&*input, tree.insert(Tree::scan(&root)?))
            }
        };
        ensure!(!tree.members.is_empty(), "{}: it holds no ELF program or library", input.display());
        let target = |names: &Vec<PathBuf>| {
            let path = tree.root.join(&names[0]);
            Target::new(&names[0], &names[0], &path, &path, common)
        };
        Ok(Some((tree.members.iter().map(target).collect(), Originals::Tree(tree.clone()))))
    }

    /// Makes the place for each target's output, and has its options name that.
    pub fn make_room(&self, targets: &mut [Target]) -> Result<Package> {
        Ok(match self {
            Self::Files(files) => {
                files.iter().filter(|file| file.is_nested).try_for_each(|file| make_folder_for(&file.output))?;
                Package::Complete
            }
            Self::Installed { output } => {
                let mut active = targets.iter().filter(|target| target.is_active());
                active.try_for_each(|target| make_folder_for(&target.options.output))?;
                Package::Overlay { folder: output.clone(), outdated: Vec::new() }
            }
            Self::Folder { output, tree: Some(tree), .. } => {
                let staging = Staging::new(tree, output)?;
                targets.iter_mut().for_each(|target| target.options.output = staging.root().join(&target.place));
                debug_files::place(targets, &tree.root, staging.root());
                Package::Folder(staging)
            }
            Self::Wheel { input, output, tree: Some(tree) } => {
                debug_files::place(targets, &tree.root, &tree.root);
                Package::Wheel { input: input.clone(), output: output.clone(), tree: tree.clone() }
            }
            Self::Folder { tree: None, .. } | Self::Wheel { tree: None, .. } => Package::Complete,
        })
    }
}

impl Package {
    /// Adds the files that the output has besides the rewritten ones.
    pub fn add_rest(&mut self, targets: &[Target], files: &mut OutputFiles) -> Result<()> {
        match self {
            Self::Complete => {
                let left = targets.iter().filter(|target| !target.is_active()).map(|target| &target.options);
                let mut copied = left.filter(|options| !OutputFiles::is_same_file(&options.input, &options.output));
                copied.try_for_each(|options| files.add_copy(&options.output, &options.input))?;
            }
            Self::Overlay { folder, outdated } => *outdated = installed::add_launcher(folder, targets, files)?,
            Self::Folder(_) | Self::Wheel { .. } => {}
        }
        Ok(())
    }

    pub fn seal(self, targets: &[Target]) -> Result<()> {
        let rewritten = || targets.iter().enumerate().filter(|(_, target)| target.is_active());
        match self {
            Self::Complete => Ok(()),
            Self::Overlay { outdated, .. } => installed::settle(rewritten().map(|(_, target)| target), &outdated),
            Self::Folder(staging) => staging.publish(rewritten().map(|(index, _)| index)),
            Self::Wheel { input, output, tree } => {
                let changed =
                    rewritten().flat_map(|(_, it)| [Some(it.place.as_path()), debug_files::updated(it, &tree.root)]);
                wheel::pack(&input, &tree.root, &changed.flatten().collect(), &output)
            }
        }
    }
}

fn named_files(inputs: &[PathBuf], outputs: &[PathBuf]) -> Result<Vec<NamedFile>> {
    let places = places(inputs)?;
    let folder = outputs.first().filter(|folder| outputs.len() == 1 && folder.is_dir());
    let outputs =
        folder.map_or_else(|| outputs.into(), |it| places.iter().map(|place| it.join(place)).collect::<Vec<_>>());
    ensure!(outputs.len() == inputs.len(), "give one -o for each file to optimize, or one that names a folder");
    ensure!(outputs.iter().collect::<BTreeSet<_>>().len() == outputs.len(), "two outputs are the same");
    let files = inputs.iter().zip(outputs).zip(places).map(|((input, output), place)| {
        let is_nested = folder.is_some() && place.components().count() > 1;
        NamedFile { input: input.clone(), output, place, is_nested }
    });
    Ok(files.collect())
}

/// The files' names, or if two are equal, their paths below the innermost folder that holds them all.
fn places(inputs: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let names: Vec<_> = inputs.iter().map(|input| file_name(input).to_owned()).collect();
    if names.iter().collect::<BTreeSet<_>>().len() == names.len() {
        return Ok(names);
    }
    let resolve = |input: &PathBuf| {
        let path = path::absolute(input)?;
        let has_detour = path.components().any(|part| part == Component::ParentDir);
        if has_detour { path.canonicalize() } else { Ok(path) }
    };
    let paths = inputs.iter().map(|it| resolve(it).with_context(|| format!("{}: cannot read it", it.display())));
    let paths = paths.collect::<Result<Vec<_>>>()?;
    let common = paths[0].ancestors().skip(1).find(|folder| paths.iter().all(|path| path.starts_with(folder)));
    Ok(paths.iter().map(|path| path.strip_prefix(common.unwrap_or(Path::new("/"))).unwrap_or(path).into()).collect())
}
