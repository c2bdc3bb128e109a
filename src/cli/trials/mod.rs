//! Runs the user's command on rewritten files, and finds the functions that break it. `pgo` and `bisect` share this.
//!
//! A *trial* is a run that only has to say whether the command passes: it prints nothing and has a time limit.
//! [`build`] makes the files, [`stage`] puts them where the command finds them, [`runner`] runs it, and [`search`]
//! chooses what to try next. [`rounds`] times the command, with a [`supervisor`] for each run.

mod build;
mod culprits;
mod group;
mod rounds;
mod runner;
mod search;
mod stage;
mod supervisor;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

pub use self::build::Build;
pub use self::culprits::Culprits;
pub use self::rounds::Side;
pub use self::runner::Failure;
use self::runner::{HeldSignals, Runner};
use self::search::{MOST_CULPRITS, Subject, Verdict};
use self::stage::Stage;
pub use self::stage::file_name;
pub use self::supervisor::{SUPERVISOR_NAME, Supervisor, Times};
use super::flags::definition::{Flag, switch, value};
use super::messages;
use super::values::integer;

/// A trial counts as hung once it has taken this many times as long as the run that first passed.
const MOST_SLOWDOWN: u32 = 5;
/// The same for an instrumented file, which is much slower when its threads contend for counters.
const MOST_COUNTING_SLOWDOWN: u32 = 30;
/// Added to each such limit, because a short command's time is mostly the noise of a busy machine.
const TIME_MARGIN: Duration = Duration::from_secs(3);

pub const STAND_IN_HINT: &str = "the program may look for files beside itself, so try -stand-in";

#[derive(Debug, Default)]
pub struct Flags {
    pub stand_in: bool,
    pub runner: Option<String>,
    time_limit: Option<u32>,
}

pub static FLAGS: &[Flag<Flags>] = &[
    switch(
        "stand-in",
        "Put each rewritten file in its original's place while the command runs",
        |flags: &mut Flags, on| flags.stand_in = on,
    )
    .unrecorded(),
    value(
        "runner",
        "COMMAND",
        "Start the program through this shell command, such as qemu",
        |flags: &mut Flags, command| {
            flags.runner = Some(command.into());
            Ok(())
        },
    )
    .unrecorded(),
    value(
        "time-limit",
        "SECONDS",
        "End a run of the command after this long, and count it as failed [default: from the first run that passes]",
        |flags: &mut Flags, text| integer(text).map(|seconds| flags.time_limit = Some(seconds)),
    )
    .unrecorded(),
];

/// How a run went. What keeps the command from running at all, or interrupts it, is an error and not an outcome.
pub type Outcome = std::result::Result<(), Failure>;

/// The ways in which a search can end that let its caller go on.
pub enum Ending {
    /// The command passes now that the culprits are skipped.
    Passes,
    /// The command passes with the rewritten files on some runs, and nothing shows that they cause its failures.
    Flaky,
    /// The command has stopped passing with the originals.
    Unrepeatable,
}

pub struct Trials {
    pub stage: Stage,
    /// As the user wrote it, with `{}`.
    command: Vec<OsString>,
    runner: Runner,
    stands_in: bool,
    chosen_limit: Option<Duration>,
    /// How long the first run that passed took.
    passing_time: Option<Duration>,
    /// The core on which runs that are timed together take their turns, once it has been chosen.
    shared_core: Option<usize>,
}

impl Trials {
    pub fn new(inputs: &[PathBuf], flags: &Flags, command: &[OsString]) -> Result<Self> {
        ensure!(flags.time_limit != Some(0), "-time-limit must be at least 1 second");
        let stage = Stage::new(inputs, flags.stand_in, flags.runner.clone())?;
        let runner = Runner::new(stage.substitute(command))?;
        let chosen_limit = flags.time_limit.map(|seconds| Duration::from_secs(seconds.into()));
        let (command, stands_in) = (command.into(), flags.stand_in);
        Ok(Self { stage, command, runner, stands_in, chosen_limit, passing_time: None, shared_core: None })
    }

    /// Whether the command gets the rewritten copy of this input, and not the original.
    pub fn reaches(&self, file: usize) -> bool {
        self.stage.reaches(self.runner.command(), file)
    }

    /// Whether trials miss something that may have been waiting on standard input.
    pub fn loses_input(&self) -> bool {
        self.runner.loses_input()
    }

    /// Until the result is dropped, a signal fails the current or the next run, and does not end rbolt.
    pub fn hold_signals(&self) -> HeldSignals {
        self.runner.hold_signals()
    }

    /// Whether a signal has ended a run.
    pub fn was_interrupted(&self) -> bool {
        self.runner.was_interrupted()
    }

