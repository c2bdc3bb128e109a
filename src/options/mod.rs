//! What a run is asked to do.

mod changes;
mod counting;
mod debug;
mod layout;
mod merging;
mod patterns;
mod profile;
mod recording;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;

pub use self::changes::{Changes, Folding, Inlining, JumpTables, PltCalls};
pub use self::counting::{Instrumentation, Watcher};
pub use self::debug::{DebugFilePlace, DebugFileSearch, DebugInfo};
pub use self::layout::{BlockAlignment, BlockOrder, FunctionOrder, HugePages, Placement, SplitStrategy, Splitting};
pub use self::merging::{MergeOptions, Merging};
pub use self::patterns::Patterns;
pub use self::profile::Fitting;
pub use self::recording::{ProfileFormat, RecordingOptions};

/// Everything that [`rewrite`](crate::rewrite) needs to know.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The linked ELF program or library.
    pub input: PathBuf,
    /// Where the result goes. It may be the input.
    pub output: PathBuf,
    /// An fdata or YAML profile of the input, a counter file, a recording, or a folder of them.
    pub profile: Option<PathBuf>,
    /// More profiles, whose counts are added to those of `profile` as [`merge_with`](crate::merge_with) adds them.
    pub more_profiles: Vec<PathBuf>,
    /// The weights of `profile` and `more_profiles`, and the other builds that they may be of.
    pub merging: Merging,
    /// How to read the profiles that are recordings.
    pub recording: RecordingOptions,
    /// The format that [`convert`](crate::convert) writes.
    pub profile_format: ProfileFormat,
    /// Add a note by which [`convert`](crate::convert) turns a recording of the output into a profile of the input.
    /// It credits inlined code to the call, so it is best used without [`Changes::inline_hot`].
    pub address_translation: bool,
    /// How the profile is matched to functions that have changed, and how well it must fit.
    pub fitting: Fitting,
    /// Build a counting binary in place of an optimized one.
    pub instrument: Option<Instrumentation>,
    /// The order of blocks inside each function.
    pub block_order: BlockOrder,
    /// The order of functions.
    pub function_order: FunctionOrder,
    /// Cluster functions by the size of their executed blocks, not their whole size.
    pub order_by_hot_size: bool,
    /// Move cold blocks out of hot functions.
    pub split: Option<Splitting>,
    /// What may be done to the code, besides moving it.
    pub changes: Changes,
    /// Keep the debug information, and make it describe the new code.
    pub debug_info: Option<DebugInfo>,
    /// How to find the input's separate debug file.
    pub debug_file: DebugFileSearch,
    /// The seed for the random orders and splits.
    pub seed: u64,
    /// The boundary that functions start on: a power of two.
    pub align_functions: u32,
    /// The most bytes of padding that are spent on aligning one function.
    pub align_functions_max_bytes: u32,
    /// Where new code goes as a whole.
    pub placement: Placement,
    /// Move only profiled functions. `None` takes the target's default.
    pub lite: Option<bool>,
    /// Make `lite` the default on every target.
    pub prefers_lite: bool,
    /// In `lite` mode, move only the functions that were entered at least this often.
    pub lite_least_count: u64,
    /// In `lite` mode, leave the least often entered functions in place, up to this percentage of the profiled ones.
    pub lite_percentile: u32,
    /// Require (`true`) or ignore (`false`) static relocations. `None` uses them if they are there.
    pub relocs: Option<bool>,
    /// Functions that keep their address and their bytes. Not even their calls of moved functions are redirected.
    pub skip_functions: Option<Patterns>,
    /// More functions to skip, by the input addresses of their entries.
    pub skip_addresses: BTreeSet<u64>,
    /// The only functions that may move.
    pub only_functions: Option<Patterns>,
    /// Describe each moved function's control flow in the report.
    pub print_cfg: bool,
    /// Limits `print_cfg` to these functions.
    pub print_only: Option<Patterns>,
    /// Put profile-weighted counts, before and after, in the report.
    pub dyno_stats: bool,
    /// Put the blocks of each function that ran, with their counts and their old and new places, in the report.
    pub describe_heat: bool,
    /// List every function that moves or is patched in the report.
    pub list_changed: bool,
    /// Check the output with [`verify`](crate::verify), and write it only if it passes.
    pub verify: bool,
    /// Worker threads. `None` uses every core.
    pub threads: Option<NonZeroUsize>,
    /// Keep the symbol table, if the input has one.
    pub keep_symbols: bool,
    /// Add `.note.bolt_info`.
    pub info_note: bool,
    /// The flags recorded in `.note.bolt_info`. They must not depend on paths or on the thread count.
    pub recorded_flags: String,
}

