//! The flags that say which functions move.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use rbolt::Options;

use super::Settings;
use super::definition::{Flag, bytes, path, switch, value};
use crate::cli::functions::{Lists, Reading, Selection};
use crate::cli::values::{add_file, integer};

pub static FLAGS: &[Flag<Settings>] = &[
    switch(
        "lite",
        "Move only the functions that the profile has counts for [default: true on x86-64, or with -O]",
        |s, on| s.options.lite = Some(on),
    ),
    value(
        "lite-threshold-count",
        "N",
        "With -lite, move only the functions that were called at least this often",
        |s, text| integer(text).map(|count| s.options.lite_least_count = count),
    ),
    value(
        "lite-threshold-pct",
        "PERCENT",
        "With -lite, leave this share of the profiled functions in place, starting with the least called",
        |s, text| integer(text).map(|share| s.options.lite_percentile = share),
    ),
    switch("strict", "Make -lite default to false; rbolt's safety checks stay the same", |s, on| {
        s.choice.is_strict = on
    }),
    switch(
        "relocs",
        "Require the input's static relocations, or with =0 ignore them [default: use them if present]",
        |s, on| s.options.relocs = Some(on),
    ),
    bytes(
        "skip-funcs",
        "PATTERNS",
        "Leave the matching functions where they are, with their bytes unchanged",
        |s, list| s.choice.skipped.words.push(list.into()),
    ),
    path("skip-funcs-file", "FILE", "Read patterns for -skip-funcs from this file, one on each line", |s, file| {
        add_file(&mut s.choice.skipped.files, file)
    }),
    bytes("funcs", "PATTERNS", "Move only the matching functions", |s, list| s.choice.only.words.push(list.into())),
    path("funcs-file", "FILE", "Read patterns for -funcs from this file, one on each line", |s, file| {
        add_file(&mut s.choice.only.files, file)
    }),
    bytes("funcs-no-regex", "NAMES", "Move only the functions with exactly these names", |s, list| {
        s.choice.only_named.words.push(list.into())
    }),
    path(
        "funcs-file-no-regex",
        "FILE",
        "Read names for -funcs-no-regex from this file, one on each line",
        |s, file| add_file(&mut s.choice.only_named.files, file),
    ),
];

#[derive(Default)]
pub struct Deferred {
    is_strict: bool,
    skipped: Lists,
    only: Lists,
    only_named: Lists,
}

impl Deferred {
    pub fn files(&self) -> Vec<PathBuf> {
        [&self.skipped.files[..], &self.only.files, &self.only_named.files].concat()
    }

    pub fn finish(self, options: &mut Options, warnings: &mut Vec<String>) -> Result<()> {
        let (mut skipped, mut only) = (Selection::default(), Selection::default());
        skipped.add(&self.skipped, Reading::Regex)?;
        only.add(&self.only, Reading::Regex)?;
        only.add(&self.only_named, Reading::Literal)?;
        ensure!(skipped.is_empty() || only.is_empty(), "-funcs and -skip-funcs cannot be used together");
        if let Some(file) = self.only.files.iter().chain(&self.only_named.files).next()
            && only.is_empty()
        {
            warnings.push(format!("{} names no function, so any function may move", file.display()));
        }
        options.skip_functions = skipped.compile("-skip-funcs", warnings)?;
        options.only_functions = only.compile("-funcs", warnings)?;
        if self.is_strict {
            options.lite.get_or_insert(false);
        }
        Ok(())
    }
}
