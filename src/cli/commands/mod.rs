//! What each subcommand does. A file for each.

pub mod bisect;
pub mod diff;
mod finish;
pub mod heatmap;
pub mod inspect;
pub mod linker;
pub mod links;
pub mod manual;
pub mod merge;
pub mod pgo;
pub mod rewrite;
pub mod symbolize;
