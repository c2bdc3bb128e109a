//! The flags that say how the profile is fitted to the input.

use std::ffi::OsString;

use clap::Args;
use rbolt::Options;

use super::path;
use crate::cli::values::integer;

#[derive(Args)]
pub struct Profile {
    /// Write the profile here as YAML, which can outlive this build
    #[arg(short = 'w', value_name = "FILE")]
    write_yaml: Option<OsString>,
    /// Number the blocks in that file depth first
    #[arg(long)]
    profile_use_dfs: bool,
    /// Apply a YAML profile by offsets even to functions that have changed
    #[arg(long)]
    profile_ignore_hash: bool,
    /// Carry a YAML profile over to functions that have changed or been renamed
    #[arg(long, aliases = ["match-profile-with-function-hash", "match-with-call-graph"])]
    infer_stale_profile: bool,
    /// Fail if more than this share of the profiled functions have counts that do not fit [default: 100]
    #[arg(long, value_name = "PERCENT", value_parser = integer::<u32>)]
    stale_threshold: Option<u32>,
    /// Fail if less than this share of the profile's counts fits functions that move
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    min_coverage: Option<f64>,
    /// Fail if more than this share of the profile's counts is for code that has changed or gone
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    max_stale: Option<f64>,
}

impl Profile {
    pub fn apply(&self, options: &mut Options, warnings: &mut Vec<String>) {
        let fitting = &mut options.fitting;
        fitting.write_yaml = path(&self.write_yaml).map(Into::into);
        fitting.number_depth_first = self.profile_use_dfs;
        fitting.ignore_hash = self.profile_ignore_hash;
        fitting.infer_stale |= self.infer_stale_profile;
        fitting.stale_limit = self.stale_threshold;
        (fitting.least_coverage, fitting.most_stale) = (self.min_coverage, self.max_stale);
        if fitting.write_yaml.is_some() && options.profile.is_none() {
            warnings.push("-w writes nothing, because there is no profile".into());
        }
    }
}

fn percentage(text: &str) -> Result<f64, String> {
    let number = text.trim_end_matches('%').parse().ok().filter(|number| (0.0..=100.0).contains(number));
    number.ok_or("expected a number from 0 to 100".into())
}
