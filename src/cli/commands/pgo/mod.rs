//! `rbolt pgo`, which instruments, trains, optimizes and verifies in one command.

mod runner;
mod stage;
mod timing;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use clap::Args;
use rbolt::{Instrumentation, Options};

use self::runner::Runner;
use self::stage::Stage;
use crate::cli::syntax::Given;
use crate::cli::tools::Tool;
use crate::cli::values::integer;
use crate::cli::{Invocation, flags, invocation, messages};

#[derive(Debug, Args)]
pub struct Flags {
    /// Put each instrumented file in its original's place while the command runs
    #[arg(long)]
    stand_in: bool,
    /// Sample the originals with perf, and instrument nothing
    #[arg(long)]
    perf: bool,
    /// Keep the profile here: as fdata if the name ends so, and otherwise as YAML; for several files, a folder
    #[arg(long, value_name = "FILE")]
    keep_profile: Option<PathBuf>,
    /// Start the program through this shell command, such as qemu
    #[arg(long, value_name = "COMMAND")]
    runner: Option<String>,
    /// Afterwards, time the command with the originals and the outputs, in turns
    #[arg(long, value_name = "ROUNDS", num_args = 0..=1, require_equals = true, default_missing_value = "10",
        value_parser = integer::<u32>)]
    time: Option<u32>,
}

#[derive(Debug)]
pub struct Pgo {
    flags: Flags,
    /// How each file is optimized, but for its profile.
    targets: Vec<Invocation>,
    command: Vec<OsString>,
}

/// `training` starts with `--`, if it is there.
pub fn parse(given: &[Given], inputs: &[OsString], training: Vec<OsString>) -> Result<Pgo> {
    let flags: Flags = flags::read(super::manual::own_flags(Tool::Pgo), given)?;
    ensure!(training.len() > 1, "no training command; put one after `--`, with {{}} for the program");
    ensure!(flags.time.is_none_or(|rounds| rounds >= 3), "-time needs at least 3 rounds");
    ensure!(!flags.perf || flags.runner.is_none(), "-perf would sample the runner, so they cannot be used together");
    let outputs = given.iter().filter(|flag| flag.spec.id == "output").filter_map(|flag| flag.value.as_ref());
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
    Ok(Pgo { flags, targets, command: training[1..].into() })
}

fn file_name(path: &Path) -> &Path {
    path.file_name().map_or(path, Path::new)
}

impl Pgo {
    pub fn run(mut self) -> Result<()> {
        messages::start(&self.targets[0])?;
        let inputs: Vec<_> = self.targets.iter().map(|target| target.options.input.clone()).collect();
        self.check_destinations()?;
        let mut stage = Stage::new(&inputs, self.flags.stand_in, self.flags.runner.clone())?;
        let mut runner = Runner::new(stage.substitute(&self.command))?;
        let profiles =
            if self.flags.perf { self.sample(&mut stage, &mut runner) } else { self.count(&mut stage, &mut runner) }?;

        // An output may replace its input.
        let originals = self.flags.time.map(|_| stage.copy(&inputs, "old")).transpose()?;
        let mut reports = Vec::new();
        for (target, profile) in self.targets.iter_mut().zip(profiles) {
            let kept = self.flags.keep_profile.as_deref().map(|path| match inputs.len() {
                1 if !path.is_dir() => path.to_owned(),
                _ => path.join(format!("{}.yaml", file_name(&target.options.input).display())),
            });
            match kept {
                Some(path) if path.extension().is_some_and(|it| it == "fdata") => {
                    rbolt::merge(std::slice::from_ref(&profile))?.save(&path)?
                }
                Some(path) => target.options.fitting.write_yaml = Some(path),
                None => {}
            }
            target.options.profile = Some(profile);
            let report = messages::with_progress(&target.options.input, || rbolt::rewrite(&target.options))?;
            messages::report(&report, target);
            reports.push(report);
        }
        messages::save_reports(&Vec::from_iter(&reports), &self.targets[0].talk, &inputs[0])?;
        if let Some((rounds, originals)) = self.flags.time.zip(originals) {
            let outputs: Vec<_> = self.targets.iter().map(|target| target.options.output.clone()).collect();
            let sides = [originals, stage.copy(&outputs, "new")?];
            messages::info(timing::compare(rounds, |side| {
                stage.with(&sides[side], || runner.run(&[], Stdio::null(), "the timed command"))
            })?);
        }
        Ok(())
    }

    /// Training can take hours, which a mistyped folder must not waste.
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
        }
        Ok(())
    }

    fn train(&self, stage: &mut Stage, files: &[PathBuf], runner: &mut Runner, prefix: &[OsString]) -> Result<()> {
        let output = if self.targets[0].talk.owns_stdout() { std::io::stderr().into() } else { Stdio::inherit() };
        let seconds = stage.with(files, || runner.run(prefix, output, "training"))?;
        messages::info(format_args!("training took {seconds:.1} s"));
        Ok(())
    }

    fn never_ran(&self, input: &Path) -> String {
        let advice = match self.flags.stand_in || self.flags.perf {
            true => "check that the command uses that very file",
            false => "write {} for it in the command, or pass -stand-in if it is found by its own path",
        };
        format!("training never ran {}; {advice}", input.display())
    }

    /// The counters are a file, so every process adds to them however it ends.
    fn count(&self, stage: &mut Stage, runner: &mut Runner) -> Result<Vec<PathBuf>> {
        let (mut files, mut profiles) = (Vec::new(), Vec::new());
        for (index, Invocation { options: wanted, .. }) in self.targets.iter().enumerate() {
            let mut options = Options::new(&wanted.input, stage.place(index, "counting")?);
            let mut how = Instrumentation::default();
            (how.file, how.continuous) = (stage.place(index, "counts")?, true);
            profiles.push(how.file.clone());
            (options.instrument, options.relocs, options.threads) = (Some(how), wanted.relocs, wanted.threads);
            (options.skip_functions, options.only_functions) =
                (wanted.skip_functions.clone(), wanted.only_functions.clone());
            let report = messages::with_progress(&options.input, || rbolt::rewrite(&options))?;
            let (name, moved) = (wanted.input.display(), report.moved);
            ensure!(moved > 0, "{name}: none of its functions can move; `rbolt inspect` says why");
            messages::info(format_args!("instrumented {moved} functions of {name}"));
            files.push(options.output);
        }
        self.train(stage, &files, runner, &[])?;
        for (target, profile) in self.targets.iter().zip(&profiles) {
            // A process that could not map the counter file has left a profile beside it.
            let folder = profile.parent().unwrap_or(profile);
            let sum = folder.read_dir()?.next().map(|_| rbolt::merge(&[folder.into()])).transpose()?;
            sum.filter(|sum| sum.files > 0).with_context(|| self.never_ran(&target.options.input))?.save(profile)?;
        }
        Ok(profiles)
    }

    fn sample(&self, stage: &mut Stage, runner: &mut Runner) -> Result<Vec<PathBuf>> {
        let recording = stage.place(0, "recording")?;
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
        self.train(stage, &[], runner, &prefix)?;
        let convert = |(index, Invocation { options: wanted, .. }): (usize, &Invocation)| {
            let mut options = Options::new(&wanted.input, stage.place(index, "counts")?);
            (options.profile, options.recording) = (Some(recording.clone()), wanted.recording.clone());
            let report = rbolt::convert(&options).with_context(|| self.never_ran(&wanted.input))?;
            messages::recording(&report, &options.output);
            Ok(options.output)
        };
        self.targets.iter().enumerate().map(convert).collect()
    }
}
