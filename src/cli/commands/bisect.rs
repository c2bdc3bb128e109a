//! `rbolt bisect`, which finds the functions that a rewrite must skip for a command to pass.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use rbolt::Instrumentation;

use super::finish::commit_with_reports;
use crate::cli::overwrites::FileUses;
use crate::cli::syntax::Given;
use crate::cli::tools::Tool;
use crate::cli::trials::{self, Build, Commands, Culprits, Ending, Originals, Trials};
use crate::cli::{Invocation, flags, invocation, messages};

#[derive(Debug)]
pub struct Bisect {
    flags: trials::Flags,
    rewrite: Invocation,
    /// Whether `-o` asks for the mended file.
    writes_output: bool,
    command: Vec<OsString>,
}

/// `command` starts with `--`, if it is there.
pub fn parse(given: &[Given], input: &OsStr, command: Vec<OsString>) -> Result<Box<Bisect>> {
    let mut flags = trials::Flags::default();
    flags::apply(trials::FLAGS, given, &mut flags)?;
    ensure!(command.len() > 1, "no command to test with; put one after `--`, with {{}} for the program");
    let rewrite = *invocation(given, input, Tool::Bisect)?;
    ensure!(!rewrite.converts, "-aggregate-only makes no program to test");
    let writes_output = rewrite.options.output != Path::new("-");
    Ok(Box::new(Bisect { flags, rewrite, writes_output, command: command[1..].into() }))
}

impl Bisect {
    pub fn run(mut self) -> Result<()> {
        let mut uses = FileUses::of(&self.rewrite);
        if self.writes_output {
            uses.writes_program(&self.rewrite.options);
        }
        uses.check()?;
        messages::start(&self.rewrite)?;
        messages::reserve_stdout();
        let mut culprits = Culprits::default();
        self.search(&mut culprits)?;

        if let Some(flag) = culprits.skip_flag(0) {
            if self.rewrite.options.only_functions.is_some() {
                messages::warning("-skip-funcs cannot be used with -funcs; take these functions out of -funcs instead");
            }
            if !self.rewrite.talk.owns_stdout() {
                messages::save(Path::new("-"), &self.rewrite.options.input, &format!("{flag}\n"))?;
            }
        }
        self.rewrite.options.skip_addresses = culprits.addresses(0);
        let Invocation { options, talk, .. } = &self.rewrite;
        if !self.writes_output && talk.json.is_none() && talk.html.is_none() {
            return Ok(());
        }
        let finish = if self.writes_output { rbolt::rewrite_uncommitted } else { rbolt::inspect_uncommitted };
        let (mut report, files) = messages::with_progress(&options.input, || finish(options))?;
        (report.culprits, report.is_tested) = (culprits.of(0).to_vec(), true);
        commit_with_reports(files, &report, talk, &options.input, || {
            if self.writes_output {
                messages::report(&report, options, talk);
            }
        })?;
        if self.writes_output {
            messages::summary(&report, options);
        }
        Ok(())
    }

    /// Succeeds only if the command passes once the culprits are skipped.
    fn search(&self, culprits: &mut Culprits) -> Result<()> {
        let mut options = self.rewrite.options.clone();
        let mut trials = Trials::new(&self.flags, Commands { main: self.command.clone(), ..Commands::default() })?;
        trials.set_originals(Originals::Named(vec![options.input.clone()]))?;
        ensure!(
            trials.reaches(0),
            "the command would never get the rewritten file; write {{}} for it, or pass -stand-in if it is found by \
             its own path"
        );
        if trials.loses_input() {
            messages::info("the command gets empty standard input, because a pipe cannot be read twice");
        }
        // The default path may hold a real profile, and only a path that the user chose can matter to the command.
        if let Some(how) = options.instrument.as_mut().filter(|how| how.file == Instrumentation::default().file) {
            how.file = trials.stage.place(0, "counts")?;
        }
        let mut builds = vec![Build::new(0, &options, trials.stage.place(0, "rewritten")?, culprits.addresses(0))?];
        if let Err(failure) = trials.try_originals()? {
            failure.show_stderr();
            bail!("the command fails with the original ({failure}), so it can say nothing about a rewrite");
        }
        let Err(failure) = trials.try_builds(&builds)? else {
            messages::info("the command passes with the rewritten file, so no function needs to be skipped");
            return Ok(());
        };
        match trials.search(&mut builds, &failure, culprits)? {
            Ending::Passes => Ok(()),
            Ending::Flaky => bail!("the search needs a command that gives the same result on every run"),
            Ending::Unrepeatable => bail!("the command cannot be repeated: it now fails with the original too"),
        }
    }
}
