//! Tunes, makes the outputs, times them and commits them.

use std::path::Path;

use anyhow::{Context, Error, Result, bail, ensure};
use rbolt::{OutputFiles, Report};

use super::salvage::KeptTraining;
use super::subject::Subject;
use super::target::Target;
use super::{Run, make_folder_for, shares, timing, tuning};
use crate::cli::commands::finish::{commit_with_reports, commit_with_texts};
use crate::cli::trials::{Trials, file_name};
use crate::cli::{messages, overlay};

impl Run {
    /// `has_passed` says whether the command has passed with the outputs.
    pub(super) fn finish(&mut self, has_passed: bool, trials: &mut Trials, kept: &mut KeptTraining) -> Result<()> {
        // From here on a signal ends only the timing, so that the outputs are still written.
        let _held = self.flags.times_command().then(|| trials.hold_signals());
        let mut stop = None;
        let tuning = self.flags.tune.and_then(|rounds| {
            self.tune(rounds, trials).map_err(|error| stop = Some(error.context("tuning stopped"))).ok()
        });
        let mut package = self.subject.make_room(&mut self.targets)?;
        let (mut reports, mut files) = self.make_outputs()?;
        package.add_rest(&self.targets, &mut files)?;
        // The reports hold the times and an output may replace its input, so this comes before any file appears.
        let timing = self.flags.time.filter(|_| stop.is_none()).and_then(|rounds| {
            self.time(rounds, trials).map_err(|error| stop = Some(error.context("timing stopped"))).ok()
        });
        let is_in_doubt = stop.is_some() && !trials.was_interrupted();
        if let Some(error) = stop.as_ref().filter(|_| is_in_doubt) {
            self.clear_outputs_of_blame(error, trials)?;
        }

        for ((index, _), report) in self.active().zip(&mut reports) {
            report.is_tested = has_passed && !is_in_doubt && trials.reaches(index);
            (report.timing, report.tuning) = (timing.clone(), tuning.clone());
            report.is_server_timed = self.flags.serve.is_some();
            report.timing_error = stop.as_ref().map(|error| format!("{error:#}"));
        }
        self.commit(files, &reports)?;
        package.seal(&self.targets)?;
        kept.discard();
        self.summarize(&reports);
        tuning.iter().for_each(tuning::announce);
        timing.iter().for_each(|timing| timing::announce(timing, self.flags.serve.is_some()));
        match stop {
            Some(error) => bail!("{error:#}; the output is written all the same"),
            None => Ok(()),
        }
    }

    /// Makes the real outputs and the profiles to keep, which do not appear until they are committed. There is a report
    /// for each target that is still active afterwards.
    fn make_outputs(&mut self) -> Result<(Vec<Report>, OutputFiles)> {
        let made = self.for_each_active(Self::make_output)?;
        let (mut reports, mut files) = (Vec::new(), OutputFiles::default());
        for ((_, target), (report, written)) in self.active().zip(made) {
            // A file that misses a limit fails the run, and is not just left out of it.
            let limits = &self.rewrite.options.fitting;
            report
                .profile
                .iter()
                .try_for_each(|it| it.check(limits))
                .with_context(|| target.name.display().to_string())?;
            reports.push(report);
            files.append(written);
        }
        Ok((reports, files))
    }

    fn make_output(&self, index: usize, target: &Target) -> Result<(Report, OutputFiles)> {
        let (mut options, mut files) = (target.options.clone(), OutputFiles::default());
        match self.kept_profile(target) {
            Some(path) if path.extension().is_some_and(|it| it == "fdata") => {
                let profiles: Vec<_> = options.profile.iter().chain(&options.more_profiles).cloned().collect();
                files.add(&path, Some(&options.input), &rbolt::merge(&profiles)?.profile)?;
            }
            Some(path) => {
                make_folder_for(&path)?;
                options.fitting.write_yaml = Some(path);
            }
            None => {}
        }
        // The same input and options give the same code, so this is what the command has passed with.
        options.skip_addresses = self.culprits.addresses(index);
        let is_one_of_many = !self.subject.is_one_file();
        if is_one_of_many {
            // `make_outputs` applies the limits, because an error here would only leave the file out.
            options.fitting.clear_limits();
        }
        let (mut report, written) = messages::with_progress(&options.input, || rbolt::rewrite_uncommitted(&options))?;
        if let Some(profile) = report.profile.as_ref().filter(|_| is_one_of_many) {
            ensure!(profile.counts() > 0, "it was loaded, but did no work");
            // A limit that the user has set gives this case its own error.
            let limits = &self.rewrite.options.fitting;
            if profile.check(limits).is_ok() {
                ensure!(
                    profile.lost() <= profile.counts() / 2,
                    "its profile is of another program or build; train again"
                );
                ensure!(
                    report.moved > 0,
                    "no function can move: {}",
                    messages::warnings::why_nothing_moved(&report, &options)
                );
            }
        }
        files.append(written);
        report.culprits = self.culprits.of(index).to_vec();
        Ok((report, files))
    }

    /// Fails if the outputs are to blame for `error`, which stopped the timing. They must not be written then. If that
    /// cannot be found out, they stand as they would have without any timing.
    fn clear_outputs_of_blame(&self, error: &Error, trials: &mut Trials) -> Result<()> {
        let mut only_outputs_fail = || -> Result<bool> {
            let [original, output] = self.original_and_output(trials)?;
            Ok(!trials.passes_alone(&output)? && trials.passes_alone(&original)?)
        };
        if only_outputs_fail().unwrap_or(false) {
            bail!("{error:#}; the output fails again and the original passes, so no output is written");
        }
        Ok(())
    }

    fn commit(&self, files: OutputFiles, reports: &[Report]) -> Result<()> {
        let (talk, is_named) = (&self.rewrite.talk, matches!(self.subject, Subject::Files(_)));
        let describe = || {
            for ((_, target), report) in self.active().zip(reports) {
                if is_named || talk.verbosity > 0 {
                    messages::report(report, &target.options, talk);
                } else {
                    messages::warnings::losses(report, &target.options, talk, Some(&target.name));
                }
            }
        };
        let first = self.active().next().map_or(Path::new(""), |(_, target)| &target.options.input);
        if self.subject.is_one_file() {
            return commit_with_reports(files, &reports[0], talk, first, describe);
        }
        let overview = self.overview(reports.to_vec());
        let html = || overview.to_html(&file_name(self.subject.output()).to_string_lossy());
        let json = || match is_named && !self.flags.combines_json {
            true => reports.iter().map(Report::to_json).collect(),
            false => overview.to_json(),
        };
        commit_with_texts(files, html, json, talk, first, || {
            describe();
            shares::print_table(&overview, talk);
        })
    }

    fn summarize(&self, reports: &[Report]) {
        let (output, count) = (self.subject.output(), reports.len());
        let files = format!("{count} {} optimized and verified", if count == 1 { "file" } else { "files" });
        match self.subject {
            Subject::Files(_) => {
                self.active().zip(reports).for_each(|((_, target), report)| messages::summary(report, &target.options));
            }
            Subject::Installed { .. } => messages::info(format_args!(
                "wrote {} ({files}); `{} COMMAND...` runs any command with what is in it",
                output.display(),
                output.join(overlay::LAUNCHER).display()
            )),
            _ => messages::info(format_args!("wrote {} ({files})", output.display())),
        }
    }
}
