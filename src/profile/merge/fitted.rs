//! Adds up any mix of profiles, by fitting each to the program first.
//!
//! Inputs are read one at a time, each by all threads, so memory holds the sum and one input.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::pool::{Pooled, Pools};
use super::{InputFit, Weighted, list};
use crate::base::Input;
use crate::format::yaml::Document;
use crate::options::{Fitting, Options};
use crate::profile::recording::{ProfileFile, Profiled, RecordingReport};
use crate::profile::{Profile, to_yaml};
use crate::program::{Binary, Program};

pub struct Sum {
    pub profile: Profile,
    /// What the inputs that are recordings held together.
    pub recordings: RecordingReport,
    pub(super) inputs: Vec<Weighted>,
    pub(super) empty: Vec<PathBuf>,
    pub(super) fits: Vec<InputFit>,
}

/// An input that has not been added yet.
struct Pending<'a> {
    input: &'a Weighted,
    /// Its contents, if it has been looked at and is a pipe, which cannot be opened again.
    held: Option<ProfileFile>,
}

impl Pending<'_> {
    fn open(&mut self) -> Result<ProfileFile> {
        self.held.take().map_or_else(|| ProfileFile::open(&self.input.path), Ok)
    }
}

struct Adder<'a> {
    program: Program<'a>,
    options: &'a Options,
    inputs: &'a [Weighted],
    pools: Pools,
    has_yaml: bool,
    recordings: RecordingReport,
    empty: Vec<PathBuf>,
    fits: Vec<InputFit>,
}

/// Gives `work` the sum of the profiles that `options` name, ready to be written, and the program that it is for.
/// That is the original of `binary`, if that has been optimized.
pub fn with_sum<T>(
    binary: Binary<'_>,
    profiled: &Profiled<'_>,
    options: &Options,
    work: impl FnOnce(Program<'_>, Sum) -> Result<T>,
) -> Result<T> {
    profiled.with_original(binary, |original| {
        let survey = profiled.survey(original, &vec![true; original.functions.len()]);
        let program = original.program(&survey);
        let mut sum = add_up(program, profiled, options)?;
        sum.profile.spread_misfit_samples(program);
        work(program, sum)
    })
}

/// Adds up the profiles that `options` name. `profiled` reads the recordings of `program`.
pub fn add_up(program: Program<'_>, profiled: &Profiled<'_>, options: &Options) -> Result<Sum> {
    let inputs = list(options.profile.iter().chain(&options.more_profiles), &options.merging.weights)?;
    let mut adder = Adder {
        program,
        options,
        inputs: &inputs,
        pools: Pools::new(program.functions, &inputs, options.merging.normalize),
        has_yaml: false,
        recordings: RecordingReport::default(),
        empty: Vec::new(),
        fits: Vec::new(),
    };
    let mut pending: Vec<_> = inputs.iter().map(|input| Pending { input, held: None }).collect();
    for binary in &options.merging.profiled_binaries {
        adder.add_recordings_of(binary, &mut pending)?;
    }
    for mut next in pending {
        let file = next.open()?;
        adder.add(&file, next.input, profiled).with_context(|| next.input.path.display().to_string())?;
    }
    let Adder { pools, has_yaml, recordings, empty, fits, .. } = adder;
    Ok(Sum { profile: Profile { is_yaml: has_yaml, ..pools.finish(program) }, recordings, inputs, empty, fits })
}

impl Adder<'_> {
    fn add(&mut self, file: &ProfileFile, input: &Weighted, profiled: &Profiled<'_>) -> Result<()> {
        let program = self.program;
        if let Some((recorded, report)) = profiled.read(file)? {
            self.recordings.add(report);
            self.pools.add(Profile::from_recording(&recorded, program.functions), input.weight);
            return Ok(());
        }
        let mut profile = Profile::parse(&file.bytes, program.functions, program.names)?;
        self.has_yaml |= profile.is_yaml;
        profile.fit_yaml(program, &self.options.fitting);
        if profile.is_empty() {
            self.empty.push(input.path.clone());
            return Ok(());
        }
        self.check(&mut profile, &input.path);
        self.pools.add(profile, input.weight);
        Ok(())
    }

    /// Deals with the counts of a profile that may be of another build, and do not fit.
    fn check(&mut self, profile: &mut Profile, path: &Path) {
        if !profile.is_sampled {
            profile.isolate_misfits(self.program);
        }
        let inferred =
            profile.inferred.iter().map(|&unit| profile.weight(self.program, unit)).fold(0, u64::saturating_add);
        let share = |counts: u64| (100.0 * counts as f64 / profile.total().max(1) as f64).min(100.0);
        let (lost, stale) = (share(profile.lost()), share(profile.lost().saturating_add(inferred)));
        self.fits.push(InputFit { path: path.into(), lost, stale });
    }

    /// Takes the recordings of another binary out of `pending`. They are added up in that binary's own addresses, and
    /// carried over together, by way of YAML.
    fn add_recordings_of(&mut self, binary: &Path, pending: &mut Vec<Pending<'_>>) -> Result<()> {
        let options = &Options { recording: self.options.recording.clone(), ..Options::new(binary, PathBuf::new()) };
        let documents = Profiled::load(options, |loaded, profiled| {
            profiled.with_original(loaded, |original| {
                let pooled = self.take_recordings(original, profiled, pending)?;
                let describe = |Pooled { profile, weight }| {
                    let survey = profiled.survey(original, &profile.active);
                    (to_yaml::record(original.program(&survey), &profile, binary, false), weight)
                };
                Ok(pooled.into_iter().filter(|it| it.weight > 0).map(describe).collect::<Vec<(Document, _)>>())
            })
        })?;
        for (document, weight) in documents {
            let mut profile = Profile::from_yaml(document, self.program.functions, self.program.names);
            profile.fit_yaml(self.program, &Fitting { infer_stale: true, ..Fitting::default() });
            self.check(&mut profile, binary);
            self.pools.add_pooled(Pooled { profile, weight });
        }
        Ok(())
    }

    fn take_recordings(
        &mut self,
        original: Binary<'_>,
        profiled: &Profiled<'_>,
        pending: &mut Vec<Pending<'_>>,
    ) -> Result<[Pooled; 2]> {
        let mut pools = Pools::new(original.functions, self.inputs, self.options.merging.normalize);
        for mut next in std::mem::take(pending) {
            let file = next.open()?;
            // A recording that fails here may be of another binary. If it is damaged, it fails for the last one too.
            if let Ok(Some((recorded, report))) = profiled.read(&file) {
                self.recordings.add(report);
                let profile = Profile::from_recording(&recorded, original.functions);
                pools.add(profile, next.input.weight);
            } else {
                pending.push(Pending { held: matches!(file.bytes, Input::Read(_)).then_some(file), ..next });
            }
        }
        Ok(pools.finish_apart())
    }
}
