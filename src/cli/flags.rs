//! The flags that rbolt acts on. The comments on the fields are the text of `--help`.

use std::ffi::{OsStr, OsString};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Arg, ArgAction, Args, Command, CommandFactory, Parser};
use rbolt::{Instrumentation, Options, Splitting, Watcher};

use super::Invocation;
use super::functions::{Reading, Selection};
use super::orders::{BlockOrderName, FunctionOrderName, SplitStrategyName};
use super::syntax::{Given, Spec};
use super::values::{boolean, integer};

const INTRODUCTION: &str = "\
rbolt speeds up a linked ELF program by laying its code out to suit a profile.
Link the program with -Wl,--emit-relocs and do not strip it. Then instrument, run and optimize:

  rbolt app -instrument -instrumentation-file=app.fdata -o app.counting
  ./app.counting TYPICAL-WORK
  rbolt app -data=app.fdata -o app.fast -reorder-blocks=ext-tsp \\
      -reorder-functions=cdsort -split-functions -split-all-cold -split-eh";

const NOTES: &str = "\
`rbolt verify ORIGINAL OUTPUT` checks a rewritten file against its original, without running it.
Flags are spelled as for llvm-bolt: one dash or two, and -flag=VALUE or -flag VALUE.
A switch is turned off with =false or =0. @FILE stands for the words in FILE.
PATTERNS are regular expressions, separated by commas, that match a whole mangled name.
A local function f is named f/1, so match it with 'f/.*'.
llvm-bolt's other common flags are accepted, with a warning that they do nothing yet.";

/// Flags that say how to run and not what to make. They stay out of the output, as do all that hold a `FILE`.
const UNRECORDED: [&str; 5] = ["verify", "thread_count", "no_threads", "verbosity", "time_phases"];

#[derive(Parser)]
#[command(name = "rbolt", about = INTRODUCTION, after_help = NOTES, override_usage = "rbolt INPUT -o OUTPUT [FLAGS]")]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true, max_term_width = 110)]
pub struct Flags {
    /// Write the new binary here; it may be the input
    #[arg(short = 'o', value_name = "FILE", help_heading = "Files")]
    output: Option<OsString>,
    /// Optimize for this fdata profile or counter file
    #[arg(long, alias = "b", value_name = "FILE", help_heading = "Files")]
    data: Option<OsString>,
    #[command(flatten, next_help_heading = "Collecting a profile")]
    counting: Counting,
    #[command(flatten, next_help_heading = "Optimizing")]
    layout: Layout,
    #[command(flatten, next_help_heading = "Choosing functions")]
    choice: Choice,
    #[command(flatten, next_help_heading = "Reports and threads")]
    running: Running,
    #[command(flatten, next_help_heading = "Accepted for llvm-bolt's sake; rbolt needs none of them")]
    _needless: Needless,
}

#[derive(Args)]
struct Counting {
    /// Build a binary that writes a profile when it exits
    #[arg(long)]
    instrument: bool,
    /// Where that profile goes [default: /tmp/prof.fdata]
    #[arg(long, value_name = "FILE")]
    instrumentation_file: Option<OsString>,
    /// Write FILE.PID.fdata, one for each process
    #[arg(long)]
    instrumentation_file_append_pid: bool,
    /// Keep the counts in FILE itself: all runs add to it, a crash loses nothing, and -data reads it
    #[arg(long)]
    instrumentation_continuous: bool,
    /// Also write the latest counts every N seconds, and when the program dies
    #[arg(long, value_name = "N", value_parser = integer::<u32>)]
    instrumentation_sleep_time: Option<u32>,
    /// With a sleep time, write the counts since the start
    #[arg(long)]
    instrumentation_no_counters_clear: bool,
    /// With a sleep time, go on until the program's forks have ended too
    #[arg(long)]
    instrumentation_wait_forks: bool,
    /// Count every edge, and infer none
    #[arg(long)]
    conservative_instrumentation: bool,
}

