//! Turns each unit that moves into new code with no address yet: edits its graph, orders and splits its blocks or adds
//! counters, and lowers the result to bytes and links.

pub mod instrument;
pub mod lower;
pub mod measure;
mod moved;
mod order;
pub mod passes;
mod pipeline;
mod units;

pub use moved::Moved;
pub use pipeline::{Pipeline, UnitReport};
pub use units::{FragmentId, FragmentOrder, Optimized};
