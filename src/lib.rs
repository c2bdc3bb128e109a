//! A post-link optimizer for ELF programs and libraries.

mod options;

pub use options::{BlockOrder, FunctionOrder, Instrumentation, Options, Patterns, Splitting};