#[derive(Args)]
struct Layout {
    /// The order of blocks in a function: ext-tsp (best) or none (default); for testing, reverse or cluster-shuffle
    #[arg(long, value_name = "ORDER", hide_possible_values = true)]
    reorder_blocks: Option<BlockOrderName>,
    /// The order of functions: cdsort (best), hfsort or none (default); for testing, random
    #[arg(long, value_name = "ORDER", hide_possible_values = true)]
    reorder_functions: Option<FunctionOrderName>,
    /// Order functions by the size of their executed blocks [default: true]
    #[arg(long, value_name = "BOOL", value_parser = boolean)]
    reorder_functions_use_hot_size: Option<bool>,
    /// Move the cold blocks that end a hot function out of it
    #[arg(long, value_name = "BOOL", value_parser = splitting_level)]
    split_functions: Option<bool>,
    /// When splitting, move every block that never ran
    #[arg(long)]
    split_all_cold: bool,
    /// When splitting, move exception handlers too
    #[arg(long)]
    split_eh: bool,
    /// Where to split: profile2 (default); for testing, random2, randomN or all
    #[arg(long, value_name = "STRATEGY", hide_possible_values = true)]
    split_strategy: Option<SplitStrategyName>,
    /// The seed of the random orders and splits [default: 42]
    #[arg(long, value_name = "N", value_parser = integer::<u64>)]
    bolt_seed: Option<u64>,
    /// Start functions on this boundary [default: 64]
    #[arg(long, value_name = "BYTES", value_parser = alignment)]
    align_functions: Option<u32>,
    /// Spend at most this much padding on that [default: 32]
    #[arg(long, value_name = "BYTES", value_parser = integer::<u32>)]
    align_functions_max_bytes: Option<u32>,
}

#[derive(Args)]
struct Choice {
    /// Move only profiled functions [default: true on x86-64]
    #[arg(long, value_name = "BOOL", value_parser = boolean)]
    lite: Option<bool>,
    /// Require or ignore the input's static relocations [default: use them if present]
    #[arg(long, value_name = "BOOL", value_parser = boolean)]
    relocs: Option<bool>,
    /// Leave these functions where they are
    #[arg(long, value_name = "PATTERNS")]
    skip_funcs: Vec<OsString>,
    /// The same, with one pattern on each line
    #[arg(long, value_name = "FILE")]
    skip_funcs_file: Option<OsString>,
    /// Move only these functions
    #[arg(long, value_name = "PATTERNS")]
    funcs: Vec<OsString>,
    /// The same, with one pattern on each line
    #[arg(long, value_name = "FILE")]
    funcs_file: Option<OsString>,
    /// Move only the functions with exactly these names
    #[arg(long, value_name = "NAMES")]
    funcs_no_regex: Vec<OsString>,
    /// The same, with one name on each line
    #[arg(long, value_name = "FILE")]
    funcs_file_no_regex: Option<OsString>,
}

#[derive(Args)]
struct Running {
    /// Print profile-weighted counts, before and after
    #[arg(long)]
    dyno_stats: bool,
    /// Check the output as `rbolt verify` does, and write it only if it passes
    #[arg(long)]
    verify: bool,
    /// Print each moved function's control flow
    #[arg(long)]
    print_cfg: bool,
    /// Limit that to these functions
    #[arg(long, value_name = "PATTERNS")]
    print_only: Vec<OsString>,
    /// Print how long each phase took
    #[arg(long, aliases = ["time-rewrite", "time-opts"])]
    time_phases: bool,
    /// Say more, from level 1 up
    #[arg(short = 'v', value_name = "LEVEL", value_parser = integer::<u32>)]
    verbosity: Option<u32>,
    /// Use this many threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = integer::<u16>)]
    thread_count: Option<u16>,
    /// Use one thread
    #[arg(long)]
    no_threads: bool,
    /// Print this text
    #[arg(long, aliases = ["h", "help-hidden", "help-list", "help-list-hidden"])]
    help: bool,
    /// Print the version
    #[arg(long)]
    version: bool,
}

#[derive(Args)]
struct Needless {
    /// The counting runtime is built in
    #[arg(long, value_name = "FILE")]
    runtime_instrumentation_lib: Option<OsString>,
    /// A counting binary never opens its own file
    #[arg(long, value_name = "FILE")]
    instrumentation_binpath: Option<OsString>,
    /// The output is not padded to huge pages
    #[arg(long)]
    no_huge_pages: bool,
    /// It steers LLVM's assembler, which rbolt does not use
    #[arg(long)]
    riscv_uleb128_reloc: bool,
}

/// Old releases had levels of splitting.
fn splitting_level(text: &str) -> Result<bool, String> {
    if matches!(text, "2" | "3") { Ok(true) } else { boolean(text) }
}

fn alignment(text: &str) -> Result<u32, String> {
    let bytes = integer::<u32>(text)?.max(1);
    if bytes.is_power_of_two() { Ok(bytes) } else { Err("expected a power of two".into()) }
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

pub fn help() -> String {
    command().render_help().to_string()
}

/// Every name of every flag in `command`.
pub fn specs(command: &Command) -> impl Iterator<Item = Spec<'_>> {
    command.get_arguments().flat_map(|arg| {
        let id = arg.get_id().as_str();
        let needs_value = !is_plain_switch(arg) && !holds(arg, "BOOL");
        let recorded = !holds(arg, "FILE") && !UNRECORDED.contains(&id);
        // A short name is its id's first letter.
        let name = arg.get_long().unwrap_or(&id[..1]);
        let names = std::iter::once(name).chain(arg.get_all_aliases().unwrap_or_default());
        names.map(move |name| Spec { name, id, needs_value, recorded })
    })
}

