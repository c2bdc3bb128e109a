//! How to read a recording, and how to write a profile.

/// A format that profiles are written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum ProfileFormat {
    /// One line for each branch or sample, by function and offset.
    #[default]
    Fdata,
    /// Counts by function and block.
    Yaml,
}
