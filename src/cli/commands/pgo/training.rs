//! Finds the files, and gets a profile of each from the user's command, with counters or with samples.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use rbolt::{Instrumentation, Options};

use super::Run;
use super::salvage::KeptTraining;
use super::subject::{Subject, installed};
use super::target::Target;
use crate::cli::messages;
use crate::cli::trials::{
    Build, Collector, Ending, Failure, HeldSignals, Originals, Outcome, STAND_IN_HINT, Sampling, Trials,
};

const NEVER_RAN: &str = "it never ran";
/// With fewer samples, the shares of the files would be mostly chance.
const LEAST_SAMPLES: u64 = 10;

impl Run {
    /// Lists the targets, and gives each a profile or leaves it. `service` is the process that `-pid` names.
    pub(super) fn train(&mut self, trials: &mut Trials, service: Option<u32>, kept: &mut KeptTraining) -> Result<()> {
        let recording = trials.stage.scratch.path().join("recording");
        let given = self.rewrite.options.profile.clone();
        let is_open = self.open_subject(trials, service)?;
        if let Some(profiles) = given {
            return self.take_profiles(&profiles, trials);
        }
        // A signal that comes between the end of training and the saving must wait.
        let held = if self.flags.perf {
            let held = trials.hold_signals();
            let sampling =
                service.map_or(Sampling::Profile(recording.clone()), |pid| Sampling::Service(recording.clone(), pid));
            self.sample("training", &sampling, &recording, trials)?;
            self.convert(&recording, trials)?;
            held
        } else {
            if !is_open {
                trials.keep_input();
                self.sample("the first run", &Sampling::Survey(recording.clone()), &recording, trials)?;
            }
            self.count(&recording, trials)?
        };
        *kept = KeptTraining::save(self);
        drop(held);
        trials.check_signals()
    }

    /// Says whether the targets are known now. If not, it takes a run of the command to find them.
    fn open_subject(&mut self, trials: &mut Trials, service: Option<u32>) -> Result<bool> {
        if self.flags.serve.is_some() && self.flags.ready.is_none() {
            messages::warning("without -ready, the load starts at once, and must itself wait for the server");
        }
        if service.is_some() && self.flags.times_command() {
            messages::warning("nothing is timed, because -pid restarts nothing; -serve lets rbolt time a server");
            (self.flags.time, self.flags.tune) = (None, None);
        }
        let Some((targets, originals)) = self.subject.open(&trials.stage.scratch, &self.rewrite.options)? else {
            if service.is_none() {
                trials.stage.use_own_paths()?;
            }
            return Ok(false);
        };
        self.targets = targets;
        let is_wheel = matches!(self.subject, Subject::Wheel { .. });
        trials.set_originals(self.flags.in_place_of.clone().map_or(originals, |file| Originals::Named(vec![file])))?;
        ensure!(
            !is_wheel || trials.mentions_handle(),
            "the command would never get the wheel; write {{}} for its unpacked folder, as in `env PYTHONPATH={{}} python3 ...`"
        );
        if service.is_none() && !matches!(self.subject, Subject::Files(_)) && !trials.mentions_handle() {
            trials.stage.use_own_paths()?;
        }
        // With counters, training finds this mistake.
        let is_unchecked = self.flags.perf || self.rewrite.options.profile.is_some();
        if self.flags.times_command() && is_unchecked && !self.active().any(|(index, _)| trials.reaches(index)) {
            messages::warning("the command cannot be timed with the output; write {} for it, or pass -stand-in");
            (self.flags.time, self.flags.tune) = (None, None);
        }
        Ok(true)
    }

    fn set_installed(&mut self, targets: Vec<Target>, trials: &mut Trials) -> Result<()> {
        self.targets = targets;
        trials.set_originals(Originals::Installed(self.targets.iter().map(|it| it.options.input.clone()).collect()))?;
        self.ensure_some_are_active()
    }

    /// Uses the profile of `-data`, or for several files its folder of profiles, in place of training.
    fn take_profiles(&mut self, profiles: &Path, trials: &mut Trials) -> Result<()> {
        if let Subject::Installed { output } = &self.subject {
            self.set_installed(installed::of_profiles(profiles, output, &self.rewrite.options)?, trials)?;
        }
        if self.subject.is_one_file() {
            return Ok(());
        }
        for target in &mut self.targets {
            let paths = ["fdata", "yaml"].map(|extension| target.profile_in(profiles, extension));
            target.options.profile = paths.into_iter().find(|path| path.is_file());
            if target.options.profile.is_none() {
                target.left_because = Some(format!("{} has no profile of it", profiles.display()));
            }
        }
        self.ensure_some_are_active()
    }

