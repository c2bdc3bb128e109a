//! How well the profile fitted, and the limits that a run may set on that.

use anyhow::{Result, bail};

use crate::options::Fitting;

/// How a profile fitted the input.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ProfileReport {
    /// Whether the profile is YAML, which can be carried over to other builds.
    pub is_yaml: bool,
    /// How many functions have counts.
    pub profiled: usize,
    /// How many names in the profile match no function.
    pub unknown_names: usize,
    /// How many functions have a record that fits nothing in them.
    pub stale_functions: usize,
    /// The sum of the counts that lie in the input's functions.
    pub total: u64,
    /// The part of `total` that is in functions which moved, whether or not it fits their code.
    pub moved: u64,
    /// The part of `total` that is in records which fit nothing.
    pub stale: u64,
    /// The functions that have such records.
    pub stale_names: Vec<String>,
    /// The functions that have changed since the profile was taken, and whose counts were inferred.
    pub inferred_names: Vec<String>,
    /// The part of `total` that is in functions whose counts were inferred.
    pub inferred: u64,
    /// How many names in the profile were matched with a function of another name.
    pub renamed: usize,
    /// The sum of the counts that lie in no function of the input. It is not part of `total`.
    pub unknown: u64,
}

impl ProfileReport {
    /// The sum of all the profile's counts, whether or not they fit. Every share of the profile is a share of this.
    pub fn counts(&self) -> u64 {
        self.total.saturating_add(self.unknown)
    }

    /// The counts that could not be used, because they are for code that the input does not have.
    pub fn lost(&self) -> u64 {
        self.stale.saturating_add(self.unknown)
    }

    /// The percentage of all counts that were used: they fit a function, and it moved.
    ///
    /// It is rounded down to two decimals, so that `-min-coverage` tests the very figure that is printed.
    pub fn coverage(&self) -> f64 {
        let used = u128::from(self.moved.saturating_sub(self.stale));
        (10_000 * used / u128::from(self.counts().max(1))) as f64 / 100.0
    }

    /// The percentage of all counts that are for code which has changed or gone, inferred or not.
    pub fn staleness(&self) -> f64 {
        100.0 * self.lost().saturating_add(self.inferred) as f64 / self.counts().max(1) as f64
    }

    /// Fails if the profile fits worse than the limits allow.
    pub fn check(&self, limits: &Fitting) -> Result<()> {
        let (stale, profiled, coverage, staleness) =
            (self.stale_functions, self.profiled, self.coverage(), self.staleness());
        if let Some(limit) = limits.stale_limit.filter(|&limit| 100 * stale > limit as usize * profiled) {
            bail!(
                "{stale} of its {profiled} functions are stale, which is over the threshold of {limit}%; train again"
            );
        }
        if let Some(limit) = limits.most_stale.filter(|&limit| staleness > limit) {
            bail!("{staleness:.1}% of its counts are stale, which is over the limit of {limit}%; train again");
        }
        if let Some(limit) = limits.least_coverage.filter(|&limit| coverage < limit) {
            bail!("its coverage is {coverage:.2}%, which is under the limit of {limit}%; `rbolt inspect` says why");
        }
        Ok(())
    }
}
