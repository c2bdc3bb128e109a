//! Adds up profiles of one kind and one build, with no need of the binary.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rayon::prelude::*;

use super::scale::Scales;
use super::sums::Sums;
use super::{Merged, Weighted, list, most_private};
use crate::format::counter_file;
use crate::format::fdata::{self, Record, Text};
use crate::format::pprof::{self, CpuProfile};
use crate::format::yaml::{Document, Entry, is_yaml};
use crate::options::{MergeOptions, ProfileFormat};
use crate::profile::recording::{ProfileFile, is_recording};

/// What ends each error that the binary would prevent.
pub const ADVICE: &str = "name the program with -binary";

pub fn add_up(how: &MergeOptions) -> Result<Merged> {
    ensure!(how.merging.profiled_binaries.is_empty(), "-profiled-binary needs a program to carry counts to; {ADVICE}");
    let inputs = list(how.inputs.iter(), &how.merging.weights)?;
    let scales = &Scales::new(&inputs, how.merging.normalize);
    let mut empty = Vec::new();
    let mut rest = inputs.iter();
    // The first file with counts decides what the others must be. It may be a pipe, so it is opened only once.
    let sum = loop {
        let Some(input) = rest.next() else { break None };
        match with_file(&input.path, |bytes| Sum::start(bytes, input, scales))? {
            None => empty.push(input.path.clone()),
            sum => break sum,
        }
    };
    if let Some(sum) = &sum {
        let add = |input: &Weighted| with_file(&input.path, |bytes| sum.add(bytes, input.weight, scales));
        let added: Vec<_> = rest.as_slice().par_iter().map(add).collect();
        for (input, has_counts) in rest.zip(added) {
            if !has_counts? {
                empty.push(input.path.clone());
            }
        }
    }
    let (profile, format) = Sum::finish(sum, scales)?;
    ensure!(
        profile.is_empty() || how.format.is_none_or(|wanted| wanted == format),
        "the inputs are in the other format; to convert them, {ADVICE}"
    );
    let most_private = most_private(inputs.iter().map(|input| input.path.as_path()));
    Ok(Merged { most_private, profile, format, files: inputs.len() - empty.len(), empty, fits: Vec::new(), samples: 0 })
}

fn with_file<T>(path: &Path, work: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let bytes = ProfileFile::open(path)?.bytes;
    refuse_recording(&bytes).and_then(|()| work(&bytes)).with_context(|| path.display().to_string())
}

fn refuse_recording(bytes: &[u8]) -> Result<()> {
    // The binary would not help with a heap profile, or with some other gzipped file.
    if pprof::is_profile(bytes) {
        CpuProfile::parse(bytes)?;
    }
    ensure!(!is_recording(bytes), "it is a recording, which has only addresses; {ADVICE}");
    Ok(())
}

enum Sum<'a> {
    Fdata(Sums<'a>),
    Yaml(Mutex<Document>),
}

impl<'a> Sum<'a> {
    /// `None` if the profile has no counts.
    fn start(bytes: &[u8], input: &'a Weighted, scales: &Scales) -> Result<Option<Self>> {
        if is_yaml(bytes) {
            let document = Document::parse(bytes)?;
            let sum = Self::Yaml(Mutex::new(document.without_counts()));
            return Ok(sum.add_yaml(document, input.weight, scales)?.then_some(sum));
        }
        let bytes = counter_file::to_fdata(bytes)?;
        let sum = Self::Fdata(Sums::like(&Text::new(&bytes)?, &input.path));
        Ok(sum.add_fdata(&bytes, input.weight, scales)?.then_some(sum))
    }

    /// Says whether the profile had any counts.
    fn add(&self, bytes: &[u8], weight: u64, scales: &Scales) -> Result<bool> {
        match is_yaml(bytes) {
            true => self.add_yaml(Document::parse(bytes)?, weight, scales),
            false => self.add_fdata(&counter_file::to_fdata(bytes)?, weight, scales),
        }
    }

    fn add_yaml(&self, mut document: Document, weight: u64, scales: &Scales) -> Result<bool> {
        if document.is_empty() {
            return Ok(false);
        }
        let Self::Yaml(sum) = self else {
            bail!("it is YAML, and the profiles before it are not; to mix them, {ADVICE}")
        };
        let scale = scales.add(weight, document.entries.iter().map(Entry::weight).fold(0, u64::saturating_add));
        document.map_counts(|count| scale.apply(count));
        let merged = sum.lock().unwrap_or_else(PoisonError::into_inner).merge(document);
        merged.map(|()| true).map_err(|cause| anyhow!("{cause}; to mix them, {ADVICE}"))
    }

    fn add_fdata(&self, bytes: &[u8], weight: u64, scales: &Scales) -> Result<bool> {
        let text = Text::new(bytes)?;
        if !text.has_records() {
            return Ok(false);
        }
        let Self::Fdata(sums) = self else {
            bail!("it is not YAML, and the profiles before it are; to mix them, {ADVICE}")
        };
        let count = |(Record::Branch { count, .. } | Record::Sample { count, .. })| count;
        let counts = if scales.normalizes() { fdata::parse(bytes, count)? } else { Vec::new() };
        sums.add(&text, scales.add(weight, counts.into_iter().fold(0, u64::saturating_add))).map(|()| true)
    }

    /// Writes the sum out, in the format of its inputs.
    fn finish(sum: Option<Self>, scales: &Scales) -> Result<(Vec<u8>, ProfileFormat)> {
        let scale = scales.of_sum();
        match sum {
            Some(Self::Fdata(sums)) => Ok((sums.into_text(scale), ProfileFormat::Fdata)),
            Some(Self::Yaml(document)) => {
                let (mut document, mut text) =
                    (document.into_inner().unwrap_or_else(PoisonError::into_inner), Vec::new());
                document.map_counts(|count| scale.apply(count));
                document.print(&mut text)?;
                Ok((text, ProfileFormat::Yaml))
            }
            None => Ok((Vec::new(), ProfileFormat::Fdata)),
        }
    }
}