    /// Runs the command in the user's sight, after the words of `prefix`. With no builds, it gets the originals.
    pub fn train(&mut self, builds: &[Build], prefix: &[OsString], stdout: Stdio) -> Result<Outcome> {
        let files = builds.iter().map(Build::prepare).collect::<Result<Vec<_>>>()?;
        let run = self.stage.with(&files, || self.runner.run(prefix, stdout, self.chosen_limit, "training"))?;
        Ok(run.map(|time| {
            self.passing_time = Some(time);
            messages::info(format_args!("training took {:.1} s", time.as_secs_f64()));
        }))
    }

    /// The time limit of a run that may be `slowdown` times as slow as the first that passed.
    fn limit(&self, slowdown: u32) -> Option<Duration> {
        self.chosen_limit.or(self.passing_time.map(|time| time * slowdown + TIME_MARGIN))
    }

    pub fn try_originals(&mut self) -> Result<Outcome> {
        self.try_builds(&[])
    }

    pub fn try_builds(&mut self, builds: &[Build]) -> Result<Outcome> {
        let files = builds.iter().map(Build::prepare).collect::<Result<Vec<_>>>()?;
        let slowdown = if builds.iter().any(Build::is_instrumented) { MOST_COUNTING_SLOWDOWN } else { MOST_SLOWDOWN };
        let limit = self.limit(slowdown);
        let run = self.stage.with(&files, || self.runner.run_quietly(limit))?;
        Ok(run.map(|time| {
            self.passing_time.get_or_insert(time);
        }))
    }

    /// For a command that has failed with `builds` and passed with the originals. Adds the functions that break it to
    /// `culprits`, and leaves the builds with those skipped.
    pub fn search(&mut self, builds: &mut [Build], failure: &Failure, culprits: &mut Culprits) -> Result<Ending> {
        let mut suspects = Vec::new();
        for (file, build) in builds.iter().enumerate() {
            suspects.extend(build.changed.iter().map(|function| (file, function.clone())));
        }
        // Of functions that fail only together, the search blames the last. If one of them is only patched, it is the
        // one to skip: that costs little, and mends the failure however many of its callees move.
        suspects.sort_by_key(|(_, function)| !function.moves);

        let kind = if builds.iter().any(Build::is_instrumented) { "instrumented" } else { "rewritten" };
        messages::warning(format_args!(
            "the command fails with the {kind} file ({failure}) and passes with the original; searching the {} \
             functions that were changed",
            suspects.len()
        ));
        failure.show_stderr();

        let skip = |builds: &mut [Build], skipped: &[usize]| {
            builds.iter_mut().enumerate().try_for_each(|(file, build)| {
                let own = skipped.iter().map(|&index| &suspects[index]).filter(|(owner, _)| *owner == file);
                build.skip(own.map(|(_, function)| function.address))
            })
        };
        let mut runs = 0;
        let (found, verdict) = search::search(suspects.len(), |subject| {
            runs += 1;
            let (outcome, tried) = match subject {
                Subject::Original => (self.try_originals()?, "the original".to_owned()),
                Subject::Skipping(skipped) => {
                    skip(builds, skipped)?;
                    (self.try_builds(builds)?, format!("{} functions changed", suspects.len() - skipped.len()))
                }
            };
            match &outcome {
                Ok(()) => messages::info(format_args!("trial {runs} passes with {tried}")),
                Err(failure) => messages::info(format_args!("trial {runs} fails with {tried} ({failure})")),
            }
            Ok(outcome.is_ok())
        })?;

        for (file, function) in found.iter().map(|&index| &suspects[index]) {
            messages::warning(format_args!(
                "{} at {:#x} in {} is left as it is, because the command fails when it {}",
                function.name,
                function.address,
                builds[*file].input().display(),
                if function.moves { "moves" } else { "is patched" }
            ));
            culprits.add(*file, function.clone());
        }
        let ending = self.ending(verdict, kind, failure)?;
        skip(builds, &found)?;
        Ok(ending)
    }

    fn ending(&self, verdict: Verdict, kind: &str, failure: &Failure) -> Result<Ending> {
        let fails = format!("the command fails with the {kind} file ({failure})");
        match verdict {
            Verdict::Passes => Ok(Ending::Passes),
            Verdict::Unrepeatable => Ok(Ending::Unrepeatable),
            Verdict::Flaky => {
                messages::warning(format_args!(
                    "the command is flaky: it has both failed and passed with the same {kind} file"
                ));
                Ok(Ending::Flaky)
            }
            Verdict::FailsUnchanged => {
                let hint = if self.stands_in { "the program may check its own file" } else { STAND_IN_HINT };
                bail!("{fails} even when no function moves, so no function is at fault; {hint}")
            }
            Verdict::Inconclusive => bail!("{fails}, but not steadily enough to blame a function"),
            Verdict::TooManyCulprits => {
                bail!(
                    "{fails} even with {MOST_CULPRITS} functions left as they are; the program may check all its code"
                )
            }
        }
    }
}
