//! A post-link optimizer for ELF programs and libraries.
//!
//! [`rewrite`] does what the `rbolt` command does, as [`Options`] say. An `xtask` or a release tool needs three steps:
//!
//! ```no_run
//! use rbolt::{Instrumentation, Options};
//!
//! let (mut counting, mut how) = (Options::new("app", "app.counting"), Instrumentation::default());
//! how.file = "app.fdata".into();
//! counting.instrument = Some(how);
//! rbolt::rewrite(&counting)?;
//!
//! anyhow::ensure!(std::process::Command::new("./app.counting").arg("work").status()?.success());
//!
//! let mut options = Options::tuned("app", "app.fast", "app.fdata");
//! options.verify = true;
//! let report = rbolt::rewrite(&options)?;
//! println!("moved {} of {} functions", report.moved, report.functions);
//! # anyhow::Ok(())
//! ```
//!
//! [`inspect`], [`verify`], [`convert`], [`merge`], [`weigh`] and [`symbolize`] do the jobs of the subcommands. None of
//! them prints.
//! [`rewrite_uncommitted`] lets the files of several steps appear together, through [`OutputFiles`].

// Each module is a layer, and uses only those below it. `tests/structure.rs` has their order, and
// `docs/architecture.md` a picture.
mod arch;
mod base;
mod driver;
mod emit;
mod format;
mod ir;
mod lift;
mod optimize;
mod options;
mod place;
mod profile;
mod program;
mod report;
mod runtime;
mod verify;

pub use base::OutputFiles;
pub use base::paths::with_suffix;
pub use driver::{AddressKind, SourceFrame, Symbolized, Symbolizer, SymbolizerFiles, symbolize};
pub use driver::{Weighed, Weights, inspect, inspect_uncommitted, rewrite, rewrite_uncommitted, weigh};
pub use ir::Obstacle;
pub use optimize::measure::{DynoStats, HeatMap, HotBlock, HotFunction, HotSpan};
pub use optimize::passes::ChangeCounts;
pub use options::Fitting;
pub use options::{BlockAlignment, HugePages, Placement};
pub use options::{BlockOrder, FunctionOrder, Instrumentation, Options, Patterns, SplitStrategy, Splitting, Watcher};
pub use options::{Changes, DebugFilePlace, DebugFileSearch, DebugInfo, Folding, Inlining, JumpTables, PltCalls};
pub use options::{MergeOptions, Merging, ProfileFormat, RecordingOptions};
pub use profile::merge::{InputFit, Merged, merge, merge_with};
pub use profile::recording::{Detail, FileTime, Recorder, RecordingReport, TimeByFile, convert, time_by_file};
pub use program::find_debug_file;
pub use report::{Candidate, CandidateResult, Comparison, Finding, Timing, TimingMethod, Tuning};
pub use report::{ChangedFunction, Pinned, ProfileReport, Report, UnmatchedPatterns, demangle, percent};
pub use report::{FileOutcome, Overview};
pub use verify::{Verdict, verify};
