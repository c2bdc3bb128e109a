//! The basics that any linker-like tool needs: addresses, byte codecs, files and threads. Nothing here knows about
//! machine code.

mod bytes;
mod ids;
mod input;
mod output_files;
pub mod paths;
mod ranges;
pub mod threads;

pub use bytes::{Reader, overlay, put_sleb, put_uleb, reader, string_at};
pub use ids::{Addr, BlockId, FuncId, OutAddr, UnitId};
pub use input::Input;
pub use output_files::{OutputFiles, most_private};
pub use ranges::{RangeSet, coalesce};

/// Runs one phase of the work, under the name that `-time-phases` and the progress display give it.
pub fn phase<T>(name: &'static str, work: impl FnOnce() -> T) -> T {
    tracing::info_span!("phase", name).in_scope(work)
}
