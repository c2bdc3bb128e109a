//! `rbolt pgo`, which instruments, trains, optimizes, verifies and runs the result in one command.

mod candidates;
mod salvage;
mod timing;
mod training;
mod tuning;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rbolt::{OutputFiles, Report, TimingMethod};

use super::finish::commit_with_reports;
use crate::cli::flags::definition::{Flag, path, switch, value};
use crate::cli::overwrites::FileUses;
use crate::cli::syntax::Given;
use crate::cli::tools::Tool;
use crate::cli::trials::{self, Build, Culprits, Ending, Trials, file_name};
use crate::cli::values::integer;
use crate::cli::{Invocation, flags, invocation, messages};

/// With fewer rounds, the confidence interval would be too wide to say anything.
const LEAST_ROUNDS: u32 = 3;
const DEFAULT_ROUNDS: &str = "10";

#[derive(Debug, Default)]
pub struct Flags {
    running: trials::Flags,
    no_rerun: bool,
    perf: bool,
    keep_profile: Option<PathBuf>,
    /// The number of rounds for `-time`.
    time: Option<u32>,
    /// The number of rounds in which `-tune` compares all its candidates.
    tune: Option<u32>,
    time_together: bool,
}

impl Flags {
    fn check(&self) -> Result<()> {
        for (flag, rounds) in [("-time", self.time), ("-tune", self.tune)] {
            ensure!(rounds.is_none_or(|it| it >= LEAST_ROUNDS), "{flag} needs at least {LEAST_ROUNDS} rounds");
        }
        ensure!(
            !self.perf || self.running.runner.is_none(),
            "-perf would sample the runner, so they cannot be used together"
        );
        ensure!(self.tune.is_none() || !self.no_rerun, "-tune must run the command again; leave out -no-rerun");
        ensure!(
            !self.time_together || !self.running.stand_in,
            "with -stand-in the command cannot run beside itself, because only one file can be in the original's \
             place; leave out -time-together, or write {{}} for the file in the command"
        );
        Ok(())
    }

    fn times_command(&self) -> bool {
        self.time.is_some() || self.tune.is_some()
    }

    fn method(&self) -> TimingMethod {
        if self.time_together { TimingMethod::Together } else { TimingMethod::Alternating }
    }

    /// Where `-keep-profile` puts the profile of `input`, which is one of `input_count` files.
    fn kept_profile(&self, input: &Path, input_count: usize) -> Option<PathBuf> {
        let path = self.keep_profile.as_ref()?;
        if input_count == 1 && !path.is_dir() {
            return Some(path.clone());
        }
        Some(path.join(format!("{}.yaml", file_name(input).display())))
    }
}

pub static FLAGS: &[Flag<Flags>] = &[
    switch(
        "no-rerun",
        "Run the command only to train: do not try it on the output, and do not search if it fails",
        |flags: &mut Flags, on| flags.no_rerun = on,
    )
    .unrecorded(),
    switch("perf", "Sample the originals with perf, and instrument nothing", |flags: &mut Flags, on| flags.perf = on)
        .unrecorded(),
    path(
        "keep-profile",
        "FILE",
        "Keep the profile in this file, as fdata if its name ends in .fdata and otherwise as YAML; for several inputs, name a folder",
        |flags, file| flags.keep_profile = file,
    ),
    value(
        "time",
        "ROUNDS",
        "After optimizing, compare the command's CPU time with the originals and with the outputs, over this many rounds",
        |flags: &mut Flags, text| integer(text).map(|rounds| flags.time = Some(rounds)),
    )
    .or_alone(DEFAULT_ROUNDS)
    .unrecorded(),
    value(
        "tune",
        "ROUNDS",
        "Time the command with a few other settings over this many rounds, and keep the fastest if it beats the default beyond the noise",
        |flags: &mut Flags, text| integer(text).map(|rounds| flags.tune = Some(rounds)),
    )
    .or_alone(DEFAULT_ROUNDS)
    .unrecorded(),
    switch(
        "time-together",
        "Make -time and -tune precise to about 1%, by running the builds at once in turns on one core; the command must be able to run beside itself",
        |flags: &mut Flags, on| flags.time_together = on,
    )
    .unrecorded(),
];

#[derive(Debug)]
pub struct Pgo {
    flags: Flags,
    /// How each file is optimized, but for its profile.
    targets: Vec<Invocation>,
    command: Vec<OsString>,
    /// The names of the flags that the user gave, whose settings `-tune` leaves alone.
    chosen_flags: Vec<&'static str>,
}

