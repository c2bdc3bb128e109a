//! `rbolt pgo`, which instruments, trains, optimizes, verifies and runs the result in one command.
//!
//! The [`subject`] says which files there are and where they go. [`training`] gives each a profile, which [`salvage`]
//! keeps safe until [`finishing`] has written the outputs. A file that drops out on the way is *left*, with a reason.

mod candidates;
mod finishing;
mod flags;
mod salvage;
mod shares;
mod subject;
mod target;
mod timing;
mod training;
mod tuning;

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rbolt::OutputFiles;

pub use self::flags::FLAGS;
use self::flags::{Flags, Rounds};
use self::salvage::KeptTraining;
use self::subject::Subject;
use self::target::Target;
use crate::cli::flags::apply;
use crate::cli::overwrites::FileUses;
use crate::cli::syntax::Given;
use crate::cli::tools::Tool;
use crate::cli::trials::{self, Build, Commands, Culprits, Ending, Trials};
use crate::cli::{Invocation, invocation, messages};

#[derive(Debug)]
pub struct Pgo {
    flags: Flags,
    /// How every file is optimized, but for its paths and its profile.
    rewrite: Invocation,
    subject: Subject,
    commands: Commands,
    /// The running process that `-pid` names.
    service: Option<u32>,
    /// The names of the flags that the user gave, whose settings `-tune` leaves alone.
    chosen_flags: Vec<&'static str>,
}

/// A `pgo` that has found its files.
struct Run {
    flags: Flags,
    rewrite: Invocation,
    subject: Subject,
    chosen_flags: Vec<&'static str>,
    /// In the order of the stage's originals.
    targets: Vec<Target>,
    culprits: Culprits,
    /// How many samples the targets' shares rest on. `None` until a run has been sampled.
    samples: Option<u64>,
}

/// `training` starts with `--`, if it is there.
pub fn parse(given: &[Given], inputs: &[OsString], training: Vec<OsString>) -> Result<Box<Pgo>> {
    if inputs.is_empty() && given.is_empty() {
        return Err(Tool::Pgo.misused());
    }
    let mut flags = Flags::default();
    apply(FLAGS, given, &mut flags)?;
    apply(trials::FLAGS, given, &mut flags.running)?;
    flags.running.stand_in |= flags.in_place_of.is_some();
    ensure!(training.len() > 1, "no training command; put one after `--`, with {{}} for the program");
    let mut rewrite = *invocation(given, inputs.first().map_or(OsStr::new(""), |input| input), Tool::Pgo)?;
    ensure!(rewrite.options.instrument.is_none(), "pgo makes its own profile; leave out -instrument");
    rewrite.options.verify = true;
    let service = rewrite.options.recording.pid.take();
    flags.check(service)?;
    if flags.time_together && flags.tune.is_none() {
        flags.time.get_or_insert(Rounds::Auto);
    }
    let outputs = given.iter().filter(|flag| flag.is("o")).filter_map(|flag| flag.value.as_ref());
    let subject = Subject::new(inputs.iter().map(PathBuf::from).collect(), outputs.map(PathBuf::from).collect())?;
    ensure!(
        flags.running.runner.is_none() || matches!(subject, Subject::Files(_)),
        "-runner starts a file that is named; for a folder, put the emulator in the command"
    );
    ensure!(
        flags.in_place_of.is_none() || (subject.is_one_file() && !flags.perf),
        "-in-place-of needs one file to instrument, and so no folder and no -perf"
    );
    ensure!(
        !inputs.is_empty() || training[1] != "{}",
        "{{}} stands for an input, and there is none; name one, or write the program's own name in the command"
    );
    ensure!(
        subject.is_one_file() || !given.iter().any(|flag| flag.is("debug-file") || flag.is("debug-file-output")),
        "-debug-file and -debug-file-output are for one file; for several, use -debug-file-directory"
    );
    let chosen_flags = given.iter().map(|flag| flag.spec.name()).collect();
    let commands = flags.commands(training[1..].into());
    Ok(Box::new(Pgo { flags, rewrite, subject, commands, service, chosen_flags }))
}

