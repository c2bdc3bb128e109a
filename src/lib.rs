//! A post-link optimizer for ELF programs and libraries.
//!
//! ```no_run
//! let mut options = rbolt::Options::new("prog", "prog.opt");
//! options.profile = Some("prof.fdata".into());
//! options.block_order = rbolt::BlockOrder::ExtTsp;
//! options.function_order = rbolt::FunctionOrder::CdSort;
//! let report = rbolt::rewrite(&options)?;
//! println!("moved {} of {} functions", report.moved, report.functions);
//! # anyhow::Ok(())
//! ```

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
mod passes;
mod profile;
mod program;
mod recording;
mod report;
mod survey;
mod transform;
mod unwind;
mod verify;
mod write;

pub use driver::rewrite;
pub use ir::Obstacle;
pub use merge::{Merged, merge};
pub use options::Fitting;
pub use options::{BlockAlignment, HugePages, Placement};
pub use options::{BlockOrder, FunctionOrder, Instrumentation, Options, Patterns, SplitStrategy, Splitting, Watcher};
pub use options::{Changes, DebugInfo, Folding, Inlining, JumpTables, PltCalls};
pub use options::{ProfileFormat, RecordingOptions};
pub use passes::ChangeCounts;
pub use recording::{RecordingReport, convert};
pub use report::{DynoStats, HeatMap, HotBlock, HotFunction, HotSpan, Pinned, ProfileReport, Report};
pub use verify::{Verdict, verify};
