//! The values that the phases hand to each other.

pub mod cfg;
pub mod code;
mod ids;
mod pin;
mod ranges;

pub use ids::{Addr, BlockId, FuncId, UnitId};
pub use pin::{Obstacle, Pin};
pub use ranges::{RangeSet, coalesce};
