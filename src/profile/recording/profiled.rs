//! Reads recordings of one binary, which may be an optimized one, as counts of its original.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::bat::{Note, Translation};
use super::{Original, Recorded, RecordingReport, Sampled, count, perf, pprof, preaggregated, restore};
use crate::base::Input;
use crate::format;
use crate::options::Options;
use crate::program::elf::{Functions, Image, Names};
use crate::program::survey::Survey;
use crate::program::{Binary, Purpose, load};

/// An open profile of any format.
pub struct ProfileFile {
    pub bytes: Input,
    /// The other files of a recording that is a folder.
    parts: Vec<Input>,
}

impl ProfileFile {
    pub fn open(path: &Path) -> Result<Self> {
        perf::open(path).map(|(bytes, parts)| Self { bytes, parts })
    }
}

/// Whether a path is a folder, other than the one that `perf record --threads` makes for a single recording.
pub fn is_folder_of_profiles(path: &Path) -> bool {
    let header = path.join("data");
    path.is_dir() && !(header.is_file() && Input::open(&header).is_ok_and(|bytes| perf::is_recording(&bytes)))
}

/// Whether a profile holds addresses, which mean nothing without the binary.
pub fn is_recording(bytes: &[u8]) -> bool {
    perf::is_recording(bytes) || format::pprof::is_profile(bytes) || preaggregated::is_recording(bytes)
}

/// The binary that recordings were made of, which is `options.input`.
pub struct Profiled<'a> {
    original: Original<'a>,
    /// `None` if the recorded addresses need no translation.
    map: Option<Translation>,
    options: &'a Options,
}

impl<'a> Profiled<'a> {
    /// Takes the binary as it is, even if it has been optimized.
    pub fn new(image: &'a Image<'a>, functions: &Functions, names: &'a Names<'a>, options: &'a Options) -> Self {
        Self { original: Original::new(image, functions, names), map: None, options }
    }

    /// Loads the binary. If it has been optimized, it must have the note that leads back to its original.
    pub fn load<T>(options: &Options, work: impl FnOnce(Binary<'_>, &Profiled<'_>) -> Result<T>) -> Result<T> {
        let name = || options.input.display().to_string();
        load(options, Purpose::Reading, |binary @ Binary { image, functions, names, .. }| {
            let Some(note) = Note::find(image).with_context(name)? else {
                ensure!(
                    !image.is_rewritten(),
                    "{}: it has been optimized, and has no note of where its code came from; optimize with -enable-bat",
                    name()
                );
                return work(binary, &Profiled::new(image, functions, names, options));
            };
            let (original, map) = note.read(image).with_context(name)?;
            work(binary, &Profiled { original, map: Some(map), options })
        })
    }

    /// Gives `work` the program that the counts are of: the loaded binary, or else its original as the note restores it.
    pub fn with_original<T>(&self, loaded: Binary<'_>, work: impl FnOnce(Binary<'_>) -> Result<T>) -> Result<T> {
        match &self.map {
            Some(map) => restore::with_original(loaded, &self.original, map, &self.options.input, work),
            None => work(loaded),
        }
    }

    /// Surveys the binary that [`Profiled::with_original`] gave.
    pub fn survey(&self, original: Binary<'_>, wanted: &[bool]) -> Survey {
        let mut survey = original.survey(wanted);
        // A restored program has no static relocations, so the rules would pin functions that can move in the real one.
        if self.map.is_some() {
            survey.pins.clear();
        }
        survey
    }

    /// `None` if the file is not a recording.
    pub fn read(&self, ProfileFile { bytes, parts }: &ProfileFile) -> Result<Option<(Recorded, RecordingReport)>> {
        let (sampled, how) = (Sampled::new(self.original.image, &self.options.input), &self.options.recording);
        let tally = if perf::is_recording(bytes) {
            perf::read(bytes, parts, &sampled, how)?
        } else if format::pprof::is_profile(bytes) {
            pprof::read(bytes, &sampled, how)?
        } else if how.pre_aggregated || preaggregated::is_recording(bytes) {
            preaggregated::read(bytes, &sampled, how)?
        } else {
            return Ok(None);
        };
        count(tally, &self.original, self.map.as_ref(), self.options).map(Some)
    }

    pub fn to_fdata(&self, recorded: &Recorded) -> Vec<u8> {
        recorded.to_fdata(&self.original, self.map.is_some())
    }
}
