//! The flags of `pgo` alone.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rbolt::TimingMethod;

use crate::cli::flags::definition::{Flag, bytes, path, switch, value};
use crate::cli::trials::{self, Commands};
use crate::cli::values::integer;

/// With fewer rounds, the confidence interval would be too wide to say anything.
const LEAST_ROUNDS: u32 = 3;
pub const DEFAULT_ROUNDS: u32 = 10;

/// How many rounds `-time` takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounds {
    /// The default number, and for a server as many more as a narrow interval needs.
    Auto,
    Exactly(u32),
}

#[derive(Debug, Default)]
pub struct Flags {
    pub running: trials::Flags,
    pub no_rerun: bool,
    pub perf: bool,
    pub keep_profile: Option<PathBuf>,
    pub time: Option<Rounds>,
    /// The number of rounds in which `-tune` compares all its candidates.
    pub tune: Option<u32>,
    pub time_together: bool,
    pub serve: Option<OsString>,
    pub ready: Option<OsString>,
    /// The users whose processes may count, though the command did not start them.
    pub counting_users: Vec<u32>,
    pub combines_json: bool,
    /// The file that is stood in for, if that is not the input.
    pub in_place_of: Option<PathBuf>,
}

impl Flags {
    /// `service` is the value of `-pid`.
    pub fn check(&self, service: Option<u32>) -> Result<()> {
        let time = self.time.and_then(|rounds| if let Rounds::Exactly(count) = rounds { Some(count) } else { None });
        for (flag, rounds) in [("-time", time), ("-tune", self.tune)] {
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
        ensure!(self.serve.is_some() || self.ready.is_none(), "-ready waits for a server; start one with -serve");
        ensure!(
            self.serve.is_none() || !self.time_together,
            "a server cannot run beside itself, so leave out -time-together; -time adds rounds until it is precise"
        );
        ensure!(service.is_none() || self.perf, "a running process cannot be instrumented; add -perf to sample it");
        ensure!(service.is_none() || self.serve.is_none(), "-pid is for a server that runs already; leave out -serve");
        Ok(())
    }

    pub fn times_command(&self) -> bool {
        self.time.is_some() || self.tune.is_some()
    }

    pub fn method(&self) -> TimingMethod {
        if self.time_together { TimingMethod::Together } else { TimingMethod::Alternating }
    }

    pub fn commands(&self, main: Vec<OsString>) -> Commands {
        let in_shell = |text: &OsString| vec!["sh".into(), "-c".into(), text.clone()];
        Commands { main, server: self.serve.as_ref().map(in_shell), ready: self.ready.as_ref().map(in_shell) }
    }
}

pub static FLAGS: &[Flag<Flags>] = &[
    switch(
        "no-rerun",
        "Run the command only to train: do not try it on the output, and do not search if it fails",
        |flags: &mut Flags, on| flags.no_rerun = on,
    )
    .unrecorded(),
    switch("perf", "Sample the originals with perf events, and instrument nothing; with -pid, sample that running process and its children", |flags: &mut Flags, on| flags.perf = on)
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
        "After optimizing, compare the command's CPU time with the originals and with the outputs, over this many rounds; auto is 10, or up to 100 for a server",
        |flags: &mut Flags, text| {
            flags.time = Some(if text == "auto" { Rounds::Auto } else { Rounds::Exactly(integer(text)?) });
            Ok(())
        },
    )
    .or_alone("auto")
    .unrecorded(),
    value(
        "tune",
        "ROUNDS",
        "Time the command with a few other settings over this many rounds, and keep the fastest if it beats the default beyond the noise",
        |flags: &mut Flags, text| integer(text).map(|rounds| flags.tune = Some(rounds)),
    )
    .or_alone("10")
    .unrecorded(),
    switch(
        "time-together",
        "Make -time and -tune precise to about 1%, by running the builds at once in turns on one core; the command must be able to run beside itself",
        |flags: &mut Flags, on| flags.time_together = on,
    )
    .unrecorded(),
    bytes(
        "serve",
        "COMMAND",
        "Start a server with this shell command before each run, and stop it afterwards; the command after -- is its load",
        |flags: &mut Flags, command| flags.serve = Some(command.into()),
    )
    .unrecorded(),
    bytes(
        "ready",
        "COMMAND",
        "With -serve, try this shell command until it passes, and only then start the load",
        |flags: &mut Flags, command| flags.ready = Some(command.into()),
    )
    .unrecorded(),
    value(
        "counts-from",
        "UID",
        "Accept counts from this user's processes even if the command did not start them, as when systemd does",
        |flags: &mut Flags, text| integer(text).map(|user| flags.counting_users.push(user)),
    )
    .unrecorded(),
    path(
        "in-place-of",
        "FILE",
        "Like -stand-in, but put the rewritten file in the place of this one, such as an earlier output",
        |flags, file| flags.in_place_of = file,
    ),
    switch(
        "json-combined",
        "With several named files, make -json one document, as it is for a folder, and not an object for each",
        |flags: &mut Flags, on| flags.combines_json = on,
    )
    .unrecorded(),
];
