//! Adds profiles together, with no need of the binary.

mod sums;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use walkdir::WalkDir;

use self::sums::Sums;
use super::recording;
use super::recording::{Opened, Original};
use crate::base::Input;
use crate::format::counter_file;
use crate::format::counting::format::{TEMPORARY_PREFIX, TEMPORARY_SUFFIX};
use crate::format::fdata::Text;
use crate::format::yaml::{Document, is_yaml};
use crate::options::{Options, ProfileFormat};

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
    /// The input that the fewest may read. A new file with the sum is no more open than that.
    most_private: Option<PathBuf>,
}

impl Merged {
    /// Writes the sum to a file, which appears whole or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut files = crate::base::OutputFiles::default();
        files.add(path, self.most_private.as_deref(), &self.profile)?;
        files.commit()
    }
}

/// Adds up fdata profiles and counter files, or else YAML profiles. A folder stands for every file under it.
///
/// The sum does not depend on the order of the inputs. If several are damaged, the error names the first.
pub fn merge(inputs: &[PathBuf]) -> Result<Merged> {
    crate::base::threads::with_pool(None, || add_up(inputs))
}

fn add_up(inputs: &[PathBuf]) -> Result<Merged> {
    let files = list(inputs)?;
    let mut empty = Vec::new();
    let mut rest = files.iter();
    // The first file with counts decides what the others must be. It may be a pipe, so it is opened only once.
    let sum = loop {
        let Some(path) = rest.next() else { break None };
        match with_file(path, |bytes| Sum::start(bytes, path))? {
            None => empty.push(path.clone()),
            sum => break sum,
        }
    };
    if let Some(sum) = &sum {
        let added: Vec<_> = rest.as_slice().par_iter().map(|path| with_file(path, |bytes| sum.add(bytes))).collect();
        for (path, has_counts) in rest.zip(added) {
            if !has_counts? {
                empty.push(path.clone());
            }
        }
    }
    let (profile, format) = Sum::finish(sum)?;
    let most_private = crate::base::most_private(&files).cloned();
    Ok(Merged { most_private, profile, format, files: files.len() - empty.len(), empty })
}

/// Adds up the profiles that one rewrite is given. Unlike [`merge`], it has the binary, and so can read recordings too.
pub fn sum_of_profiles(first: &Path, more: &[PathBuf], original: &Original<'_>, options: &Options) -> Result<Input> {
    let mut sum: Option<Sum<'_>> = None;
    for path in std::iter::once(first).chain(more.iter().map(PathBuf::as_path)) {
        let bytes = match recording::open(path, original, options)? {
            Opened::Recording(recorded, _) => Input::Read(recorded.to_fdata(original, false)),
            Opened::Other(bytes) => bytes,
        };
        let name = || path.display().to_string();
        match &sum {
            Some(sum) => _ = sum.add(&bytes).with_context(name)?,
            None => sum = Sum::start(&bytes, path).with_context(name)?,
        }
    }
    Ok(Input::Read(Sum::finish(sum)?.0))
}

enum Sum<'a> {
    Fdata(Sums<'a>),
    Yaml(Mutex<Document>),
}

impl<'a> Sum<'a> {
    /// `None` if the profile has no counts.
    fn start(bytes: &[u8], path: &'a Path) -> Result<Option<Self>> {
        if is_yaml(bytes) {
            let document = Document::parse(bytes)?;
            let mut sum = document.without_counts();
            sum.merge(document)?;
            return Ok((!sum.is_empty()).then(|| Self::Yaml(Mutex::new(sum))));
        }
        let text = counter_file::to_fdata(bytes)?;
        let text = Text::new(&text)?;
        let sums = Sums::like(&text, path);
        Ok(sums.add(&text)?.then_some(Self::Fdata(sums)))
    }

    /// Writes the sum out, in the format of its inputs.
    fn finish(sum: Option<Self>) -> Result<(Vec<u8>, ProfileFormat)> {
        match sum {
            Some(Self::Fdata(sums)) => Ok((sums.into_text(), ProfileFormat::Fdata)),
            Some(Self::Yaml(document)) => {
                let mut text = Vec::new();
                document.into_inner().unwrap_or_else(PoisonError::into_inner).print(&mut text)?;
                Ok((text, ProfileFormat::Yaml))
            }
            None => Ok((Vec::new(), ProfileFormat::Fdata)),
        }
    }

    /// Says whether the profile had any counts.
    fn add(&self, bytes: &[u8]) -> Result<bool> {
        if is_yaml(bytes) {
            let document = Document::parse(bytes)?;
            return match self {
                _ if document.is_empty() => Ok(false),
                Self::Yaml(sum) => sum.lock().unwrap_or_else(PoisonError::into_inner).merge(document).map(|()| true),
                Self::Fdata(_) => bail!("it is YAML, which cannot be added to fdata"),
            };
        }
        let text = counter_file::to_fdata(bytes)?;
        match (self, Text::new(&text)?) {
            (Self::Fdata(sums), text) => sums.add(&text),
            (Self::Yaml(_), text) if text.has_records() => bail!("it is not YAML, and the profiles before it are"),
            (Self::Yaml(_), _) => Ok(false),
        }
    }
}

fn with_file<T>(path: &Path, work: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    work(&Input::open(path)?).with_context(|| path.display().to_string())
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
            // A program is still writing such a file, or was killed while it did.
            let name = entry.file_name().as_encoded_bytes();
            let is_unfinished = name.starts_with(TEMPORARY_PREFIX) && name.ends_with(TEMPORARY_SUFFIX);
            if entry.file_type().is_file() && !is_unfinished {
                files.push(entry.into_path());
            }
        }
    }
    ensure!(!files.is_empty(), "there are no files in {inputs:?}");
    Ok(files)
}
