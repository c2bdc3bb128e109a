//! Unwind information as a state of each instruction.
//!
//! A CFI program is only valid in its original order, so it is never replayed or spliced. It is evaluated to rows,
//! and each output fragment is encoded afresh as the differences between the rows of its instructions. Exception
//! tables are treated alike: each instruction has a call site, or none.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

pub mod cfi;
mod encode;
mod lsda;
mod pointer;
pub mod row;
pub mod sframe;
mod table;

use encode::Blob;
pub use encode::{FragmentTables, Lsda};
pub use lsda::{CallSite, Exceptions, Handler, Personality, TableBytes};
pub use pointer::Pointer;
pub use table::{Cie, Fde, FdeId, FrameTable};
