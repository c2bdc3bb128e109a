//! What a run tells its caller.

mod changed;
mod html;
mod json;
mod overview;
mod profile;
mod summary;
mod text;
mod timing;

use std::path::PathBuf;

use anyhow::{Context, bail};
pub use changed::ChangedFunction;
pub use overview::{FileOutcome, Overview};
pub use profile::ProfileReport;
pub(crate) use summary::summarize;
pub use text::{demangle, percent};
pub use timing::{Candidate, CandidateResult, Comparison, Finding, Timing, TimingMethod, Tuning};

use crate::ir::Obstacle;
use crate::optimize::measure::{DynoStats, HeatMap, HotFunction};
use crate::options::Options;

/// The outcome of [`rewrite`](crate::rewrite).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Report {
    /// The name of the input's processor.
    pub architecture: &'static str,
    /// Whether the input has static relocations, and they were used.
    pub has_relocations: bool,
    /// Whether the input, or its separate debug file, has a full symbol table.
    pub has_symbols: bool,
    /// Whether the input has debug information.
    pub has_debug_info: bool,
    /// The input's separate debug file, if one was used.
    pub debug_file: Option<PathBuf>,
    /// Each file that might have been the input's debug file, with the reason why it was not used.
    pub refused_debug_files: Vec<String>,
    /// The output's separate debug file, if one was written.
    pub new_debug_file: Option<PathBuf>,
    /// The file that dwz moved some of the debug information to, if it could not be found.
    pub missing_shared_file: Option<PathBuf>,
    /// The input's size in bytes.
    pub input_bytes: u64,
    /// The output's size, or 0 if none was written.
    pub output_bytes: u64,
    /// The size of all the input's functions.
    pub code_bytes: u64,
    /// How many functions the input has, not counting cold parts and PLT entries.
    pub functions: usize,
    /// How many functions have a new copy.
    pub moved: usize,
    /// How many of the moved functions were split into hot and cold code.
    pub split: usize,
    /// How often each change to the code was made.
    pub changes: crate::optimize::passes::ChangeCounts,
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
    /// For each list of functions in the options that has any, the patterns that match no function.
    pub unmatched_patterns: Vec<UnmatchedPatterns>,
    /// Whether the program's references to `__hot_start` and `__hot_end` had to stay null.
    pub hot_bounds_stay_null: bool,
    /// Whether hot code is aligned and padded for huge pages.
    pub is_aligned_for_huge_pages: bool,
    /// Whether the output asks the kernel for huge pages for its hot code when it starts.
    pub has_start_hook: bool,
    /// Whether the output was to ask for huge pages for its hot code, but has nothing at start-up that could be hooked.
    pub lacks_start_hook: bool,
    /// Whether the output tells glibc's malloc to ask for huge pages.
    pub has_huge_heap: bool,
    /// Whether the output asks for huge pages for its zero-filled data.
    pub has_huge_data: bool,
    /// The size of the new cold code, in bytes.
    pub cold_bytes: u64,
    /// The functions that should have moved and could not, in address order.
    pub pinned: Vec<Pinned>,
    /// The functions that move or are patched, in address order, if they were asked for.
    pub changed: Vec<ChangedFunction>,
    /// The functions that were skipped because a test command failed when they changed. The caller that ran the command
    /// fills this in.
    pub culprits: Vec<ChangedFunction>,
    /// Whether a test command has passed with the output. The caller that ran the command fills this in.
    pub is_tested: bool,
    /// How a command's time with the output compares with the original's. The caller that ran it fills this in.
    pub timing: Option<Timing>,
    /// Whether those times are of a server, to which the command gave work. The caller fills this in too.
    pub is_server_timed: bool,
    /// The other settings that were tried on that command. The caller that ran it fills this in.
    pub tuning: Option<Tuning>,
    /// Why the timing or the tuning stopped early, if it did. The caller fills this in too.
    pub timing_error: Option<String>,
    /// Whether the input has Go code.
    pub has_go_code: bool,
    /// Why all of that code stays where it is, if it does.
    pub why_go_stays: Option<String>,
    /// Whether the input is a program that ends by a system call in code that stays, and so writes no profile at exit.
    pub skips_exit_handlers: bool,
    /// How the profile fitted, if there was one.
    pub profile: Option<ProfileReport>,
    /// What the recording held, if the profile was one.
    pub recording: Option<crate::profile::recording::RecordingReport>,
    /// How many edge counters an instrumented output has.
    pub counters: u64,
    /// How many indirect calls and jumps record their targets in an instrumented output.
    pub indirect_sites: u64,
    /// Profile-weighted counts before and after, if they were asked for.
    pub dyno_stats: Option<[DynoStats; 2]>,
    /// What the verifier found, if it was asked for.
    pub verdict: Option<crate::verify::Verdict>,
    /// Each function's control flow, if it was asked for.
    pub cfgs: Vec<String>,
    /// Whether the input had debug information, which the output lacks.
    pub dropped_debug_info: bool,
    /// Whether the input named a separate file of debug information, and the output names none.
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
            None if options.fitting.most_stale.is_some() => bail!("-max-stale needs a profile; name one with -data"),
            None => Ok(()),
        }
    }

    /// Whether the verifier checked the output's code. That is false for an instrumented file, of which it checks only
    /// the structure.
    pub fn is_verified(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| !verdict.is_instrumented)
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
    /// Why the function cannot move.
    pub reason: Obstacle,
    /// Whether the profile has counts for it.
    pub is_profiled: bool,
    /// The sum of those counts.
    pub weight: u64,
    /// Its size in bytes.
    pub size: u64,
}

/// The patterns of one list of functions that match nothing in the input.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct UnmatchedPatterns {
    /// The flag that gives the list, such as `-skip-funcs`.
    pub flag: &'static str,
    /// The patterns.
    pub patterns: Vec<String>,
}
