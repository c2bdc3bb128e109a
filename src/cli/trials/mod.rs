//! Runs the user's command on rewritten files, and finds the functions that break it. `pgo` and `bisect` share this.
//!
//! A *trial* is a run that only has to say whether the command passes: it prints nothing and has a time limit.
//! [`build`] makes the files, [`stage`] puts them where the command finds them, [`runner`] runs it, and [`blame`] has
//! [`search`] choose what to try next. [`rounds`] times the command. Timed runs and servers each have a [`supervisor`].
//! The [`collector`] brings a training run's counts back, and [`sampling`] records where its time goes.

mod blame;
mod build;
mod collector;
mod commands;
mod culprits;
mod descendants;
mod group;
mod rounds;
mod runner;
mod sampling;
mod search;
mod stage;
mod supervisor;

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};

pub use self::blame::Ending;
pub use self::build::Build;
pub use self::collector::Collector;
pub use self::commands::Commands;
pub use self::culprits::Culprits;
pub use self::rounds::Side;
pub use self::runner::{Failure, HeldSignals};
use self::runner::{Runner, Server};
pub use self::sampling::Sampling;
use self::stage::{Cast, Stage};
pub use self::stage::{Originals, Scratch, Tree, Unlocked, copy_access, file_name};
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

pub struct Trials {
    pub stage: Stage,
    /// As the user wrote them, with `{}`.
    commands: Commands,
    runner: Runner,
    stands_in: bool,
    chosen_limit: Option<Duration>,
    /// How long the first run that passed took.
    passing_time: Option<Duration>,
    /// The core on which runs that are timed together take their turns, once it has been chosen.
    shared_core: Option<usize>,
}

impl Trials {
    pub fn new(flags: &Flags, commands: Commands) -> Result<Self> {
        ensure!(flags.time_limit != Some(0), "-time-limit must be at least 1 second");
        let (stage, runner) = (Stage::new(flags.stand_in, flags.runner.clone())?, Runner::new()?);
        let chosen_limit = flags.time_limit.map(|seconds| Duration::from_secs(seconds.into()));
        let stands_in = flags.stand_in;
        Ok(Self { stage, commands, runner, stands_in, chosen_limit, passing_time: None, shared_core: None })
    }

    pub fn set_originals(&mut self, originals: Originals) -> Result<()> {
        self.stage.set_originals(originals)
    }

    /// Whether `{}` is in any of the commands.
    pub fn mentions_handle(&self) -> bool {
        self.stage.has_handle(&self.commands, 0)
    }

    /// Whether the command gets the rewritten copy of this input, and not the original.
    pub fn reaches(&self, file: usize) -> bool {
        self.stage.reaches(&self.commands, file)
    }

    /// Whether trials miss something that may have been waiting on standard input.
    pub fn loses_input(&self) -> bool {
        self.runner.loses_input()
    }

    /// Makes the later runs get what the next one reads from a pipe.
    pub fn keep_input(&mut self) {
        self.runner.keep_input();
    }

    /// Fails if a signal has arrived while signals were held.
    pub fn check_signals(&mut self) -> Result<()> {
        self.runner.check_signals("rbolt")
    }

    /// Until the result is dropped, a signal fails the current or the next run, and does not end rbolt.
    pub fn hold_signals(&self) -> HeldSignals {
        self.runner.hold_signals()
    }

    /// Whether a signal has ended a run.
    pub fn was_interrupted(&self) -> bool {
        self.runner.was_interrupted()
    }

    /// Runs the command in the user's sight, where `what` names the run. With no builds, it gets the originals.
    pub fn run(&mut self, what: &str, builds: &[Build], sampling: &Sampling, stdout: Stdio) -> Result<Outcome> {
        let limit = self.chosen_limit;
        let run = self.stage.with(&Build::prepare(builds)?, &self.commands, |commands| {
            let server = Server::of(commands)?;
            sampling.during(server.as_ref().map(Server::ancestor), || {
                self.runner.serve(server, limit, |runner| runner.run(&commands.main, stdout, limit, what))
            })
        })?;
        let run = run.inspect_err(Failure::show_stderr);
        Ok(run.map(|(time, _)| {
            self.passing_time = Some(time);
            messages::info(format_args!("{what} took {:.1} s", time.as_secs_f64()));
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
        let slowdown = if builds.iter().any(Build::is_instrumented) { MOST_COUNTING_SLOWDOWN } else { MOST_SLOWDOWN };
        self.try_cast(&Build::prepare(builds)?, slowdown)
    }

    fn try_cast(&mut self, cast: &Cast, slowdown: u32) -> Result<Outcome> {
        let limit = self.limit(slowdown);
        let run = self.stage.with(cast, &self.commands, |commands| {
            self.runner
                .serve(Server::of(commands)?, self.chosen_limit, |runner| runner.run_quietly(&commands.main, limit))
        })?;
        Ok(run.map(|(time, _)| {
            self.passing_time.get_or_insert(time);
        }))
    }
}
