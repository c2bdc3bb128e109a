//! The records and headers of perf.data, as `perf record` writes it to a file, a folder or a pipe.

pub mod event;
pub mod header;
pub mod stream;
pub mod writer;
