//! The command line, which is llvm-bolt's.
//!
//! [`response_file`] expands `@file`, and [`syntax`] sorts the words into flags and positionals. Each flag has one
//! definition, in a table of [`flags`] or beside the tool that it belongs to, which says how its value is stored.

pub mod commands;
mod flags;
mod functions;
pub mod memory;
pub mod messages;
mod overlay;
mod overwrites;
#[cfg(test)]
mod reference;
mod response_file;
mod syntax;
#[cfg(test)]
mod tests;
mod tools;
mod trials;
mod values;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Result, bail};

use self::commands::{bisect, diff, heatmap, linker, manual, merge, pgo, symbolize};
use self::flags::definition::Spec;
use self::flags::{idle, invocation};
use self::syntax::{CommandLine, Given};
use self::tools::Tool;

/// Build scripts cut the release out of the line with `LLVM version`, or look for `BOLT revision`.
const VERSION: &str = concat!(
    "rbolt ",
    env!("CARGO_PKG_VERSION"),
    "\nA stand-in for llvm-bolt of LLVM version 22.1.8\nBOLT revision rbolt-",
    env!("CARGO_PKG_VERSION"),
    "\n"
);

/// What a command line asks for.
#[derive(Debug)]
pub enum Request {
    /// Optimize or instrument a binary, or convert its profile.
    Rewrite(Box<Invocation>),
    Inspect(Box<Invocation>),
    Pgo(Box<pgo::Pgo>),
    Bisect(Box<bisect::Bisect>),
    /// Run a command with optimized files mounted over their originals.
    Launch(overlay::Launch),
    /// Run a server or one timed command for `pgo`, which has started this process.
    Supervise(trials::Supervisor),
    Heatmap(Box<heatmap::Heatmap>),
    Diff(Box<diff::Diff>),
    Symbolize(Box<symbolize::Symbolize>),
    Link(linker::Link),
    Merge(merge::Merge),
    InstallLinks(PathBuf),
    Verify {
        original: PathBuf,
        output: PathBuf,
    },
    /// Write this text, which ends in a newline, to standard output, and succeed.
    Print(String),
}

/// A rewrite, and how to talk about it.
#[derive(Debug)]
pub struct Invocation {
    /// What to do.
    pub options: rbolt::Options,
    /// Write a profile, and not a binary.
    pub converts: bool,
    /// What to say about it.
    pub talk: messages::Talk,
    /// The files that lists of functions were read from.
    pub function_lists: Vec<PathBuf>,
    /// What was accepted but will not be done as asked, one line each.
    pub warnings: Vec<String>,
}

