//! The installed files in which a command spends its time, and the overlay that holds them once they are optimized.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use rbolt::{FileTime, Options, OutputFiles, TimeByFile, with_suffix};
use walkdir::WalkDir;

use super::super::check_writable;
use super::super::target::Target;
use crate::cli::overlay::{self, LAUNCHER, LIST, Original};
use crate::cli::trials::{copy_access, file_name};

/// A file with less than this percentage of the time is left, because the whole command could gain only about 1% by it.
const LEAST_SHARE: f64 = 3.0;
/// Files with less than this percentage are not even listed.
const LEAST_LISTED_SHARE: f64 = 0.5;
/// rbolt itself is listed only from this percentage up.
const OWN_SHARE: f64 = 20.0;
const SET_ID_BITS: u32 = 0o6000;

pub fn check_destination(folder: &Path) -> Result<()> {
    let launcher = folder.join(LAUNCHER);
    ensure!(
        !launcher.exists() || folder.join(LIST).exists(),
        "{}: it exists, and rbolt did not make it; name another folder",
        launcher.display()
    );
    check_writable(&launcher)
}

fn target(path: &Path, folder: &Path, common: &Options) -> Target {
    Target::new(path, &overlay::mirror(Path::new(""), path), path, &overlay::mirror(folder, path), common)
}

/// The files of a run that started at `start`. Those that are not worth optimizing, or cannot be, are left at once.
pub fn choose(time: &TimeByFile, start: SystemTime, folder: &Path, common: &Options) -> Vec<Target> {
    // rbolt's own processes start the command, which gives them a little time too.
    let is_own = |file: &FileTime| OutputFiles::is_same_file(&file.path, Path::new("/proc/self/exe"));
    let least = |file| if is_own(file) { OWN_SHARE } else { LEAST_LISTED_SHARE };
    let listed = time.files.iter().filter(|&file| time.share(file.samples) >= least(file));
    let targets = listed.map(|file| {
        let (target, share) = (target(&file.path, folder, common), time.share(file.samples));
        let too_small = (share < LEAST_SHARE).then(|| format!("it has under {LEAST_SHARE}% of the time"));
        Target { share: Some(share), left_because: too_small.or_else(|| obstacle(file, &target, start)), ..target }
    });
    targets.collect()
}

fn obstacle(file: &FileTime, target: &Target, start: SystemTime) -> Option<String> {
    let path = &file.path;
    let (true, Ok(status)) = (file.is_at_path, path.metadata()) else {
        return Some("it has since been removed or replaced, or lies under another root; name it or its folder".into());
    };
    let has_capabilities = rustix::fs::getxattr(path, "security.capability", &mut [0_u8; 0]).is_ok();
    let is_loader = ["ld-linux", "ld-musl"].iter().any(|start| file_name(path).to_string_lossy().starts_with(start));
    let obstacles = [
        (status.modified().is_ok_and(|time| time >= start), "the command itself writes it"),
        (status.mode() & SET_ID_BITS != 0 || has_capabilities, "it runs with privileges, which a copy must not have"),
        (is_loader, "it is the dynamic loader, whose work is done at start-up"),
        (File::open(path).is_err(), "it may be run, but not read"),
        (
            target.place.starts_with(LAUNCHER) || target.place.starts_with(LIST),
            "its path would clash with the launcher's",
        ),
        (OutputFiles::is_same_file(path, &target.options.output), "its copy would replace it; name another folder"),
    ];
    obstacles.into_iter().find(|&(applies, _)| applies).map(|(_, reason)| reason.into())
}

/// The files that a folder of profiles, which mirrors their paths, is for.
pub fn of_profiles(profiles: &Path, folder: &Path, common: &Options) -> Result<Vec<Target>> {
    let mut paths = Vec::new();
    for entry in WalkDir::new(profiles).sort_by_file_name() {
        let entry = entry.with_context(|| format!("{}: cannot list it", profiles.display()))?;
        if entry.path().extension().is_some_and(|it| it == "fdata" || it == "yaml") {
            paths.push(Path::new("/").join(entry.path().strip_prefix(profiles)?).with_extension(""));
        }
    }
    paths.dedup();
    ensure!(!paths.is_empty(), "{}: it holds no profile", profiles.display());
    let targets: Vec<_> = paths.iter().map(|path| target(path, folder, common)).collect();
    let is_in_place = |target: &Target| OutputFiles::is_same_file(&target.options.input, &target.options.output);
    ensure!(!targets.iter().any(is_in_place), "{}: the copies would replace their originals", folder.display());
    Ok(targets)
}

/// Adds the launcher and its list. Gives the copies that an earlier run left in the folder, and this one does not make.
pub fn add_launcher(folder: &Path, targets: &[Target], files: &mut OutputFiles) -> Result<Vec<PathBuf>> {
    let rewritten = targets.iter().filter(|target| target.is_active());
    let originals = rewritten.map(|target| Original::at(&target.options.input)).collect::<Result<Vec<_>>>()?;
    files.add_copy(&folder.join(LAUNCHER), Path::new("/proc/self/exe"))?;
    files.add(&folder.join(LIST), None, overlay::list(&originals).as_bytes())?;
    let earlier = overlay::read_list(folder).unwrap_or_default().into_iter().map(|original| original.path);
    let outdated = earlier.filter(|path| originals.iter().all(|original| original.path != *path));
    let copies = outdated.map(|path| (overlay::mirror(folder, &path), path));
    Ok(copies.filter(|(copy, path)| !OutputFiles::is_same_file(copy, path)).map(|(copy, _)| copy).collect())
}

/// A copy takes its original's place, so whoever can run that must be able to run it.
pub fn settle<'a>(mut rewritten: impl Iterator<Item = &'a Target>, outdated: &[PathBuf]) -> Result<()> {
    for copy in outdated {
        let _ = fs::remove_file(copy);
        let _ = fs::remove_file(with_suffix(copy, ".debug"));
    }
    rewritten.try_for_each(|target| copy_access(&target.options.input, &target.options.output))
}
