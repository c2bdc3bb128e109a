//! `--help`, shell completions and the manual page, all made from the definitions of the flags.

use std::ffi::OsStr;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, Command, ValueEnum, ValueHint};
use clap_complete::Shell;

use crate::cli::flags::definition::{self, Spec, Takes};
use crate::cli::flags::{self, TOPICS};
use crate::cli::tools::{SUBCOMMANDS, Tool};

/// It must fit a terminal of 24 lines and 80 columns.
pub const OVERVIEW: &str = "\
rbolt speeds up a linked ELF program by laying its code out to suit a profile.
Link with -Wl,--emit-relocs for the best result.

In one step, for installed software, or for one file that {} stands for:
  rbolt pgo -o fast -- COMMAND        # and then: fast/run COMMAND
  rbolt pgo app -o app.fast -- {} TYPICAL-WORK
Or in three:
  rbolt app -instrument -instrumentation-file=app.fdata -o app.counting
  ./app.counting TYPICAL-WORK
  rbolt app -data=app.fdata -O -o app.fast
-O turns on -reorder-blocks, -split-functions and the other best settings.
-verify checks the output. -dyno-stats and -report=FILE show what was gained.

Tools, each with its own --help:
  pgo            Instrument, train, optimize and verify in one command
  inspect        Say how well a file can be optimized
  bisect         Find the functions whose moving breaks a command
  verify, symbolize, heatmap, diff, perf2bolt, merge-fdata, llvm-bolt,
  install-links, completions, man

`rbolt --help=all` lists every flag, and `rbolt --help=TOPIC` those of a topic:
  instrument, sampling, profile, layout, code, functions, debug, output,
  reports, unneeded
";

const SYNTAX: &str = "\
Flags are spelled as for llvm-bolt: one dash or two, and -flag=VALUE or -flag VALUE.
A switch is turned off with =false or =0. @FILE stands for the words in FILE.
PATTERNS are regular expressions, separated by commas, that match a whole mangled name.
A local function f is named f/1, so match it with 'f/.*'.
llvm-bolt's other flags are accepted, with a warning that they do nothing.";

const PGO: &str = "\
With no INPUT, rbolt finds the programs and libraries in which COMMAND spends its time. OUTPUT is then a folder, and \
OUTPUT/run runs any command with them. An INPUT is a file, a folder or a Python wheel, and in COMMAND {} stands for its \
instrumented copy. For several files, give one -o for each, or a folder, and write {1}, {2} and so on. COMMAND then runs \
once more, on the optimized files. If it fails there, or with the instrumented ones, rbolt finds the functions whose \
moving breaks it, and leaves them where they are. With -data, an earlier training is used.

  rbolt pgo -o fast -- clang++ -O2 -c typical.cpp
  rbolt pgo app -o app.fast -- {} TYPICAL-WORK
  rbolt pgo numpy-*.whl -o dist -- env PYTHONPATH={} python3 work.py
  rbolt pgo -o fast -serve=redis-server -ready='redis-cli ping' -time -- redis-benchmark -q
  rbolt pgo -o fast -perf -pid=1234 -- sleep 60
  rbolt pgo libfoo.so -o libfoo.fast.so -stand-in -- make check
  rbolt pgo app -o app.fast -tune -time -time-together -- {} TYPICAL-WORK

The optimizing starts from the settings of -O, and takes any flag of `rbolt --help=all`.";

const BISECT: &str = "\
In COMMAND, {} stands for the rewritten file. COMMAND must pass with the original. FLAGS are those of the rewrite that \
breaks it; see `rbolt --help=all`. The -skip-funcs flag that mends it goes to standard output, and with -o the mended \
file is written too.

  rbolt bisect app -data=app.fdata -O -- {} --self-test";

/// Wider lines are hard to read, even where the terminal has room for them.
const MAX_WIDTH: usize = 120;

/// What a tool's help says after its flags, and the names of the common flags that it lists with its own.
fn details(tool: Tool) -> (&'static str, &'static str) {
    match tool {
        Tool::Pgo => (PGO, "o report json skip-funcs update-debug-sections"),
        Tool::Bisect => (BISECT, "o json"),
        Tool::Perf2Bolt => (
            "perf.data is read directly, so perf need not be installed.\n\n  perf2bolt app -p perf.data -o app.fdata",
            "perfdata o w profile-format pa basic-events pid ignore-build-id max-samples impute-trace-fall-through",
        ),
        Tool::MergeFdata => (
            "An INPUT is an fdata profile, a counter file, a YAML profile, or a folder of them. YAML can be added only \
             to YAML. @FILE stands for the words in FILE.",
            "",
        ),
        Tool::Inspect => (
            "It says how much of the file can move, what must stay and why, and how well a profile fits. The file is \
             not changed.",
            "data O json min-coverage max-stale",
        ),
        Tool::Verify => {
            ("The exit status is 1 if OUTPUT is wrong. Of an instrumented file, only the structure is checked.", "")
        }
        Tool::Heatmap => {
            ("BINARY may be an optimized file. The map goes to standard output unless -o is given.", "perfdata data o")
        }
        Tool::Symbolize => (
            "An ADDRESS is hexadecimal. Without any, they are read from standard input. Each gets one line: the \
             original's address, and after tabs the functions and source lines, if they are known.\n\n  \
             rbolt symbolize app.fast -backtrace 0x60d2 0x61f5 | cut -f1",
            "debug-file debug-file-directory",
        ),
        Tool::Diff => ("The comparison goes to standard output unless -o is given.", "data o"),
        Tool::InstallLinks => ("Put DIR/bin first on PATH, and scripts that call llvm-bolt then run rbolt.", ""),
        Tool::Completions => ("  source <(rbolt completions bash)", ""),
        Tool::Man => ("  rbolt man >rbolt.1", ""),
        Tool::Bolt | Tool::Linker => (SYNTAX, ""),
    }
}