/// Reads a command line. `args` starts with the program's name, as [`std::env::args_os`] does.
pub fn parse(mut args: Vec<OsString>) -> Result<Request> {
    if args.first().is_some_and(|program| program == trials::SUPERVISOR_NAME) {
        return trials::Supervisor::parse(args.split_off(1)).map(Request::Supervise);
    }
    if let Some(launch) = overlay::Launch::of_process(&args)? {
        return Ok(Request::Launch(launch));
    }
    let named = args.first().and_then(|program| Tool::of_program(program));
    args.drain(..args.len().min(1));
    if named == Some(Tool::Linker) {
        return Ok(Request::Link(linker::Link(args)));
    }
    // The words of the user's command are its own, even those that start with `@`.
    let runs_command = named.is_none() && args.first().is_some_and(|word| word == "pgo" || word == "bisect");
    let user_command =
        args.iter().position(|word| runs_command && word == "--").map_or(Vec::new(), |at| args.split_off(at));
    let mut words = response_file::expand(args)?;
    let mut specs: Vec<_> = flags::specs().chain(idle::specs()).collect();
    let chosen = named.or_else(|| take_subcommand(&mut words, &specs, !user_command.is_empty()));
    let tool = chosen.unwrap_or(Tool::Bolt);
    if tool == Tool::MergeFdata {
        specs.retain(|spec| {
            ["help", "help-hidden", "version", "print-options", "print-all-options"].contains(&spec.name())
        });
    }
    // Of two flags with one name, the first is used.
    specs.splice(..0, tool.own_flags());
    let CommandLine { flags, positionals } = syntax::scan(words, &specs)?;

    if let Some(text) = help_or_version(&flags, chosen)? {
        return Ok(Request::Print(text));
    }
    Ok(match (tool, &positionals[..], &flags[..]) {
        (Tool::Bolt | Tool::Perf2Bolt, ..) => {
            let mut warnings = Vec::new();
            let mut invocation = invocation(&flags, choose_input(&positionals, &mut warnings)?, tool)?;
            invocation.warnings.extend(warnings);
            Request::Rewrite(invocation)
        }
        (Tool::MergeFdata, ..) => {
            idle::check(&flags)?.iter().for_each(messages::warning);
            Request::Merge(merge::parse(&flags, &positionals)?)
        }
        (Tool::Pgo, ..) => Request::Pgo(pgo::parse(&flags, &positionals, user_command)?),
        (Tool::Bisect, [input], _) => Request::Bisect(bisect::parse(&flags, input, user_command)?),
        (Tool::Inspect, [input], _) => Request::Inspect(invocation(&flags, input, tool)?),
        (Tool::Heatmap, [input], _) => Request::Heatmap(heatmap::parse(&flags, input)?),
        (Tool::Diff, [old, new], _) => Request::Diff(diff::parse(&flags, old, new)?),
        (Tool::Symbolize, [output, words @ ..], _) => Request::Symbolize(symbolize::parse(&flags, output, words)?),
        (Tool::Verify, [original, output], []) => Request::Verify { original: original.into(), output: output.into() },
        (Tool::InstallLinks, [folder], []) if !folder.is_empty() => Request::InstallLinks(folder.into()),
        (Tool::Completions, [shell], []) => Request::Print(manual::completions(shell)?),
        (Tool::Man, [], []) => Request::Print(manual::page()?),
        _ => return Err(tool.misused()),
    })
}

/// `chosen` is the tool that the program's name or a subcommand has asked for, if any.
fn help_or_version(given: &[Given], chosen: Option<Tool>) -> Result<Option<String>> {
    for flag in given {
        let text = match flag.spec.name() {
            "help" if !flag.text().is_empty() => manual::topic_help(flag.text())?,
            "help" => chosen.map_or(manual::OVERVIEW.into(), manual::help),
            "help-hidden" => manual::help(chosen.unwrap_or(Tool::Bolt)),
            "version" => VERSION.into(),
            _ => continue,
        };
        return Ok(Some(text));
    }
    Ok(None)
}

fn take_subcommand(words: &mut Vec<OsString>, specs: &[&'static Spec], has_user_command: bool) -> Option<Tool> {
    let tool = Tool::of_subcommand(words.first()?)?;
    // Some of these are programs too, and `rbolt diff -o OUTPUT` optimizes one.
    let is_only_input = |line: CommandLine| {
        line.flags.iter().any(|flag| flag.is("o"))
            && line.positionals.iter().filter(|word| !word.is_empty()).count() == 1
    };
    if !has_user_command && syntax::scan(words.clone(), specs).is_ok_and(is_only_input) {
        return None;
    }
    words.remove(0);
    Some(tool)
}

fn choose_input<'a>(positionals: &'a [OsString], warnings: &mut Vec<String>) -> Result<&'a OsStr> {
    match positionals {
        [] => bail!("no input file; the usage is `rbolt INPUT -o OUTPUT [FLAGS]`, and --help says more"),
        [input] => Ok(input),
        // llvm-bolt has a second positional for comparing binaries, and clang's build passes it an empty string.
        [input, second] => {
            if !second.is_empty() {
                warnings
                    .push(format!("{second:?} is ignored: the input is {input:?}, and a switch needs `=` for a value"));
            }
            Ok(input)
        }
        [first, second, third, ..] => bail!("expected one input file, but got {first:?}, {second:?} and {third:?}"),
    }
}