/// `training` starts with `--`, if it is there.
pub fn parse(given: &[Given], inputs: &[OsString], training: Vec<OsString>) -> Result<Pgo> {
    let mut flags = Flags::default();
    flags::apply(FLAGS, given, &mut flags)?;
    flags::apply(trials::FLAGS, given, &mut flags.running)?;
    ensure!(training.len() > 1, "no training command; put one after `--`, with {{}} for the program");
    flags.check()?;
    if flags.time_together && flags.tune.is_none() {
        flags.time.get_or_insert(DEFAULT_ROUNDS.parse()?);
    }
    let outputs = given.iter().filter(|flag| flag.is("o")).filter_map(|flag| flag.value.as_ref());
    let mut outputs: Vec<_> = outputs.map(PathBuf::from).collect();
    if let [folder] = &outputs[..]
        && folder.is_dir()
    {
        outputs = inputs.iter().map(|input| folder.join(file_name(input.as_ref()))).collect();
    }
    ensure!(outputs.len() == inputs.len(), "give one -o for each file to optimize, or one that names a folder");
    ensure!(
        outputs.iter().all(|it| outputs.iter().filter(|&other| other == it).count() == 1),
        "two outputs are the same"
    );

    let mut targets = Vec::new();
    for (input, output) in inputs.iter().zip(outputs) {
        let mut target = *invocation(given, input, Tool::Pgo)?;
        let options = &mut target.options;
        ensure!(
            options.profile.is_none() && options.instrument.is_none(),
            "pgo makes its own profile; leave out -data and -instrument"
        );
        (options.output, options.verify) = (output, true);
        targets.push(target);
    }
    let chosen_flags = given.iter().map(|flag| flag.spec.name()).collect();
    Ok(Pgo { flags, targets, command: training[1..].into(), chosen_flags })
}

impl Pgo {
    pub fn run(mut self) -> Result<()> {
        self.file_uses().check()?;
        messages::start(&self.targets[0])?;
        let inputs: Vec<_> = self.targets.iter().map(|target| target.options.input.clone()).collect();
        self.check_destinations()?;
        let mut trials = Trials::new(&inputs, &self.flags.running, &self.command)?;
        // Without -perf, training finds this mistake.
        if self.flags.times_command() && self.flags.perf && !(0..inputs.len()).any(|index| trials.reaches(index)) {
            messages::warning("the command cannot be timed with the output; write {} for it, or pass -stand-in");
            (self.flags.time, self.flags.tune) = (None, None);
        }
        let mut culprits = Culprits::new(inputs.len());
        let profiles =
            if self.flags.perf { self.sample(&mut trials)? } else { self.count(&mut trials, &mut culprits)? };
        for (target, profile) in self.targets.iter_mut().zip(&profiles) {
            target.options.profile = Some(profile.clone());
        }
        let has_passed = !self.flags.no_rerun && self.try_outputs(&mut trials, &mut culprits)?;
        self.announce(&culprits)?;

        if !has_passed && self.flags.tune.take().is_some() {
            messages::warning(
                "nothing is tuned, because the command does not pass every time with the default settings",
            );
        }
        if self.flags.times_command() && trials.loses_input() {
            messages::info("timed runs get empty standard input, because a pipe cannot be read twice");
        }
        self.finish(&profiles, has_passed, &mut trials, &culprits)
    }

    /// Tunes, makes the outputs, times them and commits them. `has_passed` says whether the command has passed with them.
    fn finish(
        &mut self,
        profiles: &[PathBuf],
        has_passed: bool,
        trials: &mut Trials,
        culprits: &Culprits,
    ) -> Result<()> {
        // From here on a signal ends only the timing, so that the outputs are still written.
        let _held = self.flags.times_command().then(|| trials.hold_signals());
        let mut stop = None;
        let tuning = self.flags.tune.and_then(|rounds| {
            self.tune(rounds, trials, culprits).map_err(|error| stop = Some(error.context("tuning stopped"))).ok()
        });
        let (mut reports, files) = self.make_outputs(profiles, culprits)?;
        // The reports hold the times and an output may replace its input, so this comes before any file appears.
        let timing = self.flags.time.filter(|_| stop.is_none()).and_then(|rounds| {
            self.time(rounds, trials, culprits).map_err(|error| stop = Some(error.context("timing stopped"))).ok()
        });
        let is_in_doubt = stop.is_some() && !trials.was_interrupted();
        if let Some(error) = &stop {
            self.clear_outputs_of_blame(error, profiles, trials, culprits)?;
        }

        for (index, report) in reports.iter_mut().enumerate() {
            report.is_tested = has_passed && !is_in_doubt && trials.reaches(index);
            (report.timing, report.tuning) = (timing.clone(), tuning.clone());
            report.timing_error = stop.as_ref().map(|error| format!("{error:#}"));
        }
        commit_with_reports(files, &reports, &self.targets[0].talk, &self.targets[0].options.input, || {
            for (report, target) in reports.iter().zip(&self.targets) {
                messages::report(report, target);
            }
        })?;
        for (report, target) in reports.iter().zip(&self.targets) {
            messages::summary(report, &target.options);
        }
        if let Some(tuning) = &tuning {
            tuning::announce(tuning);
        }
        if let Some(timing) = &timing {
            timing::announce(timing);
        }
        match stop {
            Some(error) => bail!("{error:#}; the output is written all the same"),
            None => Ok(()),
        }
    }

