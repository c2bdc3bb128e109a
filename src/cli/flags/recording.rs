//! The flags for recordings of a sampling profiler.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use rbolt::{Options, ProfileFormat};

use super::path;
use crate::cli::values::integer;

#[derive(Args)]
pub struct Recording {
    /// Use this perf.data or pre-aggregated text, as -data would; - is standard input
    #[arg(long, alias = "p", value_name = "FILE")]
    perfdata: Option<OsString>,
    /// Write its counts to -o as a profile, and no binary; this is what perf2bolt does
    #[arg(long)]
    pub aggregate_only: bool,
    /// The format of that profile [default: fdata]
    #[arg(long, value_name = "FORMAT")]
    profile_format: Option<Format>,
    /// The recording is pre-aggregated text
    #[arg(long)]
    pa: bool,
    /// Use the sampled addresses, and no branch stacks
    #[arg(long, aliases = ["ba", "nl"])]
    basic_events: bool,
    /// Use only this process's samples
    #[arg(long, value_name = "PID", value_parser = integer::<u32>)]
    pid: Option<u32>,
    /// Accept a recording of another build with the same file name
    #[arg(long)]
    ignore_build_id: bool,
    /// Read only the first N samples
    #[arg(long, value_name = "N", value_parser = integer::<u64>)]
    max_samples: Option<u64>,
    /// Guess how far the code ran after the newest branch of each stack
    #[arg(long)]
    impute_trace_fall_through: bool,
    /// Add a note by which perf2bolt turns a recording of the output into a profile of the input
    #[arg(long)]
    enable_bat: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Fdata,
    Yaml,
}

impl Recording {
    pub fn apply(&self, options: &mut Options) -> Result<()> {
        if let Some(recording) = path(&self.perfdata) {
            ensure!(options.profile.is_none(), "-p and -data cannot be used together; merge-fdata adds profiles up");
            options.profile = Some(if recording.as_os_str() == "-" { "/dev/stdin".into() } else { recording.into() });
        }
        options.profile_format = match self.profile_format {
            None | Some(Format::Fdata) => ProfileFormat::Fdata,
            Some(Format::Yaml) => ProfileFormat::Yaml,
        };
        options.address_translation = self.enable_bat;
        let how = &mut options.recording;
        how.pre_aggregated = self.pa;
        how.plain_samples = self.basic_events;
        how.pid = self.pid.filter(|&pid| pid != 0);
        how.ignore_build_id = self.ignore_build_id;
        how.max_samples = self.max_samples;
        how.impute_fall_through = self.impute_trace_fall_through;
        Ok(())
    }
}
