//! rbolt's picture of code: instructions and their effects, a unit's control-flow graph with its unwind state, and new
//! code that has no address yet. None of it depends on a target or on a file.

pub mod cfg;
pub mod code;
mod effect;
mod frame;
mod frame_tables;
mod insn;
mod link;
mod pin;

pub use effect::{Effect, Extend, Index, Op, Reg, RegSet, Relation, Sum};
pub use frame::Frame;
pub use insn::{Fingerprint, Insn, Kind, Operand};
pub use link::{CountedSite, Dispatch, Encoded, Encoding, Features, Guard, Hook, LinkKind, Onward, Span, TargetTest};
pub use pin::{Obstacle, Pin};
