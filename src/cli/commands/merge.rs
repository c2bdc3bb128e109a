//! merge-fdata's command line, which shares only its syntax with the other tools'.

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::cli::syntax::{self, CommandLine, Spec};
use crate::cli::values::boolean;
use crate::cli::{Request, VERSION, messages};

const HELP: &str = "\
merge-fdata adds profiles together. This is rbolt's.

Usage: merge-fdata [-o OUTPUT] INPUT...

An INPUT is an fdata profile, a counter file, a YAML profile, or a folder of them. @FILE stands for the words in FILE.

  -o <FILE>  Write the sum here, and not to standard output; it may be an input
  -q         Do not write a YAML sum to standard output; fdata is written all the same
  --help     Print this text
  --version  Print the version
";

const fn spec(name: &'static str, id: &'static str, needs_value: bool) -> Spec<'static> {
    Spec { name, id, needs_value, recorded: false }
}

const SPECS: &[Spec] = &[
    spec("o", "o", true),
    spec("q", "q", false),
    spec("print", "print", true),
    spec("help", "help", false),
    spec("h", "help", false),
    spec("help-hidden", "help", false),
    spec("help-list", "help", false),
    spec("version", "version", false),
];

#[derive(Debug, Default)]
pub struct Merge {
    inputs: Vec<PathBuf>,
    output: Option<PathBuf>,
    quiet: bool,
    lists_functions: bool,
}

pub fn parse(words: Vec<OsString>) -> Result<Request> {
    let CommandLine { flags, positionals } = syntax::scan(words, SPECS)?;
    let mut merge = Merge { inputs: positionals.into_iter().map(PathBuf::from).collect(), ..Merge::default() };
    for flag in flags {
        match flag.spec.id {
            "help" => return Ok(Request::Print(HELP.into())),
            "version" => return Ok(Request::Print(VERSION.into())),
            "q" => merge.quiet = flag.read(boolean)?,
            "print" => {
                merge.lists_functions = flag.read(|value| match value {
                    "none" => Ok(false),
                    "exec" | "branches" => Ok(true),
                    _ => Err("expected one of none, exec, branches".into()),
                })?;
            }
            _ => merge.output = flag.value.filter(|path| !path.is_empty() && path != "-").map(PathBuf::from),
        }
    }
    ensure!(!merge.inputs.is_empty(), "no input; the usage is `merge-fdata [-o OUTPUT] INPUT...`");
    Ok(Request::Merge(merge))
}

impl Merge {
    pub fn run(&self) -> Result<()> {
        if self.lists_functions {
            messages::warning("-print is accepted but does nothing");
        }
        let merged = rbolt::merge(&self.inputs)?;
        for path in &merged.empty {
            messages::warning(format_args!("{}: it is empty, and has been skipped", path.display()));
        }
        match &self.output {
            Some(path) => merged.save(path)?,
            None if self.quiet && merged.format == rbolt::ProfileFormat::Yaml => {}
            None => {
                let written = stdout().write_all(&merged.profile).and_then(|()| stdout().flush());
                written.context("cannot write to standard output")?;
            }
        }
        messages::merged(merged.files);
        Ok(())
    }
}
