//! Turns what a sampling profiler saw into counts by address.
//!
//! A reader ([`perf`], [`pprof`] or [`preaggregated`]) adds a recording up into a [`Tally`], by the sampled binary's
//! link-time addresses. [`walk`] follows each of its traces through the original program, by way of the [`bat`] note if
//! the sampled binary was an optimized one. [`records`] then sums the edges that were taken.

pub mod bat;
mod convert;
mod original;
mod perf;
mod pprof;
mod preaggregated;
mod profiled;
mod recorder;
mod records;
mod restore;
mod sampled;
mod stacks;
mod tally;
mod walk;

use std::path::Path;

use anyhow::{Result, ensure};
pub use convert::convert;

use self::bat::Translation;
use self::original::Original;
pub use self::perf::{FileTime, TimeByFile, time_by_file};
pub use self::profiled::{ProfileFile, Profiled, is_folder_of_profiles, is_recording};
pub use self::recorder::{Detail, Recorder};
pub use self::records::Recorded;
use self::sampled::Sampled;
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

impl RecordingReport {
    fn contents(&self) -> String {
        let branches = (self.branches > 0).then(|| format!(" and {} branches", self.branches));
        format!("{} samples{}", self.samples, branches.unwrap_or_default())
    }

    pub(in crate::profile) fn add(&mut self, other: Self) {
        let Self { samples, samples_in_binary, branches, mispredicted, deepest_stack, mismatched, traces, notes } =
            other;
        self.samples = self.samples.saturating_add(samples);
        self.samples_in_binary = self.samples_in_binary.saturating_add(samples_in_binary);
        self.branches = self.branches.saturating_add(branches);
        self.mispredicted = self.mispredicted.saturating_add(mispredicted);
        self.deepest_stack = self.deepest_stack.max(deepest_stack);
        self.mismatched = self.mismatched.saturating_add(mismatched);
        self.traces = self.traces.saturating_add(traces);
        for note in notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }
}

/// `None` if the file has no build-id, or is not one that rbolt can read.
fn build_id_of(path: &Path) -> Option<Vec<u8>> {
    let input = Input::open(Some(path).filter(|path| path.is_file())?).ok()?;
    Image::parse(&input).ok()?.build_id().map(Vec::from)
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
        let interrupted = tally.samples.iter().map(|(&at, &count)| (map.origin(at), count));
        // A stack shows that a call ran, but not how often. As one sample, that fits every format of profile.
        let calls = stacks::calls(original, map, tally.frames.keys().copied());
        let samples = records::samples(original, interrupted.chain(calls.into_iter().map(|at| (at, 1))));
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
        "it has no {} in any function of {}; it holds {}",
        if is_sampled { "plain samples" } else { "branches" },
        options.input.display(),
        tally.report.contents()
    );
    Ok((recorded, tally.report))
}
