//! The flags that rbolt acts on. The comments on the fields are the text of `--help`.

mod changes;
mod choice;
mod counting;
mod debug;
mod layout;
mod orders;
mod output;
mod profile;
mod recording;
mod running;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::{Arg, ArgAction, Args, Command, CommandFactory, FromArgMatches, Parser};
use rbolt::Options;

use self::changes::Changes;
use self::choice::Choice;
use self::counting::Counting;
use self::debug::Debugging;
use self::layout::Layout;
use self::output::Output;
use self::profile::Profile;
use self::recording::Recording;
use self::running::Running;
use super::Invocation;
use super::syntax::{Given, Spec};
use super::tools::Tool;
use super::values::boolean;

const INTRODUCTION: &str = "\
rbolt speeds up a linked ELF program by laying its code out to suit a profile.
In one step, where {} stands for the program:

  rbolt pgo app -o app.fast -- {} TYPICAL-WORK

Or in three. Link with -Wl,--emit-relocs for the best result.

  rbolt app -instrument -instrumentation-file=app.fdata -o app.counting
  ./app.counting TYPICAL-WORK
  rbolt app -data=app.fdata -O -o app.fast";

const NOTES: &str = "\
`rbolt SUBCOMMAND --help` says more of each subcommand.
Flags are spelled as for llvm-bolt: one dash or two, and -flag=VALUE or -flag VALUE.
A switch is turned off with =false or =0. @FILE stands for the words in FILE.
PATTERNS are regular expressions, separated by commas, that match a whole mangled name.
A local function f is named f/1, so match it with 'f/.*'.
llvm-bolt's other common flags are accepted, with a warning that they do nothing yet.";

pub const NEEDLESS: &str = "Accepted for llvm-bolt's sake; rbolt needs none of them";

/// Flags that say how to run and not what to make. They stay out of the output, as do all that hold a `FILE`.
const UNRECORDED: &[&str] = &[
    "min_coverage",
    "max_stale",
    "report_stale",
    "print_profile_stats",
    "print_cache_metrics",
    "verify",
    "thread_count",
    "no_threads",
    "verbosity",
    "time_phases",
];

#[derive(Parser)]
#[command(name = "rbolt", about = INTRODUCTION, after_help = NOTES, override_usage = "rbolt INPUT -o OUTPUT [FLAGS]")]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true, max_term_width = 110)]
pub struct Flags {
    /// Write the new binary here; it may be the input
    #[arg(short = 'o', value_name = "FILE", help_heading = "Files")]
    output: Option<OsString>,
    /// Optimize for this profile: fdata, YAML or a counter file
    #[arg(long, alias = "b", value_name = "FILE", help_heading = "Files")]
    data: Option<OsString>,
    /// Use the best settings that have been measured; other flags override them
    #[arg(id = "O", short = 'O', help_heading = "Optimizing")]
    best: bool,
    #[command(flatten, next_help_heading = "Collecting a profile")]
    counting: Counting,
    #[command(flatten, next_help_heading = "Using a sampling profiler")]
    recording: Recording,
    #[command(flatten, next_help_heading = "Fitting the profile")]
    profile: Profile,
    #[command(flatten, next_help_heading = "Optimizing")]
    layout: Layout,
    #[command(flatten, next_help_heading = "Changing the code")]
    changes: Changes,
    #[command(flatten, next_help_heading = "Debug information")]
    debugging: Debugging,
    #[command(flatten, next_help_heading = "Marks and symbols")]
    marks: Output,
    #[command(flatten, next_help_heading = "Choosing functions")]
    choice: Choice,
    #[command(flatten, next_help_heading = "Reports and threads")]
    running: Running,
    #[command(flatten, next_help_heading = NEEDLESS)]
    _needless: Needless,
}

#[derive(Args)]
struct Needless {
    /// The counting runtime is built in
    #[arg(long, value_name = "FILE")]
    runtime_instrumentation_lib: Option<OsString>,
    /// A counting binary never opens its own file
    #[arg(long, value_name = "FILE")]
    instrumentation_binpath: Option<OsString>,
    /// The hook of -hugify is built in
    #[arg(long, value_name = "FILE")]
    runtime_hugify_lib: Option<OsString>,
    /// Every output survives strip, and keeps its PT_GNU_STACK
    #[arg(long)]
    use_gnu_stack: bool,
    /// Stripped files are always accepted
    #[arg(long)]
    allow_stripped: bool,
    /// Old entries are always patched, where that is safe
    #[arg(long)]
    force_patch: bool,
    /// Each branch always gets the shortest form that reaches
    #[arg(long)]
    compact_code_model: bool,
    /// All code is always scanned, since that is what proves a move safe
    #[arg(long)]
    no_scan: bool,
    /// It steers LLVM's assembler, which rbolt does not use
    #[arg(long)]
    riscv_uleb128_reloc: bool,
}

