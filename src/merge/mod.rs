//! Adds profiles together, with no need of the binary.

mod sums;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use walkdir::WalkDir;

use self::sums::Sums;
use crate::input::Input;
use crate::options::ProfileFormat;
use crate::profile::counter_file;
use crate::profile::fdata::Text;

/// The outcome of [`merge`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Merged {
    /// The sum.
    pub profile: Vec<u8>,
    /// Its format, which is that of the inputs.
    pub format: ProfileFormat,
    /// How many files went into it.
    pub files: usize,
    /// The files that were skipped because they hold no counts.
    pub empty: Vec<PathBuf>,
}

impl Merged {
    /// Writes the sum to a file, which appears whole or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        crate::write::write_text(path, &self.profile)
    }
}

/// Adds up fdata profiles and counter files, or else YAML profiles. A folder stands for every file under it.
///
/// The sum does not depend on the order of the inputs. If several are damaged, the error names the first.
pub fn merge(inputs: &[PathBuf]) -> Result<Merged> {
    let files = list(inputs)?;
    let mut empty = Vec::new();
    let mut rest = files.iter();
    // The first file with counts decides what the others must be. It may be a pipe, so it is opened only once.
    let sums = loop {
        let Some(path) = rest.next() else { break None };
        let input = Input::open(path)?;
        let first = with_text(path, &input, |text| {
            let sums = Sums::like(text, path);
            Ok(sums.add(text)?.then_some(sums))
        })?;
        match first {
            None => empty.push(path.clone()),
            sums => break sums,
        }
    };
    if let Some(sums) = &sums {
        let add = |path: &PathBuf| with_text(path, &Input::open(path)?, |text| sums.add(text));
        let added: Vec<_> = rest.as_slice().par_iter().map(add).collect();
        for (path, has_counts) in rest.zip(added) {
            empty.extend((!has_counts?).then(|| path.clone()));
        }
    }
    let profile = sums.map(Sums::into_text).unwrap_or_default();
    Ok(Merged { profile, format: ProfileFormat::Fdata, files: files.len() - empty.len(), empty })
}

fn with_text<T>(path: &Path, bytes: &[u8], work: impl FnOnce(&Text<'_>) -> Result<T>) -> Result<T> {
    counter_file::to_fdata(bytes).and_then(|text| work(&Text::new(&text)?)).with_context(|| path.display().to_string())
}

fn list(inputs: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for input in inputs {
        if !input.is_dir() {
            files.push(input.clone());
            continue;
        }
        for entry in WalkDir::new(input).follow_links(true).sort_by_file_name() {
            let entry = entry.with_context(|| format!("{}: cannot list it", input.display()))?;
            files.extend(entry.file_type().is_file().then(|| entry.into_path()));
        }
    }
    ensure!(!files.is_empty(), "there are no files in {inputs:?}");
    Ok(files)
}
