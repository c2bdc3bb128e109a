//! How several profiles are added together.

use std::num::NonZeroU64;
use std::path::PathBuf;

use super::{ProfileFormat, RecordingOptions};

/// How much each of several profiles counts, and which other builds they may be of.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Merging {
    /// What each profile's counts are multiplied by, in the order of the profiles. Those beyond its end have weight 1.
    pub weights: Vec<NonZeroU64>,
    /// Give each profile a share of the sum that follows from its weight alone, however many counts it has.
    pub normalize: bool,
    /// Other binaries that recordings may be of: earlier releases, or outputs made with
    /// [`Options::address_translation`](crate::Options::address_translation). Their counts are carried over.
    pub profiled_binaries: Vec<PathBuf>,
}

/// Everything that [`merge_with`](crate::merge_with) needs to know.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct MergeOptions {
    /// The profiles. A folder stands for every file under it.
    pub inputs: Vec<PathBuf>,
    /// Their weights, and the other builds that they may be of.
    pub merging: Merging,
    /// The program that the sum is for. Without it, the inputs must be alike, and none may be a recording.
    pub binary: Option<PathBuf>,
    /// How to read the inputs that are recordings.
    pub recording: RecordingOptions,
    /// The format of the sum. `None` is YAML if any input is, and otherwise fdata.
    pub format: Option<ProfileFormat>,
}