impl Flags {
    /// Respells the flags as clap expects them, and has it read their values.
    pub fn from_given(given: &[&Given]) -> Result<Self> {
        let command = command();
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
        clap::FromArgMatches::from_arg_matches(&matches).map_err(one_line)
    }

    pub fn into_invocation(self, input: &OsStr, mut warnings: Vec<String>) -> Result<Invocation> {
        let output = path(&self.output).context("no output file; name one with -o")?;
        let mut options = Options::new(input, output);
        options.profile = path(&self.data).map(PathBuf::from);
        options.instrument = self.counting.instrumentation();
        self.layout.apply(&mut options, &mut warnings);
        self.choice.apply(&mut options, &mut warnings)?;
        self.running.apply(&mut options, &mut warnings)?;
        let Running { verbosity, time_phases, .. } = self.running;
        Ok(Invocation { options, verbosity: verbosity.unwrap_or(0), time_phases, warnings })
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

impl Counting {
    fn instrumentation(&self) -> Option<Instrumentation> {
        let mut instrumentation = Instrumentation::default();
        if let Some(file) = path(&self.instrumentation_file) {
            instrumentation.file = file.into();
        }
        instrumentation.append_pid = self.instrumentation_file_append_pid;
        instrumentation.conservative = self.conservative_instrumentation;
        instrumentation.continuous = self.instrumentation_continuous;
        instrumentation.watcher = self.instrumentation_sleep_time.and_then(NonZeroU32::new).map(|seconds| {
            let mut watcher = Watcher::new(seconds);
            watcher.keep_totals = self.instrumentation_no_counters_clear;
            watcher.wait_for_forks = self.instrumentation_wait_forks;
            watcher
        });
        self.instrument.then_some(instrumentation)
    }
}

impl Layout {
    fn apply(&self, options: &mut Options, warnings: &mut Vec<String>) {
        if let Some(name) = self.reorder_blocks {
            options.block_order = name.resolve(warnings);
        }
        if let Some(name) = self.reorder_functions {
            options.function_order = name.resolve(warnings);
        }
        options.order_by_hot_size = self.reorder_functions_use_hot_size.unwrap_or(options.order_by_hot_size);
        if self.split_functions == Some(true) {
            let mut splitting = Splitting::default();
            splitting.all_cold = self.split_all_cold;
            splitting.landing_pads = self.split_eh;
            splitting.strategy = self.split_strategy.map(|name| name.resolve(warnings)).unwrap_or_default();
            options.split = Some(splitting);
        }
        options.seed = self.bolt_seed.unwrap_or(options.seed);
        options.align_functions = self.align_functions.unwrap_or(options.align_functions);
        options.align_functions_max_bytes = self.align_functions_max_bytes.unwrap_or(options.align_functions_max_bytes);
    }
}

impl Choice {
    fn apply(&self, options: &mut Options, warnings: &mut Vec<String>) -> Result<()> {
        let (mut skipped, mut only) = (Selection::default(), Selection::default());
        skipped.add(&self.skip_funcs, path(&self.skip_funcs_file), Reading::Regex)?;
        only.add(&self.funcs, path(&self.funcs_file), Reading::Regex)?;
        only.add(&self.funcs_no_regex, path(&self.funcs_file_no_regex), Reading::Literal)?;
        ensure!(skipped.is_empty() || only.is_empty(), "-funcs and -skip-funcs cannot be used together");
        options.skip_functions = skipped.compile("-skip-funcs", warnings)?;
        options.only_functions = only.compile("-funcs", warnings)?;
        options.lite = self.lite;
        options.relocs = self.relocs;
        Ok(())
    }
}

impl Running {
    fn apply(&self, options: &mut Options, warnings: &mut Vec<String>) -> Result<()> {
        let mut printed = Selection::default();
        printed.add(&self.print_only, None, Reading::Regex)?;
        options.print_only = printed.compile("-print-only", warnings)?;
        options.print_cfg = self.print_cfg;
        options.dyno_stats = self.dyno_stats;
        options.verify = self.verify;
        options.threads = NonZeroUsize::new(if self.no_threads { 1 } else { self.thread_count.unwrap_or(0).into() });
        Ok(())
    }
}
