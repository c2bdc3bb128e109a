//! The flags that say how to run and what to print.

use std::ffi::OsString;
use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Args;
use rbolt::Options;

use super::path;
use crate::cli::functions::{Reading, Selection};
use crate::cli::messages::Talk;
use crate::cli::values::integer;

#[derive(Args)]
pub struct Running {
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
    /// Name each function whose profile is stale
    #[arg(long)]
    report_stale: bool,
    /// Print how the profile's counts are spread over functions
    #[arg(long)]
    print_profile_stats: bool,
    /// Print how many cache lines and pages the hot code takes, before and after
    #[arg(long)]
    print_cache_metrics: bool,
    /// Write a page that shows what was gained
    #[arg(long, value_name = "FILE")]
    report: Option<OsString>,
    /// Write the results as JSON: to standard output, or with =FILE to a file
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "-")]
    json: Option<OsString>,
    /// Write messages here; errors go to stderr too
    #[arg(long, value_name = "FILE")]
    log_file: Option<OsString>,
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

impl Running {
    pub fn talk(&self) -> Talk {
        Talk {
            verbosity: self.verbosity.unwrap_or(0),
            time_phases: self.time_phases,
            stale_names: self.report_stale,
            profile_stats: self.print_profile_stats,
            cache_metrics: self.print_cache_metrics,
            html: path(&self.report).map(Into::into),
            json: path(&self.json).map(Into::into),
            dyno_stats: self.dyno_stats,
            log: path(&self.log_file).map(Into::into),
        }
    }

    pub fn apply(&self, options: &mut Options, warnings: &mut Vec<String>) -> Result<()> {
        let mut printed = Selection::default();
        printed.add(&self.print_only, None, Reading::Regex)?;
        options.print_only = printed.compile("-print-only", warnings)?;
        options.print_cfg = self.print_cfg;
        let has_report = self.report.is_some() || self.json.is_some();
        options.dyno_stats = self.dyno_stats || has_report;
        options.describe_heat = has_report || self.print_profile_stats || self.print_cache_metrics;
        options.verify = self.verify;
        options.threads = NonZeroUsize::new(if self.no_threads { 1 } else { self.thread_count.unwrap_or(0).into() });
        Ok(())
    }
}
