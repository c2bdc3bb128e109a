//! Adds up a profile of the pprof family.

use std::cmp::Reverse;

use anyhow::{Result, bail};

use super::sampled::{COPY_LIMIT, Sampled, describe, is_file};
use super::tally::Tally;
use crate::base::Addr;
use crate::format::pprof::{CpuProfile, Frame, Mapping};
use crate::options::RecordingOptions;

/// How many files an error lists.
const LISTED: usize = 5;

/// What a mapping holds.
#[derive(Clone, Copy)]
enum Holds {
    /// The binary, with this bias if its segments explain the mapping.
    Binary(Option<u64>),
    OtherFile,
    /// Memory that belongs to no file. It may be the binary's code, copied onto huge pages.
    Anonymous,
}

struct Translator<'a> {
    sampled: &'a Sampled<'a>,
    mappings: &'a [Mapping],
    /// For each of `mappings`.
    holds: Vec<Holds>,
    /// The bias of each copy of the binary.
    biases: Vec<u64>,
}

pub fn read(bytes: &[u8], sampled: &Sampled<'_>, how: &RecordingOptions) -> Result<Tally> {
    let profile = CpuProfile::parse(bytes)?;
    let (translator, mut tally) = (Translator::new(&profile.mappings, sampled, how), Tally::default());
    for sample in &profile.samples {
        tally.report.samples = tally.report.samples.saturating_add(sample.count);
        if let Some(at) = sample.stack.first().and_then(|&frame| translator.translate(frame)) {
            tally.report.samples_in_binary = tally.report.samples_in_binary.saturating_add(sample.count);
            tally.sample(at, sample.count);
        }
        tally.stack(sample.stack.iter().map(|&frame| translator.translate(frame)), sample.count);
    }
    if tally.report.samples_in_binary == 0 {
        bail!(describe_miss(&profile, tally.report.samples, sampled));
    }
    if how.pid.is_some() || how.max_samples.is_some() {
        tally.report.notes.push("-pid and -max-samples apply only to perf.data, so every sample is used".into());
    }
    Ok(tally)
}

impl<'a> Translator<'a> {
    fn new(mappings: &'a [Mapping], sampled: &'a Sampled<'a>, how: &RecordingOptions) -> Self {
        let mut biases = Vec::new();
        let classify = |Mapping { range, offset, path, build_id }: &Mapping| {
            if sampled.is(path, build_id.as_slice(), how) {
                let bias = sampled.bias(range, *offset, &biases);
                biases.extend(bias.filter(|bias| !biases.contains(bias) && biases.len() < COPY_LIMIT));
                Holds::Binary(bias)
            } else if build_id.is_some() || (!path.is_empty() && is_file(path)) {
                Holds::OtherFile
            } else {
                Holds::Anonymous
            }
        };
        let holds = mappings.iter().map(classify).collect();
        Self { sampled, mappings, holds, biases }
    }

    /// The link-time address, if the frame is in the binary.
    fn translate(&self, Frame { address, mapping }: Frame) -> Option<Addr> {
        let without =
            |bias: u64| Some(address.wrapping_sub(bias)).filter(|at| self.sampled.code.contains(at)).map(Addr);
        match mapping.map(|index| (self.holds[index], &self.mappings[index].range)) {
            Some((Holds::Binary(bias), range)) if range.contains(&address) => without(bias?),
            // Some continuous profilers store link-time addresses, so that all hosts' profiles agree.
            Some((Holds::Binary(_), _)) => without(0),
            Some((Holds::OtherFile, _)) => None,
            Some((Holds::Anonymous, _)) | None => self.biases.iter().copied().find_map(without),
        }
    }
}

fn describe_miss(profile: &CpuProfile, samples: u64, sampled: &Sampled<'_>) -> String {
    let mut files: Vec<_> = profile.mappings.iter().map(|it| (0_u64, &it.path[..], it.build_id.as_slice())).collect();
    for sample in &profile.samples {
        if let Some(index) = sample.stack.first().and_then(|frame| frame.mapping) {
            files[index].0 = files[index].0.saturating_add(sample.count);
        }
    }
    files.sort_by_key(|&(count, ..)| Reverse(count));
    let mut text = format!("it has no samples in {sampled}; it holds {samples} samples");
    for (index, &(count, path, ids)) in files.iter().take_while(|file| file.0 > 0).take(LISTED).enumerate() {
        let name = describe(if path.is_empty() { b"a file with no name" } else { path }, ids);
        text.push_str(&format!("{} {count} in {name}", if index == 0 { ":" } else { "," }));
    }
    text.extend(sampled.near_miss(files.iter().map(|&(_, path, ids)| (path, ids))).map(|advice| format!("; {advice}")));
    text
}