/// Describes a flag to clap, which only formats it: LLVM's syntax is not one that clap can parse.
fn argument(spec: &'static Spec) -> Arg {
    let mut arg = Arg::new(spec.name()).help(spec.help);
    for name in spec.all_names() {
        arg = match name.parse::<char>() {
            Ok(letter) => arg.short(letter),
            Err(_) if name == spec.name() => arg.long(name),
            Err(_) => arg.alias(name),
        };
    }
    let words = (spec.words)();
    if !words.is_empty() {
        arg = arg.value_parser(PossibleValuesParser::new(words)).hide_possible_values(true);
    }
    match spec.takes {
        Takes::Switch => arg.action(ArgAction::SetTrue),
        Takes::Value(name) => arg.value_name(name),
        Takes::OptionalValue { name, .. } => arg.value_name(name).num_args(0..=1).require_equals(true),
    }
}

fn bare_command() -> Command {
    Command::new("rbolt").disable_help_flag(true).disable_help_subcommand(true).max_term_width(MAX_WIDTH)
}

fn tool_command(tool: Tool) -> Command {
    let (usage, job) = tool.usage();
    let mut command = bare_command().about(job).override_usage(usage).after_help(details(tool).0);
    if tool == Tool::Bolt {
        command = command.args(definition::specs(flags::BASIS).map(argument));
        for topic in TOPICS {
            command = command.args(topic.specs().map(|spec| argument(spec).help_heading(topic.heading)));
        }
    }
    command.args(tool.own_flags().into_iter().map(argument))
}

/// A tool's help. llvm-bolt's lists every flag, because scripts search it for those that they mean to use.
pub fn help(tool: Tool) -> String {
    let common = details(tool).1.split(' ').filter_map(|name| flags::specs().find(|spec| spec.name() == name));
    tool_command(tool).args(common.map(argument)).render_help().to_string()
}

pub fn topic_help(name: &OsStr) -> Result<String> {
    if name == "all" {
        return Ok(help(Tool::Bolt));
    }
    // The name of a flag leads to the topic that has it.
    let has_flag = |topic: &&flags::Topic| topic.specs().flat_map(Spec::all_names).any(|flag| name == flag);
    let topic = TOPICS.iter().find(|topic| name == topic.name).or_else(|| TOPICS.iter().find(has_flag));
    let topic = topic.with_context(|| {
        let names: Vec<_> = TOPICS.iter().map(|topic| topic.name).collect();
        format!("there is no help on {name:?}; the topics are all, {}", names.join(", "))
    })?;
    let arguments = topic.specs().map(|spec| argument(spec).help_heading(topic.heading));
    let mut command = bare_command().args(arguments).after_help(SYNTAX).help_template("{all-args}{after-help}");
    Ok(command.render_help().to_string())
}

pub fn completions(shell: &OsStr) -> Result<String> {
    let known = shell.to_str().and_then(|name| Shell::from_str(name, false).ok());
    let shell =
        known.with_context(|| format!("no completions for {shell:?}; try bash, zsh, fish, elvish or powershell"))?;
    let files = Arg::new("files").num_args(0..).value_hint(ValueHint::AnyPath);
    let mut command = tool_command(Tool::Bolt).arg(&files);
    for (name, tool, ..) in SUBCOMMANDS {
        let mut subcommand = tool_command(tool).name(name).arg(&files);
        if !matches!(tool, Tool::Bolt | Tool::MergeFdata) {
            subcommand = subcommand.args(flags::specs().map(argument));
        }
        command = command.subcommand(subcommand);
    }
    let mut text = Vec::new();
    clap_complete::generate(shell, &mut command, "rbolt", &mut text);
    Ok(String::from_utf8(text)?)
}

pub fn page() -> Result<String> {
    let usages = SUBCOMMANDS.map(|(_, tool, ..)| tool.usage()).map(|(usage, job)| format!("{usage}\n    {job}.\n\n"));
    let description = format!("{OVERVIEW}\n{}{PGO}", usages.concat());
    let mut command = tool_command(Tool::Bolt).about(env!("CARGO_PKG_DESCRIPTION")).long_about(description);
    for (name, tool, ..) in SUBCOMMANDS {
        for spec in tool.own_flags() {
            // A flag that two tools share is listed under the first.
            if command.get_arguments().all(|listed| listed.get_id() != spec.name()) {
                command = command.arg(argument(spec).help_heading(name));
            }
        }
    }
    let mut text = Vec::new();
    clap_mangen::Man::new(command).source(concat!("rbolt ", env!("CARGO_PKG_VERSION"))).render(&mut text)?;
    Ok(String::from_utf8(text)?)
}