impl Pgo {
    pub fn run(self) -> Result<()> {
        let Self { flags, rewrite, subject, commands, service, chosen_flags } = self;
        let mut run = Run {
            flags,
            rewrite,
            subject,
            chosen_flags,
            targets: Vec::new(),
            culprits: Culprits::default(),
            samples: None,
        };
        run.file_uses().check()?;
        let _folder = run.subject.make_output_folder()?;
        messages::start(&run.rewrite)?;
        run.check_destinations()?;
        let mut trials = Trials::new(&run.flags.running, commands)?;
        let mut kept = KeptTraining::default();
        let result =
            run.train(&mut trials, service, &mut kept).and_then(|()| run.optimize(&mut trials, service, &mut kept));
        result.map_err(|error| kept.explain(error))
    }
}

impl Run {
    fn optimize(&mut self, trials: &mut Trials, service: Option<u32>, kept: &mut KeptTraining) -> Result<()> {
        if service.is_some() {
            messages::info("the output is verified but has not been run, because -pid restarts nothing");
        }
        let has_passed = !self.flags.no_rerun && service.is_none() && self.try_outputs(trials)?;
        self.announce_culprits()?;
        if !has_passed && self.flags.tune.take().is_some() {
            messages::warning(
                "nothing is tuned, because the command does not pass every time with the default settings",
            );
        }
        if self.flags.times_command() && trials.loses_input() {
            messages::info("timed runs get empty standard input, because a pipe cannot be read twice");
        }
        self.finish(has_passed, trials, kept)
    }

    /// The targets that have not been left, with their indices.
    fn active(&self) -> impl Iterator<Item = (usize, &Target)> {
        self.targets.iter().enumerate().filter(|(_, target)| target.is_active())
    }

