//! Turns what a sampling profiler saw into counts by address.
//!
//! A reader ([`perf`] or [`preaggregated`]) adds a recording up into a [`Tally`], by the sampled binary's link-time
//! addresses. [`walk`] follows each of its traces through the original program, by way of the [`bat`] note if the
//! sampled binary was an optimized one. [`records`] then sums the edges that were taken.

pub mod bat;
mod convert;
mod original;
mod perf;
mod preaggregated;
mod recorder;
mod records;
mod tally;
mod walk;

use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use convert::convert;

use self::bat::Translation;
pub use self::original::Original;
pub use self::perf::{FileTime, TimeByFile, time_by_file};
pub use self::recorder::{Detail, Recorder};
pub use self::records::Recorded;
use self::tally::Tally;
use crate::base::Input;
use crate::options::Options;
use crate::program::elf::Image;

/// What a recording held, and how much of it was of use.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RecordingReport {
    /// How many samples were read. Pre-aggregated text gives the sum of its counts.
    pub samples: u64,
    /// How many of them touch the binary.
    pub samples_in_binary: u64,
    /// How many branches all the samples' stacks hold.
    pub branches: u64,
    /// How many of those were mispredicted.
    pub mispredicted: u64,
    /// The most branches in one stack.
    pub deepest_stack: u64,
    /// How many traces in the binary its code cannot have made. A few are normal.
    pub mismatched: u64,
    /// How many traces there are in the binary. A trace is a branch, and the straight run to the next.
    pub traces: u64,
    /// What the user should know about how it was read, one line each.
    pub notes: Vec<String>,
}

/// The binary that was running.
struct Sampled<'a> {
    image: &'a Image<'a>,
    /// The file names that it may have been run by.
    names: Vec<Vec<u8>>,
    build_id: Option<&'a [u8]>,
}

impl<'a> Sampled<'a> {
    fn new(image: &'a Image<'a>, path: &Path) -> Self {
        // The kernel reports where a symbolic link leads.
        let paths = [Some(path.to_owned()), path.canonicalize().ok()].into_iter().flatten();
        let names = paths.filter_map(|path| Some(path.file_name()?.to_owned().into_vec())).collect();
        Self { image, names, build_id: image.build_id() }
    }
}

/// `None` if the file has no build-id, or is not one that rbolt can read.
fn build_id_of(path: &Path) -> Option<Vec<u8>> {
    let input = Input::open(Some(path).filter(|path| path.is_file())?).ok()?;
    Image::parse(&input).ok()?.build_id().map(Vec::from)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What a profile's file turned out to be.
pub enum Opened {
    Recording(Recorded, RecordingReport),
    /// fdata, YAML or a counter file, which has not been parsed.
    Other(Input),
}

/// Opens a profile, and reads it if it is a recording of the input.
pub fn open(path: &Path, original: &Original<'_>, options: &Options) -> Result<Opened> {
    open_through(path, original, None, options)
}

fn open_through(path: &Path, original: &Original<'_>, map: Option<&Translation>, options: &Options) -> Result<Opened> {
    let (input, more) = perf::open(path)?;
    let (sampled, how) = (Sampled::new(original.image, &options.input), &options.recording);
    let tally = if perf::is_recording(&input) {
        perf::read(&input, &more, &sampled, how)
    } else if how.pre_aggregated || preaggregated::is_recording(&input) {
        preaggregated::read(&input, &sampled, how)
    } else {
        return Ok(Opened::Other(input));
    };
    let (recorded, report) =
        tally.and_then(|tally| count(tally, original, map, options)).with_context(|| path.display().to_string())?;
    Ok(Opened::Recording(recorded, report))
}

fn count(
    mut tally: Tally,
    original: &Original<'_>,
    map: Option<&Translation>,
    options: &Options,
) -> Result<(Recorded, RecordingReport)> {
    let (how, identity) = (&options.recording, Translation::default());
    let map = map.unwrap_or(&identity);
    let is_sampled = how.plain_samples || tally.traces.is_empty();
    let recorded = if is_sampled {
        if !how.plain_samples {
            let note = "the recording has no history of branches in this binary, so it is used as plain samples";
            tally.report.notes.push(note.into());
        }
        let samples = records::samples(original, tally.samples.iter().map(|(&at, &count)| (map.origin(at), count)));
        Recorded::Samples { samples, events: tally.events }
    } else {
        if how.impute_fall_through {
            tally.impute();
        }
        let flow = walk::follow(original, map, &tally.traces);
        tally.report.traces = tally.traces.values().fold(0, |sum, counts| sum.saturating_add(counts.count));
        tally.report.mismatched = flow.mismatched;
        Recorded::Branches(records::branches(original, flow))
    };
    ensure!(
        !recorded.is_empty(),
        "it has no {} in any function of {}; it holds {} samples and {} branches",
        if is_sampled { "plain samples" } else { "branches" },
        options.input.display(),
        tally.report.samples,
        tally.report.branches
    );
    Ok((recorded, tally.report))
}