    fn run_in_sight(&self, what: &str, builds: &[Build], sampling: &Sampling, trials: &mut Trials) -> Result<Outcome> {
        let stdout = if self.rewrite.talk.owns_stdout() { std::io::stderr().into() } else { Stdio::inherit() };
        trials.run(what, builds, sampling, stdout)
    }

    /// Runs the command with the originals, and learns where its time goes.
    fn sample(&mut self, what: &str, sampling: &Sampling, recording: &Path, trials: &mut Trials) -> Result<()> {
        let start = SystemTime::now();
        if let Err(failure) = self.run_in_sight(what, &[], sampling, trials)? {
            bail!("{what} failed ({failure})");
        }
        let time = rbolt::time_by_file(recording)?;
        let Subject::Installed { output } = &self.subject else {
            self.note_shares(time, trials);
            return Ok(());
        };
        let advice = match sampling {
            Sampling::Service(..) => "sample it for longer, or while it is busier",
            _ if self.flags.serve.is_some() => "give it a larger load, and check that no other server is taking that",
            _ => "give it more work, or if another process does the work, see -serve and -pid",
        };
        let samples = time.samples;
        ensure!(
            samples >= LEAST_SAMPLES,
            "there are only {samples} samples, too few to tell where the time goes; {advice}"
        );
        let targets = installed::choose(&time, start, output, &self.rewrite.options);
        ensure!(!targets.is_empty(), "the command spends its time in code that it generates, which is in no file");
        self.samples = Some(samples);
        self.set_installed(targets, trials)
    }

    fn convert(&mut self, recording: &Path, trials: &Trials) -> Result<()> {
        self.give_profiles(|run, index, target| {
            let mut options = Options::new(&target.options.input, trials.stage.place(index, "profile")?);
            (options.profile, options.recording) = (Some(recording.into()), target.options.recording.clone());
            options.debug_file = target.options.debug_file.clone();
            if run.subject.is_one_file() {
                let report = rbolt::convert(&options).with_context(|| run.never_ran(target))?;
                messages::recording(&report, &options.output);
            } else {
                // Reading the recording for every file of a large tree would take long.
                let is_named = matches!(run.subject, Subject::Files(_));
                ensure!(is_named || target.share.is_some(), NEVER_RAN);
                ensure!(target.share != Some(0.0), "no sample lies in it");
                rbolt::convert(&options)?;
            }
            Ok(options.output)
        })
    }

    fn give_profiles(&mut self, mut make: impl FnMut(&Self, usize, &Target) -> Result<PathBuf>) -> Result<()> {
        for (index, profile) in self.for_each_active(|run, index, target| Ok((index, make(run, index, target)?)))? {
            self.targets[index].options.profile = Some(profile);
        }
        Ok(())
    }

    fn never_ran(&self, target: &Target) -> String {
        let advice = match self.flags.running.stand_in || self.flags.perf {
            true => "check that the command uses that very file",
            false => "write {} for it in the command, or pass -stand-in if it is found by its own path",
        };
        format!("training never ran {}; {advice}", target.name.display())
    }

    /// The counters are a file, so every process adds to them however it ends. Signals are held from the run on.
    fn count(&mut self, recording: &Path, trials: &mut Trials) -> Result<HeldSignals> {
        let collector = Collector::start(&self.flags.counting_users);
        if let (Some(root), Subject::Folder { .. }) = (trials.stage.tree_copy()?, &self.subject) {
            collector.listen_in(&root);
        }
        let mut builds =
            self.for_each_active(|run, index, target| run.instrument(index, target, &collector, trials))?;
        if !matches!(self.subject, Subject::Files(_)) {
            let functions: usize = builds.iter().map(Build::moved).sum();
            messages::info(format_args!("instrumented {functions} functions in {} of the files", builds.len()));
        }
        let sampling = if self.samples.is_some() { Sampling::Off } else { Sampling::Incidental(recording.into()) };
        let held = trials.hold_signals();
        let outcome = self.run_in_sight("training", &builds, &sampling, trials)?;
        let complaints = collector.take_complaints();
        complaints.iter().for_each(messages::warning);
        match outcome {
            Ok(()) if self.samples.is_some() => {}
            Ok(()) => rbolt::time_by_file(recording).into_iter().for_each(|time| self.note_shares(time, trials)),
            Err(failure) => self.mend_and_train_again(trials, &mut builds, &failure)?,
        }
        self.give_profiles(|run, index, target| {
            let counter_file = collector.counter_file(&trials.stage, index)?;
            let sum = rbolt::merge(&[counter_file.parent().unwrap_or(&counter_file).into()])?;
            if sum.files == 0 {
                let was_opened = counter_file.metadata()?.len() > 0;
                bail!(run.why_no_counts(target, trials.reaches(index), was_opened, complaints.first()));
            }
            let profile = trials.stage.place(index, "profile")?;
            sum.save(&profile)?;
            Ok(profile)
        })?;
        Ok(held)
    }

