//! merge-fdata's command line, which shares only its syntax with the other tools'.

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::cli::flags::definition::{Flag, path, switch, value};
use crate::cli::syntax::Given;
use crate::cli::values::choose;
use crate::cli::{flags, messages};

pub static FLAGS: &[Flag<Merge>] = &[
    path(
        "o",
        "FILE",
        "Write the sum to this file, which may be an input, and not to standard output",
        |merge, file| merge.output = file.filter(|file| file.as_os_str() != "-"),
    ),
    switch("q", "Do not write a YAML sum to standard output; an fdata sum is still written", |merge, on| {
        merge.quiet = on
    }),
    value(
        "print",
        "WHAT",
        "LLVM's tool lists functions by exec or branches; rbolt warns, and lists none",
        |merge, word| {
            choose(word, &[("none", false), ("exec", true), ("branches", true)]).map(|on| merge.lists_functions = on)
        },
    ),
];

#[derive(Debug, Default)]
pub struct Merge {
    inputs: Vec<PathBuf>,
    output: Option<PathBuf>,
    quiet: bool,
    lists_functions: bool,
}

pub fn parse(given: &[Given], inputs: &[OsString]) -> Result<Merge> {
    let mut merge = Merge { inputs: inputs.iter().map(PathBuf::from).collect(), ..Merge::default() };
    flags::apply(FLAGS, given, &mut merge)?;
    ensure!(!merge.inputs.is_empty(), "no input; the usage is `merge-fdata [-o OUTPUT] INPUT...`");
    Ok(merge)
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
