//! Small programs that are built, rewritten by the real binary, run and compared with their originals.
//!
//! `tests/run` installs the compilers and runs everything. `harness/case.rs` says how to add a program.

mod harness;

mod applications;
mod bad_input;
mod behaviour;
mod bisect;
mod builds;
mod changes;
mod cli;
mod debug_files;
mod debug_info;
mod dynamic_tables;
mod exact_counts;
mod files;
mod flags;
mod go;
mod go_debugging;
mod go_verify;
mod harmless;
mod huge_heap;
mod inference;
mod inlined_frames;
mod instrumentation;
mod manual;
mod merging;
mod old_text;
mod optimization;
mod output;
mod packaging;
mod pgo;
mod pinning;
mod placement;
mod pprof;
mod production;
mod reports;
mod sampling;
mod sframe;
mod size;
mod stored;
mod survival;
mod symbolize;
mod targets;
mod timing;
mod toolchains;
mod tools;
mod verify;
mod warnings;
mod yaml;
