//! The command line, which is llvm-bolt's.
//!
//! Its words pass through three steps: [`response_file`] expands `@file`, [`syntax`] sorts the words into flags and
//! positionals, and each flag then goes to [`flags`] if rbolt acts on it or to [`pending`] if it does not yet.

mod flags;
mod functions;
pub mod links;
mod merge;
pub mod messages;
mod pending;
#[cfg(test)]
mod reference;
mod response_file;
mod syntax;
#[cfg(test)]
mod tests;
mod tools;
mod values;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Result, bail};

use self::syntax::{CommandLine, Given, Spec};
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
    /// Optimize or instrument a binary.
    Rewrite(Box<Invocation>),
    /// Add profiles together.
    Merge(merge::Merge),
    /// Make this folder look like an installation of BOLT.
    InstallLinks(PathBuf),
    /// Check an output against its original.
    Verify { original: PathBuf, output: PathBuf },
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
    /// What was accepted but will not be done as asked, one line each.
    pub warnings: Vec<String>,
}

/// Reads a command line. `args` starts with the program's name, as [`std::env::args_os`] does.
pub fn parse(args: Vec<OsString>) -> Result<Request> {
    let named = args.first().and_then(|program| Tool::of_program(program));
    let mut words = response_file::expand(args.into_iter().skip(1))?;
    let command = flags::command();
    let specs: Vec<_> = flags::specs(&command).chain(pending::specs()).collect();
    let tool = named.or_else(|| take_subcommand(&mut words, &specs)).unwrap_or(Tool::Bolt);
    if tool == Tool::MergeFdata {
        return merge::parse(words);
    }
    let CommandLine { flags, positionals } = syntax::scan(words, &specs)?;

    match flags.iter().map(|flag| flag.spec.id).find(|id| ["help", "version"].contains(id)) {
        Some("help") => return Ok(Request::Print(flags::help())),
        Some(_) => return Ok(Request::Print(VERSION.into())),
        None => {}
    }
    // With `-o`, these are the names of inputs.
    let is_asked = |name: &str| positionals.first().is_some_and(|word| word == name) && !has_output(&flags);
    if is_asked("install-links") {
        return match (&positionals[..], &flags[..]) {
            ([_, folder], []) if !folder.is_empty() => Ok(Request::InstallLinks(folder.into())),
            _ => bail!("the usage is `rbolt install-links DIR`, with no flags"),
        };
    }
    if is_asked("verify") {
        let ([_, original, output], []) = (&positionals[..], &flags[..]) else {
            bail!("the usage is `rbolt verify ORIGINAL OUTPUT`, with no flags");
        };
        return Ok(Request::Verify { original: original.into(), output: output.into() });
    }
    let (ignored, acted_on): (Vec<&Given>, Vec<&Given>) = flags.iter().partition(|flag| pending::has(flag.spec.id));
    let mut warnings = pending::check(&ignored)?;
    let parsed = flags::Flags::from_given(&acted_on)?;
    let input = choose_input(&positionals, &mut warnings)?;

    let mut invocation = parsed.into_invocation(input, warnings)?;
    invocation.converts |= tool == Tool::Perf2Bolt;
    invocation.options.recorded_flags = recorded(&flags);
    Ok(Request::Rewrite(Box::new(invocation)))
}

fn has_output(flags: &[Given]) -> bool {
    flags.iter().any(|flag| flag.spec.id == "output")
}

fn take_subcommand(words: &mut Vec<OsString>, specs: &[Spec]) -> Option<Tool> {
    let tool = Tool::of_subcommand(words.first()?)?;
    // LLVM's tools are programs too, and `rbolt llvm-bolt -o OUTPUT` optimizes one.
    let is_only_input = |line: CommandLine| {
        has_output(&line.flags) && line.positionals.iter().filter(|word| !word.is_empty()).count() == 1
    };
    if syntax::scan(words.clone(), specs).is_ok_and(is_only_input) {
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

/// The flags for the output's note, without any that would make equal builds differ.
fn recorded(flags: &[Given]) -> String {
    let spellings: Vec<String> = flags.iter().filter(|flag| flag.spec.recorded).map(Given::to_string).collect();
    spellings.join(" ")
}