    fn instrument(&self, index: usize, target: &Target, collector: &Collector, trials: &Trials) -> Result<Build> {
        let wanted = &target.options;
        let mut options = Options::new(&wanted.input, &wanted.output);
        // The instrumented copy is thrown away, even where the real output replaces the input.
        (options.debug_info, options.debug_file) = (None, wanted.debug_file.clone());
        let mut how = Instrumentation::default();
        (how.file, how.continuous, how.has_collector) = (collector.counter_file(&trials.stage, index)?, true, true);
        (options.instrument, options.relocs, options.threads) = (Some(how), wanted.relocs, wanted.threads);
        (options.skip_functions, options.only_functions) =
            (wanted.skip_functions.clone(), wanted.only_functions.clone());
        let build =
            Build::new(index, &options, trials.stage.place(index, "counting")?, self.culprits.addresses(index))?;
        let (name, moved) = (wanted.input.display(), build.moved());
        if let Some(why) = build.why_go_stays.as_ref().filter(|_| moved == 0) {
            bail!("{name}: its Go code must stay where it is, because {why}");
        }
        ensure!(moved > 0, "{name}: none of its functions can move; `rbolt inspect` says why");
        if matches!(self.subject, Subject::Files(_)) {
            messages::info(format_args!("instrumented {moved} functions of {name}"));
        }
        Ok(build)
    }

    /// `was_opened` says whether any process has had the target's counter file.
    fn why_no_counts(&self, target: &Target, is_reached: bool, was_opened: bool, complaint: Option<&String>) -> String {
        let (is_one, name) = (self.subject.is_one_file(), target.name.display());
        let was_loaded = target.share.is_some() && is_reached && !was_opened;
        let cause = match complaint.filter(|_| !was_opened && (is_one || was_loaded)) {
            Some(complaint) => complaint,
            None if was_loaded => {
                "the command ran the original by its own path, for which there is -stand-in, or ran it with a root \
                 folder and a network namespace of its own, from where rbolt cannot be reached"
            }
            None if is_one => return self.never_ran(target),
            None if target.share.is_some() && !is_reached => "the command ran the original; pass -stand-in",
            None => return NEVER_RAN.into(),
        };
        if is_one {
            format!("no counts came back from {name}: {cause}")
        } else {
            format!("no counts came back: {cause}")
        }
    }

    /// Every run starts with no counts, so the profile comes from the last one alone, which passed.
    fn mend_and_train_again(&mut self, trials: &mut Trials, builds: &mut Vec<Build>, failure: &Failure) -> Result<()> {
        if self.flags.no_rerun {
            let hint = if self.flags.running.stand_in { String::new() } else { format!("; {STAND_IN_HINT}") };
            bail!("training failed ({failure}){hint}");
        }
        let lost_input = "a pipe cannot be read twice; redirect standard input from a file, or pipe inside the command";
        if trials.try_originals()?.is_err() {
            let caveat = if trials.loses_input() { ", when its standard input is empty" } else { "" };
            bail!("training failed ({failure}), and the command fails with the original too{caveat}");
        }
        match trials.search(builds, failure, &mut self.culprits)? {
            Ending::Passes => {}
            // The failure may have come from the very input that later runs did not get.
            Ending::Flaky if trials.loses_input() => {
                bail!("training failed ({failure}), and cannot be repeated: {lost_input}")
            }
            Ending::Flaky => {}
            Ending::Unrepeatable => bail!("training failed ({failure}), and the command fails with the original too"),
        }
        self.leave_culprits();
        if trials.loses_input() {
            messages::warning(format_args!("training again with empty standard input, because {lost_input}"));
        }
        if let Err(failure) = trials.try_builds(builds)? {
            bail!("training failed again ({failure})");
        }
        messages::info("trained again, and discarded the counts of all earlier runs");
        Ok(())
    }
}
