//! What the reports want to know of a unit, taken while its graph exists.

mod dyno;
mod heat;
mod listing;

pub use dyno::DynoStats;
pub use heat::{HeatMap, HotBlock, HotFunction, HotSpan};
pub use listing::print_cfg;
