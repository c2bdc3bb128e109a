//! llvm-bolt's flags and rbolt's own, in one table for each topic.
//!
//! A run starts from the library's default options, or from its tuned ones under `-O`. Each flag that is given then
//! overwrites its own setting and no other. So any flag overrides `-O`, wherever either stands on the line.

mod changes;
mod choice;
mod counting;
mod debug;
pub mod definition;
pub mod idle;
mod layout;
mod needless;
mod output;
pub mod profile;
pub mod recording;
mod running;
mod settings;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rbolt::Options;

pub use self::definition::apply;
use self::definition::{Flag, Spec, path, switch};
use self::settings::Settings;
use super::Invocation;
use super::syntax::Given;
use super::tools::Tool;

/// The flags that `rbolt --help=NAME` lists.
pub struct Topic {
    pub name: &'static str,
    pub heading: &'static str,
    flags: &'static [Flag<Settings>],
}

impl Topic {
    pub fn specs(&self) -> impl Iterator<Item = &'static Spec> + use<> {
        definition::specs(self.flags)
    }
}

/// The name of the topic whose flags are accepted, and change nothing.
pub const NEEDLESS: &str = "unneeded";

pub static TOPICS: &[Topic] = &[
    Topic { name: "instrument", heading: "Collecting a profile", flags: counting::FLAGS },
    Topic { name: "sampling", heading: "Using a sampling profiler", flags: recording::FLAGS },
    Topic { name: "profile", heading: "Using a profile", flags: profile::FLAGS },
    Topic { name: "layout", heading: "Laying code out", flags: layout::FLAGS },
    Topic { name: "code", heading: "Changing the code", flags: changes::FLAGS },
    Topic { name: "functions", heading: "Choosing functions", flags: choice::FLAGS },
    Topic { name: "debug", heading: "Debug information", flags: debug::FLAGS },
    Topic { name: "output", heading: "Notes and symbols in the output", flags: output::FLAGS },
    Topic { name: "reports", heading: "Checks, reports and threads", flags: running::FLAGS },
    Topic { name: NEEDLESS, heading: "Accepted for llvm-bolt's sake, and not needed", flags: needless::FLAGS },
];

/// What decides the defaults that the other flags start from.
#[derive(Default)]
pub struct Basis {
    output: Option<PathBuf>,
    is_tuned: bool,
}

pub static BASIS: &[Flag<Basis>] = &[
    path("o", "FILE", "Write the result to this file, which may be the input", |basis, file| basis.output = file),
    switch(
        "O",
        "Start from the best settings that have been measured, and keep debug information; any other flag overrides them",
        |basis, on| basis.is_tuned = on,
    ),
];

/// The flags that rbolt acts on or has no need of. The rest of llvm-bolt's are in [`idle`].
pub fn specs() -> impl Iterator<Item = &'static Spec> {
    definition::specs(BASIS).chain(TOPICS.iter().flat_map(Topic::specs))
}

/// Turns the flags of a command line into the rewrite that they ask for.
pub fn invocation(given: &[Given], input: &OsStr, tool: Tool) -> Result<Box<Invocation>> {
    let mut basis = Basis::default();
    apply(BASIS, given, &mut basis)?;
    let output = basis.output.as_deref().unwrap_or(Path::new("-"));
    let mut defaults = Options::new(input, output);
    if basis.is_tuned || tool == Tool::Pgo {
        defaults.tune();
    }
    // A profile is judged by what -O would make of it.
    defaults.fitting.infer_stale |= tool == Tool::Inspect;

    let mut settings = Settings::new(defaults);
    for topic in TOPICS {
        apply(topic.flags, given, &mut settings)?;
    }
    settings.converts |= tool == Tool::Perf2Bolt;
    settings.warnings.extend(idle::check(given)?);
    if !matches!(tool, Tool::Bisect | Tool::Inspect | Tool::Heatmap | Tool::Diff | Tool::Symbolize) {
        basis.output.context("no output file; name one with -o")?;
    }

    let mut invocation = settings.finish()?;
    if tool == Tool::Bolt {
        invocation.warnings.extend(hint(&invocation, basis.is_tuned).map(String::from));
    }
    let recorded: Vec<_> = given.iter().filter(|flag| flag.spec.is_recorded).map(Given::to_string).collect();
    invocation.options.recorded_flags = recorded.join(" ");
    Ok(Box::new(invocation))
}

/// The flags that [`adjust`] takes: those that lay code out or change it.
pub fn adjusting_specs() -> impl Iterator<Item = &'static Spec> {
    definition::specs(layout::FLAGS).chain(definition::specs(changes::FLAGS))
}

/// Applies further flags to the options that a command line has made.
pub fn adjust(options: &Options, given: &[Given]) -> Result<Options> {
    let mut settings = Settings::new(options.clone());
    apply(layout::FLAGS, given, &mut settings)?;
    apply(changes::FLAGS, given, &mut settings)?;
    settings.layout.finish(&mut settings.options, &mut settings.warnings);
    settings.changes.finish(&mut settings.options);
    Ok(settings.options)
}

/// A faster program needs both a profile and a flag that uses it. This says which of the two is missing.
fn hint(Invocation { options, converts, .. }: &Invocation, is_tuned: bool) -> Option<&'static str> {
    if *converts || options.instrument.is_some() {
        return None;
    }
    if options.profile.is_none() {
        return is_tuned.then_some("-O has little effect without a profile; name one with -data, or use `rbolt pgo`");
    }
    let is_for_profile_alone = options.fitting.write_yaml.is_some() || options.output == Path::new("/dev/null");
    if is_for_profile_alone || layout::optimizes(options) || changes::optimizes(&options.changes) {
        return None;
    }
    Some("no flag asks for a new layout, so the output will be larger and no faster; add -O to use the profile")
}
