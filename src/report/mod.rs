//! What a run tells its caller.

mod cfg;
mod changed;
mod dyno;
mod heat;
mod html;
mod json;
mod summary;
mod text;

use anyhow::{Context, bail};
pub(crate) use cfg::print_cfg;
pub use changed::ChangedFunction;
pub use dyno::DynoStats;
pub use heat::{HeatMap, HotBlock, HotFunction, HotSpan};
pub(crate) use summary::summarize;
pub use text::{demangle, percent};

use crate::ir::Obstacle;
use crate::options::{Fitting, Options};

/// The outcome of [`rewrite`](crate::rewrite).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Report {
    /// The name of the input's processor.
    pub architecture: &'static str,
    /// Whether the linker's relocations were there to be used.
    pub has_relocations: bool,
    /// Whether the input has a full symbol table.
    pub has_symbols: bool,
    /// Whether it has debug information.
    pub has_debug_info: bool,
    /// Its size.
    pub input_bytes: u64,
    /// The output's size, or 0 if none was written.
    pub output_bytes: u64,
    /// The size of all the input's functions.
    pub code_bytes: u64,
    /// How many functions the input has, not counting cold parts and PLT entries.
    pub functions: usize,
    /// How many of them have a new copy.
    pub moved: usize,
    /// How many of those have a cold fragment.
    pub split: usize,
    /// How often each change to the code was made.
    pub changes: crate::ChangeCounts,
    /// The size of the new hot code, in bytes.
    pub hot_bytes: u64,
    /// The size of the new warm code, in bytes.
    pub warm_bytes: u64,
    /// How many bytes of new code lie over old code.
    pub reused_bytes: u64,
    /// The size of the pages that the output loads with.
    pub page_size: u64,
    /// How many names in the order file match no function.
    pub unknown_ordered: usize,
    /// Whether the program's references to `__hot_start` and `__hot_end` had to stay null.
    pub hot_bounds_stay_null: bool,
    /// Whether hot code is aligned and padded for huge pages.
    pub is_aligned_for_huge_pages: bool,
    /// Whether the output asks the kernel for huge pages when it starts.
    pub has_start_hook: bool,
    /// Whether the output was to ask for huge pages, but has nothing at start-up that could be hooked.
    pub lacks_start_hook: bool,
    /// The size of the new cold code, in bytes.
    pub cold_bytes: u64,
    /// The functions that should have moved and could not, in address order.
    pub pinned: Vec<Pinned>,
    /// The functions that move or are patched, in address order, if they were asked for.
    pub changed: Vec<ChangedFunction>,
    /// The functions that were skipped because a command failed when they changed. Whoever ran it fills this in.
    pub culprits: Vec<ChangedFunction>,
    /// Whether a command has passed with the output. Whoever ran it fills this in.
    pub is_tested: bool,
    /// Whether the input has Go code, all of which stays where it is.
    pub has_go_code: bool,
    /// How the profile fitted, if there was one.
    pub profile: Option<ProfileReport>,
    /// What the recording held, if the profile was one.
    pub recording: Option<crate::RecordingReport>,
    /// How many edge counters an instrumented output has.
    pub counters: u64,
    /// How many indirect calls and jumps record their targets in an instrumented output.
    pub indirect_sites: u64,
    /// Profile-weighted counts before and after, if they were asked for.
    pub dyno_stats: Option<[DynoStats; 2]>,
    /// What the verifier found, if it was asked for.
    pub verdict: Option<crate::Verdict>,
    /// Each function's control flow, if it was asked for.
    pub cfgs: Vec<String>,
    /// Whether the input had debug information, which the output lacks.
    pub dropped_debug_info: bool,
    /// Whether the input named a separate file of debug information, which does not describe the output.
    pub dropped_debug_link: bool,
    /// Each part of the debug information that could not be updated, and why.
    pub old_debug_info: Vec<String>,
    /// Whether the program headers had to leave the start of the file, where strip expects them.
    pub moved_program_headers: bool,
    /// The functions that ran and moved, hottest first, if they were asked for.
    pub hot_functions: Vec<HotFunction>,
}

impl Report {
    /// Fails if the profile is worse than the options allow.
    pub(crate) fn check(&self, options: &Options) -> anyhow::Result<()> {
        match self.profile.as_ref().zip(options.profile.as_ref()) {
            Some((profile, path)) => profile.check(&options.fitting).with_context(|| path.display().to_string()),
            None if options.fitting.least_coverage.is_some() => {
                bail!("-min-coverage needs a profile; name one with -data")
            }
            None => Ok(()),
        }
    }

    /// Where [`Report::hot_functions`] ran before, and where they run now.
    pub fn heat_maps(&self) -> [HeatMap; 2] {
        let blocks = || self.hot_functions.iter().flat_map(|function| &function.blocks);
        [HeatMap::new(blocks().map(|block| block.before)), HeatMap::new(blocks().map(|block| block.after))]
    }
}

/// A function that stays where it is.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Pinned {
    /// Its name, as a profile spells it.
    pub name: String,
    /// The input address at which the obstacle was found.
    pub address: u64,
    /// The obstacle.
    pub reason: Obstacle,
    /// Whether the profile has counts for it.
    pub is_profiled: bool,
    /// The sum of those counts.
    pub weight: u64,
    /// Its size in bytes.
    pub size: u64,
}

/// How a profile fitted the input.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ProfileReport {
    /// How many functions have counts.
    pub profiled: usize,
    /// How many names in the profile match no function.
    pub unknown_names: usize,
    /// How many functions have a record that fits nothing in them.
    pub stale_functions: usize,
    /// The sum of all counts.
    pub total: u64,
    /// The part of that sum that is in functions which moved.
    pub moved: u64,
    /// The part that is in records which fit nothing.
    pub stale: u64,
    /// The functions that have such records.
    pub stale_names: Vec<String>,
    /// The functions that have changed since the profile was taken, and whose counts were inferred.
    pub inferred_names: Vec<String>,
    /// The part of the sum that is in those.
    pub inferred: u64,
    /// How many names in the profile were matched with a function of another name.
    pub renamed: usize,
    /// The sum of the counts for names that match no function. It is not part of `total`.
    pub unknown: u64,
}

impl ProfileReport {
    fn share(&self, part: u64) -> f64 {
        100.0 * part as f64 / self.total.saturating_add(self.unknown).max(1) as f64
    }

    /// The percentage of all counts that were used: they fit a function, and it moved.
    pub fn coverage(&self) -> f64 {
        self.share(self.moved.saturating_sub(self.stale))
    }

    /// The percentage of all counts that are for code which has changed or gone, inferred or not.
    pub fn staleness(&self) -> f64 {
        self.share(self.stale.saturating_add(self.unknown).saturating_add(self.inferred))
    }

    fn check(&self, limits: &Fitting) -> anyhow::Result<()> {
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
            bail!("its coverage is {coverage:.1}%, which is under the limit of {limit}%; `rbolt inspect` says why");
        }
        Ok(())
    }
}