pub fn command() -> Command {
    // These switches tell "off" from "not given", or have more spellings than true and false.
    Flags::command().mut_args(|arg| match holds(&arg, "BOOL") {
        true => arg.num_args(0..=1).require_equals(true).default_missing_value("true").hide_possible_values(true),
        false => arg,
    })
}

fn holds(arg: &Arg, value_name: &str) -> bool {
    arg.get_value_names().is_some_and(|names| names == [value_name])
}

fn is_plain_switch(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::SetTrue)
}

/// Every name of every flag in `command`.
pub fn specs(command: &Command) -> impl Iterator<Item = Spec<'_>> {
    command.get_arguments().flat_map(|arg| {
        let id = arg.get_id().as_str();
        let needs_value = !is_plain_switch(arg) && !holds(arg, "BOOL") && !arg.is_require_equals_set();
        let recorded = !holds(arg, "FILE") && !UNRECORDED.contains(&id);
        // A short name is its id's first letter.
        let name = arg.get_long().unwrap_or(&id[..1]);
        let names = std::iter::once(name).chain(arg.get_all_aliases().unwrap_or_default());
        names.map(move |name| Spec { name, id, needs_value, recorded })
    })
}

/// Respells those of the flags that are `command`'s as clap expects them, and has it read their values.
pub fn read<T: FromArgMatches>(command: Command, given: &[Given]) -> Result<T> {
    let mut words: Vec<OsString> = Vec::new();
    for flag in given {
        let Some(arg) = command.get_arguments().find(|arg| arg.get_id() == flag.spec.id) else { continue };
        let mut word = OsString::from(match arg.get_long() {
            Some(long) => format!("--{long}"),
            None => format!("-{}", flag.spec.name),
        });
        if is_plain_switch(arg) {
            words.retain(|earlier| *earlier != word);
            if !flag.read(boolean)? {
                continue;
            }
        } else if let Some(value) = &flag.value {
            word.extend([OsStr::new("="), value]);
        }
        words.push(word);
    }
    let matches = command.try_get_matches_from(words).map_err(one_line)?;
    T::from_arg_matches(&matches).map_err(one_line)
}

impl Flags {
    pub fn into_invocation(self, input: &OsStr, tool: Tool, mut warnings: Vec<String>) -> Result<Invocation> {
        let only_prints = matches!(tool, Tool::Bisect | Tool::Inspect | Tool::Heatmap | Tool::Diff);
        let output = path(&self.output).or(only_prints.then_some(Path::new("-")));
        let mut options = Options::new(input, output.context("no output file; name one with -o")?);
        if self.best || tool == Tool::Pgo {
            options.tune();
        }
        options.profile = path(&self.data).map(PathBuf::from);
        self.recording.apply(&mut options)?;
        options.instrument = self.counting.instrumentation();
        self.profile.apply(&mut options, &mut warnings);
        self.layout.apply(&mut options, &mut warnings);
        self.changes.apply(&mut options);
        options.debug_info = self.debugging.debug_info();
        self.choice.apply(&mut options, &mut warnings)?;
        if self.best && options.profile.is_none() && options.instrument.is_none() && tool == Tool::Bolt {
            warnings.push("-O has little effect without a profile; name one with -data, or use `rbolt pgo`".into());
        }
        self.marks.apply(&mut options);
        self.running.apply(&mut options, &mut warnings)?;
        Ok(Invocation { options, converts: self.recording.aggregate_only, talk: self.running.talk(), warnings })
    }
}

/// An empty path, as in `-data=`, is the same as none.
fn path(value: &Option<OsString>) -> Option<&Path> {
    value.as_deref().filter(|value| !value.is_empty()).map(Path::new)
}

/// The first paragraph of clap's message, which is the part that says what is wrong.
fn one_line(error: clap::Error) -> anyhow::Error {
    let message = error.to_string();
    let lines: Vec<&str> = message.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
    anyhow!("{}", lines.join(" ").trim_start_matches("error: "))
}
