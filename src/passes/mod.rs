//! Decisions about what moves, and in what order. A file for each.

mod changes;
mod fold;
mod reorder_blocks;
mod reorder_functions;
mod select;
mod split;

pub use changes::{ChangeCounts, Leaves, change, drop_unreachable};
pub use fold::{Folds, Twin};
pub use reorder_blocks::reorder_blocks;
pub use reorder_functions::{CallGraphNode, reorder_functions};
pub use select::{profiled_or_all, select};
pub use split::split;
