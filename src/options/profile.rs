//! How a profile is fitted to the input.

use std::path::PathBuf;

/// What is done with the profile before it is used.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Fitting {
    /// A path to write the profile to as YAML, which can be applied to later builds too.
    pub write_yaml: Option<PathBuf>,
    /// Number the blocks in `write_yaml`'s file depth first, and not by address.
    pub number_depth_first: bool,
    /// Apply a YAML profile by offsets even to a function whose hash has changed.
    pub ignore_hash: bool,
    /// Carry a YAML profile over to functions that have changed or been renamed.
    pub infer_stale: bool,
    /// Fail if more than this percentage of the profiled functions have counts that do not fit.
    pub stale_limit: Option<u32>,
    /// Fail if [`ProfileReport::coverage`](crate::ProfileReport::coverage) is below this.
    pub least_coverage: Option<f64>,
    /// Fail if [`ProfileReport::staleness`](crate::ProfileReport::staleness) is above this.
    pub most_stale: Option<f64>,
}

impl Fitting {
    /// Lets a profile be used however badly it fits.
    pub fn clear_limits(&mut self) {
        (self.stale_limit, self.least_coverage, self.most_stale) = (None, None, None);
    }
}
