//! Gets a profile of each file from the user's command, with counters or with perf.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use rbolt::{Instrumentation, Options};

use super::Pgo;
use crate::cli::trials::{Build, Culprits, Ending, Failure, Outcome, STAND_IN_HINT, Trials};
use crate::cli::{Invocation, messages};

impl Pgo {
    fn train(&self, trials: &mut Trials, builds: &[Build], prefix: &[OsString]) -> Result<Outcome> {
        let stdout = if self.targets[0].talk.owns_stdout() { std::io::stderr().into() } else { Stdio::inherit() };
        trials.train(builds, prefix, stdout)
    }

    fn never_ran(&self, input: &Path) -> String {
        let advice = match self.flags.running.stand_in || self.flags.perf {
            true => "check that the command uses that very file",
            false => "write {} for it in the command, or pass -stand-in if it is found by its own path",
        };
        format!("training never ran {}; {advice}", input.display())
    }

    /// The counters are a file, so every process adds to them however it ends.
    pub(super) fn count(&self, trials: &mut Trials, culprits: &mut Culprits) -> Result<Vec<PathBuf>> {
        let (mut builds, mut profiles) = (Vec::new(), Vec::new());
        for (index, Invocation { options: wanted, .. }) in self.targets.iter().enumerate() {
            let mut options = Options::new(&wanted.input, &wanted.output);
            // The instrumented copy is thrown away, even where the real output replaces the input.
            options.debug_info = None;
            let mut how = Instrumentation::default();
            (how.file, how.continuous) = (trials.stage.place(index, "counts")?, true);
            let profile = how.file.clone();
            (options.instrument, options.relocs, options.threads) = (Some(how), wanted.relocs, wanted.threads);
            (options.skip_functions, options.only_functions) =
                (wanted.skip_functions.clone(), wanted.only_functions.clone());
            let mut build = Build::new(&options, trials.stage.place(index, "counting")?, culprits.addresses(index))?;
            build.counts_folder = profile.parent().map(Path::to_owned);
            let (name, moved) = (wanted.input.display(), build.moved());
            ensure!(moved > 0, "{name}: none of its functions can move; `rbolt inspect` says why");
            messages::info(format_args!("instrumented {moved} functions of {name}"));
            builds.push(build);
            profiles.push(profile);
        }
        if let Err(failure) = self.train(trials, &builds, &[])? {
            self.mend_and_train_again(trials, &mut builds, &failure, culprits)?;
        }
        for (target, profile) in self.targets.iter().zip(&profiles) {
            // A process that could not map the counter file has left a profile beside it.
            let folder = profile.parent().unwrap_or(profile);
            let sum = folder.read_dir()?.next().map(|_| rbolt::merge(&[folder.into()])).transpose()?;
            sum.filter(|sum| sum.files > 0).with_context(|| self.never_ran(&target.options.input))?.save(profile)?;
        }
        Ok(profiles)
    }

    /// Every run starts with no counts, so the profile comes from the last one alone, which passed.
    fn mend_and_train_again(
        &self,
        trials: &mut Trials,
        builds: &mut [Build],
        failure: &Failure,
        culprits: &mut Culprits,
    ) -> Result<()> {
        if self.flags.no_rerun {
            let hint = if self.flags.running.stand_in { String::new() } else { format!("; {STAND_IN_HINT}") };
            bail!("training failed ({failure}){hint}");
        }
        let lost_input = "a pipe cannot be read twice; redirect standard input from a file, or pipe inside the command";
        if trials.try_originals()?.is_err() {
            let caveat = if trials.loses_input() { ", when its standard input is empty" } else { "" };
            bail!("training failed ({failure}), and the command fails with the original too{caveat}");
        }
        match trials.search(builds, failure, culprits)? {
            Ending::Passes => {}
            // The failure may have come from the very input that later runs did not get.
            Ending::Flaky if trials.loses_input() => {
                bail!("training failed ({failure}), and cannot be repeated: {lost_input}")
            }
            Ending::Flaky => {}
            Ending::Unrepeatable => bail!("training failed ({failure}), and the command fails with the original too"),
        }
        if trials.loses_input() {
            messages::warning(format_args!("training again with empty standard input, because {lost_input}"));
        }
        if let Err(failure) = trials.try_builds(builds)? {
            bail!("training failed again ({failure})");
        }
        messages::info("trained again, and discarded the counts of all earlier runs");
        Ok(())
    }

    pub(super) fn sample(&self, trials: &mut Trials) -> Result<Vec<PathBuf>> {
        let recording = trials.stage.place(0, "recording")?;
        let record = |events: &str| {
            let words = "perf record -q --no-buildid-cache".split(' ').chain(events.split(' ')).chain(["-o"]);
            words.map(OsString::from).chain([recording.clone().into(), "--".into()]).collect::<Vec<_>>()
        };
        let works = |words: &Vec<OsString>| {
            let probe = std::process::Command::new(&words[0]).args(&words[1..]).arg("true").output();
            probe.is_ok_and(|probe| probe.status.success())
        };
        let prefix = ["-e cycles:u -j any,u", "-e cpu-clock:u -F 20000"].map(record).into_iter().find(works);
        let prefix = prefix
            .context("perf cannot record here; install it and see kernel.perf_event_paranoid, or leave out -perf")?;
        if let Err(failure) = self.train(trials, &[], &prefix)? {
            bail!("training failed ({failure})");
        }
        let convert = |(index, Invocation { options: wanted, .. }): (usize, &Invocation)| {
            let mut options = Options::new(&wanted.input, trials.stage.place(index, "counts")?);
            (options.profile, options.recording) = (Some(recording.clone()), wanted.recording.clone());
            let report = rbolt::convert(&options).with_context(|| self.never_ran(&wanted.input))?;
            messages::recording(&report, &options.output);
            Ok(options.output)
        };
        self.targets.iter().enumerate().map(convert).collect()
    }
}
