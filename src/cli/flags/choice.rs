//! The flags that say which functions move.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Args;
use rbolt::Options;

use super::path;
use crate::cli::functions::{Reading, Selection};
use crate::cli::values::{boolean, integer};

#[derive(Args)]
pub struct Choice {
    /// Move only profiled functions [default: true on x86-64]
    #[arg(long, value_name = "BOOL", value_parser = boolean)]
    lite: Option<bool>,
    /// With -lite, move only the functions that were called this often
    #[arg(long, value_name = "N", value_parser = integer::<u64>)]
    lite_threshold_count: Option<u64>,
    /// With -lite, leave this share of the profiled functions in place: those that were called least
    #[arg(long, value_name = "PERCENT", value_parser = integer::<u32>)]
    lite_threshold_pct: Option<u32>,
    /// Turn -lite off, unless it is given; rbolt trusts its input no more for this
    #[arg(long)]
    strict: bool,
    /// Require or ignore the input's static relocations [default: use them if present]
    #[arg(long, value_name = "BOOL", value_parser = boolean)]
    relocs: Option<bool>,
    /// Leave these functions where they are, with their bytes unchanged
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

impl Choice {
    pub fn apply(&self, options: &mut Options, warnings: &mut Vec<String>) -> Result<()> {
        let (mut skipped, mut only) = (Selection::default(), Selection::default());
        skipped.add(&self.skip_funcs, path(&self.skip_funcs_file), Reading::Regex)?;
        only.add(&self.funcs, path(&self.funcs_file), Reading::Regex)?;
        only.add(&self.funcs_no_regex, path(&self.funcs_file_no_regex), Reading::Literal)?;
        ensure!(skipped.is_empty() || only.is_empty(), "-funcs and -skip-funcs cannot be used together");
        options.skip_functions = skipped.compile("-skip-funcs", warnings)?;
        options.only_functions = only.compile("-funcs", warnings)?;
        options.lite = self.lite.or(self.strict.then_some(false));
        options.lite_least_count = self.lite_threshold_count.unwrap_or(0);
        options.lite_percentile = self.lite_threshold_pct.unwrap_or(0);
        options.relocs = self.relocs;
        Ok(())
    }
}
