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
//! [`inspect`], [`verify`], [`convert`], [`merge`] and [`weigh`] do the jobs of the subcommands. None of them prints.
//! [`rewrite_uncommitted`] lets the files of several steps appear together, through [`OutputFiles`].

mod arch;
// The runtime compiles this too.
#[path = "../runtime/shared/mod.rs"]
mod counting;
mod driver;
mod dwarf;
mod elf;
mod hugify;
mod input;
mod instrument;
mod ir;
mod layout;
mod lift;
mod merge;
mod options;
mod order;
mod output_files;
mod passes;
mod profile;
mod program;
mod recording;
mod report;
mod survey;
mod threads;
mod transform;
mod unwind;
mod verify;
mod weigh;
mod write;

pub use driver::{inspect, inspect_uncommitted, rewrite, rewrite_uncommitted};
pub use ir::Obstacle;
pub use merge::{Merged, merge};
pub use options::Fitting;
pub use options::{BlockAlignment, HugePages, Placement};
pub use options::{BlockOrder, FunctionOrder, Instrumentation, Options, Patterns, SplitStrategy, Splitting, Watcher};
pub use options::{Changes, DebugInfo, Folding, Inlining, JumpTables, PltCalls};
pub use options::{ProfileFormat, RecordingOptions};
pub use output_files::OutputFiles;
pub use passes::ChangeCounts;
pub use recording::{RecordingReport, convert};
pub use report::{
    ChangedFunction, DynoStats, HeatMap, HotBlock, HotFunction, HotSpan, Pinned, ProfileReport, Report,
    UnmatchedPatterns, demangle, percent,
};
pub use verify::{Verdict, verify};
pub use weigh::{Weighed, Weights, weigh};
