//! A recording added up, by link-time address. Its size depends on how much code ran, and not on how long the recording
//! is.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::RecordingReport;
use crate::base::Addr;
use crate::format::fdata::Counts;

#[derive(Default)]
pub struct Tally {
    pub traces: FxHashMap<Trace, Counts>,
    /// The instructions that were interrupted.
    pub samples: FxHashMap<Addr, u64>,
    /// The neighbouring frames of their call stacks, which may be rubbish.
    pub frames: FxHashMap<Frames, u64>,
    /// The names of the events that interrupted them.
    pub events: BTreeSet<Vec<u8>>,
    pub report: RecordingReport,
}

/// Two neighbours in a call stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frames {
    pub return_address: Addr,
    /// Where the callee had got to. `None` is outside the binary.
    pub callee: Option<Addr>,
}

/// A taken branch, and the straight run that followed it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Trace {
    pub from: Source,
    /// `None` is outside the binary.
    pub to: Option<Addr>,
    pub end: End,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    At(Addr),
    Outside,
    Return,
    /// The branch is counted separately, if at all.
    Untold,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum End {
    /// The next taken branch.
    At(Addr),
    /// Nothing is known after the newest branch of a stack.
    Unknown,
    /// The first instruction that could have branched.
    Earliest,
}

impl Tally {
    pub fn trace(&mut self, trace: Trace, counts: Counts) {
        *self.traces.entry(trace).or_default() += counts;
    }

    pub fn sample(&mut self, at: Addr, count: u64) {
        let sum = self.samples.entry(at).or_default();
        *sum = sum.saturating_add(count);
    }

    /// Adds a call stack: the interrupted instruction, and then the return addresses from the innermost outwards. `None`
    /// is outside the binary. The interrupted instruction must be given to [`Tally::sample`] too.
    pub fn stack(&mut self, addresses: impl IntoIterator<Item = Option<Addr>>, count: u64) {
        let mut addresses = addresses.into_iter();
        let mut callee = addresses.next().flatten();
        for address in addresses {
            if let Some(return_address) = address {
                self.add_frames(Frames { return_address, callee }, count);
            }
            // A call that never returns may be the last instruction of its function.
            callee = address.map(|address| address.offset(-1));
        }
    }

    fn add_frames(&mut self, frames: Frames, count: u64) {
        let sum = self.frames.entry(frames).or_default();
        *sum = sum.saturating_add(count);
    }

    pub fn merge(mut self, mut other: Self) -> Self {
        if self.traces.len() + self.samples.len() < other.traces.len() + other.samples.len() {
            std::mem::swap(&mut self, &mut other);
        }
        other.traces.into_iter().for_each(|(trace, counts)| self.trace(trace, counts));
        other.samples.into_iter().for_each(|(at, count)| self.sample(at, count));
        other.frames.into_iter().for_each(|(frames, count)| self.add_frames(frames, count));
        self.events.append(&mut other.events);
        self.report.add(other.report);
        self
    }

    /// For each branch whose following run is unknown, assumes the run that most often starts at the branch's target.
    pub fn impute(&mut self) {
        let mut likeliest = FxHashMap::<Addr, (bool, u64, End)>::default();
        for (trace, counts) in &self.traces {
            if let (Some(to), End::At(_)) = (trace.to, trace.end) {
                let candidate = (trace.from == Source::Untold, counts.count, trace.end);
                likeliest.entry(to).and_modify(|best| *best = candidate.max(*best)).or_insert(candidate);
            }
        }
        for (mut trace, counts) in std::mem::take(&mut self.traces) {
            if let (Some(to), End::Unknown) = (trace.to, trace.end) {
                trace.end = match likeliest.get(&to) {
                    // These runs are listed apart from their branches, and have been counted.
                    Some((true, ..)) => End::Unknown,
                    Some(&(.., end)) => end,
                    None => End::Earliest,
                };
            }
            self.trace(trace, counts);
        }
    }
}
