//! How to read a recording, and how to write a profile.

/// A format that profiles are written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum ProfileFormat {
    /// One line for each branch or sample, by function and offset.
    #[default]
    Fdata,
    /// Counts by function and block.
    Yaml,
}

/// How to read perf.data, pprof or pre-aggregated text.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RecordingOptions {
    /// Read the profile as pre-aggregated text, without trying to recognise its format.
    pub pre_aggregated: bool,
    /// Use only the sampled addresses, even where there are branch stacks.
    pub plain_samples: bool,
    /// Use only this process's samples.
    pub pid: Option<u32>,
    /// Accept samples of a file that has the input's name but another build-id.
    pub ignore_build_id: bool,
    /// Read no more samples than this.
    pub max_samples: Option<u64>,
    /// Guess how far the code ran after the newest branch of each stack.
    pub impute_fall_through: bool,
}