    /// Does a step for each active target. One for which it fails is left, unless it is the only file that was named or
    /// the cause is the system's, such as a full disk.
    fn for_each_active<T>(&mut self, mut step: impl FnMut(&Self, usize, &Target) -> Result<T>) -> Result<Vec<T>> {
        let is_of_system = |cause: &(dyn Error + 'static)| cause.is::<io::Error>() || cause.is::<rustix::io::Errno>();
        let mut results = Vec::new();
        for index in self.active().map(|(index, _)| index).collect::<Vec<_>>() {
            match step(self, index, &self.targets[index]) {
                Ok(result) => results.push(result),
                Err(error) if self.subject.is_one_file() || error.chain().any(is_of_system) => return Err(error),
                Err(error) => self.targets[index].leave_for(&error),
            }
        }
        self.ensure_some_are_active()?;
        Ok(results)
    }

    fn ensure_some_are_active(&self) -> Result<()> {
        if self.active().next().is_some() {
            return Ok(());
        }
        shares::print_table(&self.overview(Vec::new()), &self.rewrite.talk);
        let busiest =
            self.targets.iter().rev().max_by(|a, b| a.share.unwrap_or(0.0).total_cmp(&b.share.unwrap_or(0.0)));
        let example = busiest.and_then(|it| Some(format!("; {}: {}", it.name.display(), it.left_because.as_ref()?)));
        bail!("no file can be optimized{}", example.unwrap_or_default())
    }

    /// Leaves the files that a search has blamed as a whole.
    fn leave_culprits(&mut self) {
        for &index in &self.culprits.files {
            self.targets[index].left_because =
                Some("the command fails with it rewritten, even if no function moves".into());
        }
    }

    fn file_uses(&self) -> FileUses {
        let mut uses = FileUses::of(&self.rewrite);
        for target in self.subject.named_targets(&self.rewrite.options) {
            uses.reads_inputs(&target.options);
            uses.writes_program(&target.options);
            if let Some(path) = self.kept_profile(&target) {
                uses.writes("-keep-profile", &path);
            }
        }
        uses
    }

    /// Where `-keep-profile` puts a target's profile.
    fn kept_profile(&self, target: &Target) -> Option<PathBuf> {
        let path = self.flags.keep_profile.as_ref()?;
        Some(if self.subject.is_one_file() && !path.is_dir() { path.clone() } else { target.profile_in(path, "yaml") })
    }

    fn scratch_build(&self, trials: &Trials, index: usize, target: &Target) -> Result<Build> {
        Build::new(index, &target.options, trials.stage.place(index, "optimized")?, self.culprits.addresses(index))
    }

    /// Makes a copy of each output in the scratch folder.
    fn scratch_builds(&self, trials: &Trials) -> Result<Vec<Build>> {
        self.active().map(|(index, target)| self.scratch_build(trials, index, target)).collect()
    }

    /// Runs the command on scratch copies of the outputs, and adds to the culprits until it passes. Says whether it did.
    fn try_outputs(&mut self, trials: &mut Trials) -> Result<bool> {
        // With -perf, the command may have found the original by its own path.
        for (_, target) in self.active().filter(|&(index, _)| !trials.reaches(index)) {
            messages::warning(format_args!(
                "the command cannot be tried on the optimized {}; write {{}} for it, or pass -stand-in",
                target.name.display()
            ));
        }
        if !self.active().any(|(index, _)| trials.reaches(index)) {
            return Ok(false);
        }

        let mut builds = self.for_each_active(|run, index, target| run.scratch_build(trials, index, target))?;
        let caveat = if trials.loses_input() {
            " (its standard input was empty this time, because a pipe cannot be read twice)"
        } else {
            ""
        };
        if let Err(failure) = trials.try_builds(&builds)? {
            let ending = match trials.try_originals()? {
                Ok(()) => trials.search(&mut builds, &failure, &mut self.culprits)?,
                Err(_) => Ending::Unrepeatable,
            };
            self.leave_culprits();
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
    fn announce_culprits(&self) -> Result<()> {
        for (index, target) in self.active() {
            let Some(flag) = self.culprits.skip_flag(index) else { continue };
            let advice = format!("every rewrite of {} needs {flag}", target.name.display());
            // Build systems keep only the profile, and would go on to make a broken program with it.
            ensure!(
                self.flags.keep_profile.is_none() || target.options.output != Path::new("/dev/null"),
                "{advice}, which a profile cannot hold; add that flag here and wherever the profile is used"
            );
            messages::warning(advice);
        }
        Ok(())
    }

    /// Training can take hours, which a mistyped folder or a file that cannot be replaced must not waste.
    fn check_destinations(&self) -> Result<()> {
        let (talk, kept, options) = (&self.rewrite.talk, self.flags.keep_profile.as_ref(), &self.rewrite.options);
        if !self.subject.is_one_file() {
            ensure!(
                kept.is_none_or(|it| it.is_dir()),
                "for several files, -keep-profile must name a folder that exists"
            );
            ensure!(
                options.fitting.write_yaml.is_none(),
                "-w writes one profile; for several files, use -keep-profile"
            );
            ensure!(
                options.profile.as_ref().is_none_or(|it| it.is_dir() && options.more_profiles.is_empty()),
                "for several files, -data must name one folder of profiles, such as -keep-profile fills"
            );
        }
        self.subject.check_destination()?;
        for path in kept.into_iter().chain(&talk.html).chain(&talk.json).chain(&talk.log) {
            ensure!(
                !self.subject.would_replace(path),
                "{}: it lies in the output, which is to be a copy of the input; name a place outside",
                path.display()
            );
        }
        for path in kept.into_iter().filter(|it| !it.is_dir()).chain(&talk.html).chain(&talk.json) {
            if path != Path::new("-") {
                check_writable(path)?;
            }
        }
        Ok(())
    }
}

fn check_writable(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(folder.is_none_or(Path::is_dir), "{}: its folder does not exist", path.display());
    // This is never committed, so nothing appears.
    OutputFiles::default().add(path, None, &[])
}

fn make_folder_for(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder).with_context(|| format!("{}: cannot make it", folder.display()))
}
