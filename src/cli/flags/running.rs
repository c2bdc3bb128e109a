//! The flags that say how to run and what to print.

use std::ffi::OsString;
use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Args;
use rbolt::Options;

use crate::cli::functions::{Reading, Selection};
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
    pub time_phases: bool,
    /// Say more, from level 1 up
    #[arg(short = 'v', value_name = "LEVEL", value_parser = integer::<u32>)]
    pub verbosity: Option<u32>,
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
    pub fn apply(&self, options: &mut Options, warnings: &mut Vec<String>) -> Result<()> {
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
