//! The file formats that rbolt reads and writes: their constants and codecs, and no knowledge of any program.

pub mod android_relocations;
pub mod bat;
pub mod counter_file;
// The layout of the counters and their tables. The runtime is compiled from the same source.
#[path = "../../runtime/shared/mod.rs"]
pub mod counting;
pub mod debug_file;
pub mod debug_sections;
pub mod fdata;
pub mod foreign;
pub mod go;
// glibc's own structure, which the hook of `-huge-heap` recognizes with the same source.
#[path = "../../runtime/huge_heap/malloc_parameters.rs"]
#[expect(dead_code, reason = "only the hook sets the fields")]
pub mod malloc_parameters;
pub mod perf;
pub mod pprof;
pub mod unwind;
pub mod verifier_map;
pub mod yaml;
