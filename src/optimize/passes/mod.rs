//! Decisions about what moves, and in what order. A file for each.

mod align_blocks;
mod byte_price;
mod changes;
mod duplicate_tails;
mod fold;
mod leave_cold;
mod order_file;
mod pad_lines;
mod reorder_blocks;
mod reorder_functions;
mod select;
mod split;
mod split_warm;

pub use align_blocks::align_blocks;
pub use byte_price::BytePrice;
pub use changes::{Bodies, ChangeCounts, Editor, change, drop_unreachable};
pub use duplicate_tails::duplicate_tails;
pub use fold::{Duplicate, Folds};
pub use leave_cold::{ColdInPlace, leave_cold};
pub use order_file::{OrderFile, write_order};
pub use pad_lines::pad_lines;
pub use reorder_blocks::reorder_blocks;
pub use reorder_functions::reorder_functions;
pub use select::{is_skipped, profiled_or_all, select};
pub use split::{has_pads_after_calls, split};
pub use split_warm::split_warm;