impl Options {
    /// Options that move every function and change no order.
    ///
    /// They keep debug information only if `output` is now the same file as `input`, whose copy may be the only one.
    pub fn new(input: impl Into<PathBuf>, output: impl Into<PathBuf>) -> Self {
        let (input, output) = (input.into(), output.into());
        let debug_info = is_same_file(&input, &output).then(DebugInfo::default);
        Self {
            input,
            output,
            profile: None,
            more_profiles: Vec::new(),
            merging: Merging::default(),
            recording: RecordingOptions::default(),
            profile_format: ProfileFormat::Fdata,
            address_translation: false,
            fitting: Fitting::default(),
            instrument: None,
            block_order: BlockOrder::None,
            function_order: FunctionOrder::None,
            order_by_hot_size: true,
            split: None,
            changes: Changes::default(),
            debug_info,
            debug_file: DebugFileSearch::default(),
            seed: 42,
            align_functions: 64,
            align_functions_max_bytes: 32,
            placement: Placement::default(),
            lite: None,
            prefers_lite: false,
            lite_least_count: 0,
            lite_percentile: 0,
            relocs: None,
            skip_functions: None,
            skip_addresses: BTreeSet::new(),
            only_functions: None,
            print_cfg: false,
            print_only: None,
            dyno_stats: false,
            describe_heat: false,
            list_changed: false,
            verify: false,
            threads: None,
            keep_symbols: true,
            info_note: true,
            recorded_flags: String::new(),
        }
    }

    /// Options that optimize for a profile with the best settings, as `-O` does.
    pub fn tuned(input: impl Into<PathBuf>, output: impl Into<PathBuf>, profile: impl Into<PathBuf>) -> Self {
        let mut options = Self { profile: Some(profile.into()), ..Self::new(input, output) };
        options.tune();
        options
    }

    /// Turns on the best settings that have been measured, and keeps debug information.
    ///
    /// Which settings are best may change between releases.
    pub fn tune(&mut self) {
        (self.block_order, self.function_order) = (BlockOrder::ExtTsp, FunctionOrder::CdSort);
        self.split = Some(Splitting { all_cold: true, landing_pads: true, ..Splitting::default() });
        (self.changes.plt_calls, self.changes.jump_tables) = (PltCalls::Hot, JumpTables::ByUse);
        (self.changes.shorten_double_jumps, self.fitting.infer_stale) = (true, true);
        (self.changes.duplicate_tails, self.changes.remove_nops, self.placement.pad_lines) = (true, true, true);
        (self.changes.inline_hot, self.changes.discount_inlined) = (true, true);
        self.prefers_lite = true;
        self.debug_info.get_or_insert_default();
    }

    /// Whether new code may overwrite old code. It never does in an instrumented file, because the counting runtime
    /// tells old code from new by address.
    pub(crate) fn reuses_old_text(&self) -> bool {
        self.placement.use_old_text && self.instrument.is_none()
    }

    pub(crate) fn has_hot_text(&self) -> bool {
        self.placement.hot_text.unwrap_or(self.function_order != FunctionOrder::None || self.instrument.is_some())
    }

    /// Checks the options, and runs `work` on as many threads as they ask for.
    pub(crate) fn install<T: Send>(&self, work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
        self.check()?;
        crate::base::threads::with_pool(self.threads, work)
    }

    fn check(&self) -> anyhow::Result<()> {
        self.placement.check()?;
        let alignment = self.align_functions;
        ensure!(alignment.is_power_of_two() && alignment <= 4096, "-align-functions must be a power of two up to 4096");
        ensure!(self.threads.is_none_or(|threads| threads.get() <= 1024), "-thread-count must be at most 1024");
        let length = self.instrument.as_ref().map_or(1, |how| how.file.as_os_str().len());
        ensure!((1..4096).contains(&length), "-instrumentation-file must be a path of 1 to 4095 bytes");
        Ok(())
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    match (a.metadata(), b.metadata()) {
        (Ok(a), Ok(b)) => (a.dev(), a.ino()) == (b.dev(), b.ino()),
        _ => false,
    }
}
