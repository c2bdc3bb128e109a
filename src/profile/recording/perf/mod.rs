//! Reads perf.data, as `perf record` writes it to a file, a folder or a pipe.
//!
//! Each processor's records are written in turn, so a sample may come before the record of the mapping that it lies
//! in. The first pass therefore reads everything but the samples, and works out where the binary was in each process
//! at each moment. Samples then depend on nothing else, and the second pass reads them in parallel.

mod files;
mod processes;

use std::cmp::Reverse;
use std::path::Path;

use anyhow::{Context, Result, bail};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

pub use self::files::{FileTime, TimeByFile, time_by_file};
use self::processes::{FileId, History, Moment, Processes, Space};
use super::Sampled;
use super::tally::{End, Source, Tally, Trace};
use crate::base::Input;
use crate::format::fdata::Counts;
use crate::format::perf::event::Sample;
use crate::format::perf::header::Header;
use crate::format::perf::stream::{self, Batch, kind};
use crate::options::RecordingOptions;

/// How many programs an error lists.
const LISTED: usize = 5;

pub fn is_recording(bytes: &[u8]) -> bool {
    // The second magic number comes from a big-endian machine, and the third from before Linux 3.4.
    [b"PERFILE2", b"2ELIFREP", b"PERFFILE"].iter().any(|magic| bytes.starts_with(*magic))
}

/// A file, or the folder that `perf record --threads` makes: a header, and a file of records from each thread.
pub fn open(path: &Path) -> Result<(Input, Vec<Input>)> {
    if !path.join("data").is_file() {
        return Ok((Input::open(path)?, Vec::new()));
    }
    let parts = (0..).map(|index| path.join(format!("data.{index}"))).take_while(|part| part.exists());
    Ok((Input::open(&path.join("data"))?, parts.map(|part| Input::open(&part)).collect::<Result<_>>()?))
}

#[derive(Default)]
struct Sums {
    tally: Tally,
    /// The samples that miss the binary, by the program that was running.
    elsewhere: FxHashMap<Option<FileId>, u64>,
}

struct Reader<'a> {
    header: &'a Header<'a>,
    processes: &'a Processes,
    how: &'a RecordingOptions,
}

pub fn read(file: &[u8], parts: &[Input], sampled: &Sampled<'_>, how: &RecordingOptions) -> Result<Tally> {
    let mut header = Header::parse(file)?;
    let streams: Vec<&[u8]> = std::iter::once(header.records).chain(parts.iter().map(|part| &**part)).collect();
    let is_unfinished = header.is_unfinished;
    let batches = || stream::batches(&streams, is_unfinished);

    let processes = read_history(&mut header, &streams)?.replay(&header, sampled, how);

    let reader = Reader { header: &header, processes: &processes, how };
    let is_wanted = |batch: &Result<Batch<'_>>| batch.as_ref().map_or(true, |batch| reader.wants(batch.samples_before));
    let sums =
        batches().take_while(is_wanted).par_bridge().try_fold(Sums::default, |sums, it| reader.batch(&it?, sums));
    let Sums { mut tally, elsewhere } = sums.try_reduce(Sums::default, |mut sum, more| {
        more.elsewhere.into_iter().for_each(|(program, count)| *sum.elsewhere.entry(program).or_default() += count);
        Ok(Sums { tally: sum.tally.merge(more.tally), ..sum })
    })?;
    if tally.report.samples_in_binary == 0 {
        bail!(reader.describe_miss(&tally, elsewhere, sampled));
    }
    if is_unfinished {
        tally.report.notes.push("perf did not finish the recording; it is read as far as it goes".into());
    }
    Ok(tally)
}

/// The first pass, which also completes the header.
fn read_history(header: &mut Header<'_>, streams: &[&[u8]]) -> Result<History> {
    let mut history = History::default();
    for batch in stream::batches(streams, header.is_unfinished) {
        let batch = batch?;
        for (samples_before, record) in batch.records().filter(|(_, record)| record.kind != kind::SAMPLE) {
            let read = header.add(record).and_then(|()| history.add(record, &header.events, samples_before));
            read.with_context(|| format!("a record of type {} is damaged", record.kind))?;
        }
    }
    Ok(history)
}

