//! The survey, on small programs that are built in memory for every target.

mod pinning;
mod references;
mod units;
mod usage;
