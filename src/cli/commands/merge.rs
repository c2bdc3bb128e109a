//! merge-fdata's command line, which shares only its syntax with the other tools'.

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rbolt::{InputFit, MergeOptions, OutputFiles, ProfileFormat};

use crate::cli::flags::definition::{Flag, path, switch, value, weighted_path};
use crate::cli::flags::profile::{NORMALIZE, PROFILED_BINARY};
use crate::cli::flags::recording::FORMATS;
use crate::cli::syntax::Given;
use crate::cli::values::{add_file, choose, percentage, words};
use crate::cli::{flags, messages};

pub static FLAGS: &[Flag<Merge>] = &[
    path(
        "o",
        "FILE",
        "Write the sum to this file, which may be an input, and not to standard output",
        |merge, file| merge.output = file.filter(|file| file.as_os_str() != "-"),
    ),
    path(
        "binary",
        "FILE",
        "Fit the inputs to this program, so that any formats, recordings and releases can be mixed",
        |merge, file| merge.how.binary = file,
    ),
    path("profiled-binary", "FILE", PROFILED_BINARY, |merge, file| {
        add_file(&mut merge.how.merging.profiled_binaries, file)
    }),
    weighted_path(
        "weighted-input",
        "Add this profile too, with its counts multiplied by the weight",
        |merge, input| {
            merge.how.merging.weights.push(input.0);
            merge.how.inputs.push(input.1);
        },
    ),
    switch("normalize", NORMALIZE, |merge, on| merge.how.merging.normalize = on),
    value(
        "profile-format",
        "FORMAT",
        "With -binary, write fdata or yaml [default: by the extension of -o, or else yaml if any input is]",
        |merge: &mut Merge, word| choose(word, FORMATS).map(|format| merge.how.format = Some(format)),
    )
    .completed_by(|| words(FORMATS)),
    switch("ignore-build-id", "Accept a recording of another build that has the program's file name", |merge, on| {
        merge.how.recording.ignore_build_id = on
    }),
    value(
        "max-stale",
        "PERCENT",
        "With -binary, fail if more than this share of an input's counts is for code that has changed or gone",
        |merge, text| percentage(text).map(|limit| merge.most_stale = Some(limit)),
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
    how: MergeOptions,
    output: Option<PathBuf>,
    most_stale: Option<f64>,
    quiet: bool,
    lists_functions: bool,
}

pub fn parse(given: &[Given], inputs: &[OsString]) -> Result<Merge> {
    let mut merge = Merge::default();
    flags::apply(FLAGS, given, &mut merge)?;
    merge.how.inputs.extend(inputs.iter().map(PathBuf::from));
    ensure!(!merge.how.inputs.is_empty(), "no input; the usage is `merge-fdata [-o OUTPUT] INPUT...`");
    ensure!(
        merge.most_stale.is_none() || merge.how.binary.is_some(),
        "-max-stale needs the program; name it with -binary"
    );
    if let (Some(binary), Some(output)) = (&merge.how.binary, &merge.output) {
        let mut binaries = merge.how.merging.profiled_binaries.iter().chain([binary]);
        ensure!(
            !binaries.any(|binary| OutputFiles::is_same_file(output, binary)),
            "{}: -o would overwrite the program; name another file",
            output.display()
        );
        merge.how.format = merge.how.format.or_else(|| format_of(output));
    }
    Ok(merge)
}

fn format_of(path: &Path) -> Option<ProfileFormat> {
    match path.extension()?.to_str()? {
        "fdata" => Some(ProfileFormat::Fdata),
        "yaml" | "yml" => Some(ProfileFormat::Yaml),
        _ => None,
    }
}

impl Merge {
    pub fn run(&self) -> Result<()> {
        messages::reserve_stdout();
        if self.lists_functions {
            messages::warning("-print is accepted but does nothing");
        }
        let merged = rbolt::merge_with(&self.how)?;
        for path in &merged.empty {
            messages::warning(format_args!("{}: it is empty, and has been skipped", path.display()));
        }
        merged.fits.iter().try_for_each(|fit| self.judge(fit))?;
        match &self.output {
            Some(path) => merged.save(path)?,
            None if self.quiet && merged.format == ProfileFormat::Yaml => {}
            None => {
                let written = stdout().write_all(&merged.profile).and_then(|()| stdout().flush());
                written.context("cannot write to standard output")?;
            }
        }
        if merged.samples > 0 {
            messages::info(format_args!("the recordings have {} samples in the program", merged.samples));
        }
        messages::merged(merged.files);
        Ok(())
    }

    /// The sum fits the program whatever went into it, so only this step can tell how old the inputs are.
    fn judge(&self, InputFit { path, lost, stale, .. }: &InputFit) -> Result<()> {
        let path = path.display();
        if let Some(limit) = self.most_stale {
            ensure!(
                *stale <= limit,
                "{path}: {stale:.1}% of its counts are stale, which is over the limit of {limit}%"
            );
        }
        if *lost > 50.0 {
            messages::warning(format_args!(
                "{path}: {lost:.1}% of its counts fit nothing in the program; of an earlier release, only YAML or a \
                 recording with -profiled-binary is carried over"
            ));
        } else if *stale > 0.0 {
            messages::info(format_args!("{path}: {stale:.1}% of its counts are stale, and {lost:.1}% were dropped"));
        }
        Ok(())
    }
}
