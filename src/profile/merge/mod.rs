//! Adds profiles together.
//!
//! Profiles of one kind and one build are added as they are spelled, with no need of the binary ([`alike`]). Given the
//! binary, each is first fitted to it, and then any mix adds up ([`fitted`]).

mod alike;
mod fitted;
mod pool;
mod scale;
mod sums;

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

pub(super) use self::fitted::{add_up, with_sum};
use super::recording::{Profiled, is_folder_of_profiles};
use super::{to_fdata, to_yaml};
use crate::format::counting::format::{TEMPORARY_PREFIX, TEMPORARY_SUFFIX};
use crate::options::{MergeOptions, Merging, Options, ProfileFormat};

/// The outcome of [`merge`] or [`merge_with`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Merged {
    /// The sum.
    pub profile: Vec<u8>,
    /// Its format.
    pub format: ProfileFormat,
    /// How many files went into it.
    pub files: usize,
    /// The files that were skipped because they hold no counts.
    pub empty: Vec<PathBuf>,
    /// How each profile fitted the binary, if that was given. The recordings of another binary count as one.
    pub fits: Vec<InputFit>,
    /// How many samples of the recordings among the inputs lie in the binaries.
    pub samples: u64,
    /// The input that the fewest may read. A new file with the sum is no more open than that.
    most_private: Option<PathBuf>,
}

/// How much of one input of a merge is of code that the binary no longer has.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct InputFit {
    /// The profile, or the binary that some recordings are of.
    pub path: PathBuf,
    /// The percentage of its counts that fit nothing, and were dropped.
    pub lost: f64,
    /// That, and the percentage that was carried over to functions which have changed.
    pub stale: f64,
}

impl Merged {
    /// Writes the sum to a file, which appears whole or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut files = crate::base::OutputFiles::default();
        files.add(path, self.most_private.as_deref(), &self.profile)?;
        files.commit()
    }
}

/// One profile, and its weight.
#[derive(Clone)]
struct Weighted {
    path: PathBuf,
    weight: u64,
}

/// Adds up fdata profiles and counter files, or else YAML profiles. A folder stands for every file under it.
///
/// The sum does not depend on the order of the inputs. If several are damaged, the error names the first.
pub fn merge(inputs: &[PathBuf]) -> Result<Merged> {
    merge_with(&MergeOptions { inputs: inputs.into(), ..MergeOptions::default() })
}

/// Like [`merge`], with weights. Given the binary, it takes any mix of profiles and recordings, and carries the YAML
/// profiles of other builds over to it.
pub fn merge_with(how: &MergeOptions) -> Result<Merged> {
    crate::base::threads::with_pool(None, || match &how.binary {
        Some(binary) => merge_for(binary, how),
        None => alike::add_up(how),
    })
}

fn merge_for(binary: &Path, how: &MergeOptions) -> Result<Merged> {
    let mut options = Options::new(binary, PathBuf::new());
    options.profile = how.inputs.first().cloned();
    options.more_profiles = how.inputs.iter().skip(1).cloned().collect();
    (options.merging, options.recording) = (how.merging.clone(), how.recording.clone());
    options.fitting.infer_stale = true;
    Profiled::load(&options, |loaded, profiled| {
        with_sum(loaded, profiled, &options, |program, sum| {
            let format =
                how.format.unwrap_or(if sum.profile.is_yaml { ProfileFormat::Yaml } else { ProfileFormat::Fdata });
            let mut profile = Vec::new();
            match format {
                ProfileFormat::Fdata => profile = to_fdata::text(program, &sum.profile),
                ProfileFormat::Yaml => to_yaml::record(program, &sum.profile, binary, false).print(&mut profile)?,
            }
            // The sum has the names of the binary's functions, which a recording does not.
            let most_private = most_private(sum.inputs.iter().map(|input| input.path.as_path()).chain([binary]));
            let files = sum.inputs.len() - sum.empty.len();
            Ok(Merged {
                profile,
                format,
                files,
                empty: sum.empty,
                fits: sum.fits,
                samples: sum.recordings.samples_in_binary,
                most_private,
            })
        })
    })
}

/// Whether the options ask for more than one profile as it is.
pub(super) fn is_needed(options: &Options) -> bool {
    !options.more_profiles.is_empty()
        || options.merging != Merging::default()
        || options.profile.as_deref().is_some_and(is_folder_of_profiles)
}

fn most_private<'a>(paths: impl Iterator<Item = &'a Path>) -> Option<PathBuf> {
    crate::base::most_private(&paths.map(PathBuf::from).collect::<Vec<_>>()).cloned()
}

/// Replaces each folder by the profiles under it, which all have its weight.
fn list<'a>(inputs: impl Iterator<Item = &'a PathBuf> + Clone, weights: &[NonZeroU64]) -> Result<Vec<Weighted>> {
    let mut profiles = Vec::new();
    for (index, input) in inputs.clone().enumerate() {
        let weight = weights.get(index).map_or(1, |weight| weight.get());
        if !is_folder_of_profiles(input) {
            profiles.push(Weighted { path: input.clone(), weight });
            continue;
        }
        let mut entries = WalkDir::new(input).follow_links(true).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let entry = entry.with_context(|| format!("{}: cannot list it", input.display()))?;
            // A program is still writing such a file, or was killed while it did.
            let name = entry.file_name().as_encoded_bytes();
            let is_unfinished = name.starts_with(TEMPORARY_PREFIX) && name.ends_with(TEMPORARY_SUFFIX);
            let is_recording = entry.file_type().is_dir() && !is_folder_of_profiles(entry.path());
            if is_recording {
                entries.skip_current_dir();
            }
            if is_recording || (entry.file_type().is_file() && !is_unfinished) {
                profiles.push(Weighted { path: entry.into_path(), weight });
            }
        }
    }
    ensure!(!profiles.is_empty(), "there are no files in {:?}", inputs.collect::<Vec<_>>());
    Ok(profiles)
}