    /// Makes the real outputs and the profiles to keep, which do not appear until they are committed.
    fn make_outputs(&mut self, profiles: &[PathBuf], culprits: &Culprits) -> Result<(Vec<Report>, OutputFiles)> {
        let (mut reports, mut files) = (Vec::new(), OutputFiles::default());
        for (index, (target, profile)) in self.targets.iter_mut().zip(profiles).enumerate() {
            match self.flags.kept_profile(&target.options.input, profiles.len()) {
                Some(path) if path.extension().is_some_and(|it| it == "fdata") => {
                    let merged = rbolt::merge(std::slice::from_ref(profile))?;
                    files.add(&path, Some(&target.options.input), &merged.profile)?;
                }
                Some(path) => target.options.fitting.write_yaml = Some(path),
                None => {}
            }
            // The same input and options give the same code, so this is what the command has passed with.
            target.options.skip_addresses = culprits.addresses(index);
            let (mut report, written) =
                messages::with_progress(&target.options.input, || rbolt::rewrite_uncommitted(&target.options))?;
            files.append(written);
            report.culprits = culprits.of(index).to_vec();
            reports.push(report);
        }
        Ok((reports, files))
    }

    fn file_uses(&self) -> FileUses {
        // The flags other than -o are the same for every target.
        let mut uses = FileUses::of(&self.targets[0]);
        for Invocation { options, .. } in &self.targets {
            uses.reads_inputs(options);
            uses.writes_program(options);
            if let Some(path) = self.flags.kept_profile(&options.input, self.targets.len()) {
                uses.writes("-keep-profile", &path);
            }
        }
        uses
    }

    /// Makes a copy of each output in the scratch folder.
    fn scratch_builds(&self, trials: &Trials, culprits: &Culprits) -> Result<Vec<Build>> {
        let mut builds = Vec::new();
        for (index, target) in self.targets.iter().enumerate() {
            let place = trials.stage.place(index, "optimized")?;
            builds.push(Build::new(&target.options, place, culprits.addresses(index))?);
        }
        Ok(builds)
    }

    /// Runs the command on scratch copies of the outputs, and adds to `culprits` until it passes. Says whether it did.
    fn try_outputs(&self, trials: &mut Trials, culprits: &mut Culprits) -> Result<bool> {
        let mut is_any_reached = false;
        for (index, target) in self.targets.iter().enumerate() {
            // With -perf, the command may have found the original by its own path.
            if trials.reaches(index) {
                is_any_reached = true;
            } else {
                messages::warning(format_args!(
                    "the command cannot be tried on the optimized {}; write {{}} for it, or pass -stand-in",
                    target.options.input.display()
                ));
            }
        }
        if !is_any_reached {
            return Ok(false);
        }

        let mut builds = self.scratch_builds(trials, culprits)?;
        let caveat = if trials.loses_input() {
            " (its standard input was empty this time, because a pipe cannot be read twice)"
        } else {
            ""
        };
        if let Err(failure) = trials.try_builds(&builds)? {
            let ending = match trials.try_originals()? {
                Ok(()) => trials.search(&mut builds, &failure, culprits)?,
                Err(_) => Ending::Unrepeatable,
            };
            match ending {
                Ending::Passes => {}
                Ending::Flaky => return Ok(false),
                Ending::Unrepeatable => {
                    messages::warning(format_args!(
                        "the command cannot be repeated: it now fails with the original too{caveat}, so the optimized \
                         output is untested; -no-rerun leaves these runs out"
                    ));
                    return Ok(false);
                }
            }
        }
        messages::info(format_args!("the command passes with the optimized output{caveat}"));
        Ok(true)
    }

    /// Gives the flag that any other rewrite of each file needs.
    fn announce(&self, culprits: &Culprits) -> Result<()> {
        for (index, Invocation { options, .. }) in self.targets.iter().enumerate() {
            let Some(flag) = culprits.skip_flag(index) else { continue };
            let advice = format!("every rewrite of {} needs {flag}", options.input.display());
            // Build systems keep only the profile, and would go on to make a broken program with it.
            ensure!(
                self.flags.keep_profile.is_none() || options.output != Path::new("/dev/null"),
                "{advice}, which a profile cannot hold; add that flag here and wherever the profile is used"
            );
            messages::warning(advice);
        }
        Ok(())
    }

    /// Training can take hours, which a mistyped folder or a file that cannot be replaced must not waste.
    fn check_destinations(&self) -> Result<()> {
        let (talk, kept) = (&self.targets[0].talk, self.flags.keep_profile.as_ref());
        ensure!(
            self.targets.len() == 1 || kept.is_none_or(|it| it.is_dir()),
            "for several files, -keep-profile must name a folder"
        );
        ensure!(self.targets.len() == 1 || talk.html.is_none(), "-report describes one file, and there are several");
        let outputs = self.targets.iter().map(|target| &target.options.output);
        for path in outputs.chain(kept).chain(&talk.html).chain(&talk.json) {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            ensure!(folder.is_none_or(Path::is_dir), "{}: its folder does not exist", path.display());
            if path != Path::new("-") && !(Some(path) == kept && path.is_dir()) {
                // This is never committed, so nothing appears.
                OutputFiles::default().add(path, None, &[])?;
            }
        }
        Ok(())
    }
}