impl Reader<'_> {
    fn wants(&self, sample: u64) -> bool {
        self.how.max_samples.is_none_or(|limit| sample < limit)
    }

    fn batch(&self, batch: &Batch<'_>, mut sums: Sums) -> Result<Sums> {
        let events = &self.header.events;
        let is_timed = events.are_timed();
        for (index, record) in batch.records().filter(|&(index, it)| it.kind == kind::SAMPLE && self.wants(index)) {
            let sample = events.sample(record.body).context("a sample is damaged, or its event is not described")?;
            let moment = Moment { time: if is_timed { sample.time } else { 0 }, samples_before: index };
            let space = self.processes.space(sample.pid, moment);
            let report = &mut sums.tally.report;
            report.samples += 1;
            report.branches += sample.branches().len() as u64;
            report.mispredicted += sample.branches().filter(|branch| branch.is_mispredicted).count() as u64;
            report.deepest_stack = report.deepest_stack.max(sample.branches().len() as u64);
            let chosen = space.filter(|_| self.how.pid.is_none_or(|pid| pid == sample.pid));
            if chosen.is_some_and(|space| self.sample(&sample, space, &mut sums.tally)) {
                sums.tally.report.samples_in_binary += 1;
            } else {
                *sums.elsewhere.entry(space.and_then(|space| space.program)).or_default() += 1;
            }
        }
        Ok(sums)
    }

    /// Says whether the sample touches the binary.
    fn sample(&self, sample: &Sample<'_>, space: &Space, tally: &mut Tally) -> bool {
        let translate = |address| self.processes.translate(space, address);
        let mut touches = false;
        if let Some(at) = translate(sample.address) {
            touches = true;
            tally.sample(at, 1);
            if let Some(name) = sample.event.name.as_ref().filter(|&name| !tally.events.contains(name)) {
                tally.events.insert(name.clone());
            }
        }
        tally.stack(sample.user_stack().map(translate), 1);
        if self.how.plain_samples || !sample.event.records_every_branch() {
            return touches;
        }
        let mut end = End::Unknown;
        // An interrupt returns to the instruction that it interrupted, so dropping the kernel's branches joins up the
        // run that it split.
        for branch in sample.branches().filter(|branch| !branch.involves_kernel()) {
            let (from, to) = (translate(branch.from), translate(branch.to));
            if from.or(to).is_some() {
                touches = true;
                let trace = Trace { from: from.map_or(Source::Outside, Source::At), to, end };
                tally.trace(trace, Counts { mispredicted: branch.is_mispredicted.into(), count: 1 });
            }
            end = from.map_or(End::Unknown, End::At);
        }
        touches
    }

    fn describe_miss(&self, tally: &Tally, elsewhere: FxHashMap<Option<FileId>, u64>, sampled: &Sampled<'_>) -> String {
        let mut text = format!("it has no samples in {sampled}");
        text.extend(self.how.pid.map(|pid| format!(" from process {pid}")));
        text.push_str(&format!("; it holds {}", tally.report.contents()));
        let mut programs: Vec<_> = elsewhere.into_iter().collect();
        programs.sort_unstable_by_key(|&(program, count)| (Reverse(count), program));
        for (index, &(program, count)) in programs.iter().take(LISTED).enumerate() {
            let name = program.map_or("no known program".into(), |file| self.processes.describe(file));
            text.push_str(&format!("{} {count} from {name}", if index == 0 { ":" } else { "," }));
        }
        text.extend((programs.len() > LISTED).then_some(", and more"));
        text.extend(self.processes.near_miss(sampled).map(|advice| format!("; {advice}")));
        if self.header.has_hardware_trace {
            text.push_str("; its hardware trace must first be made into samples by `perf inject --itrace`");
        }
        text
    }
}
