//! Which of BOLT's tools a command line is for. The program's name decides, or else its first word.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Bolt,
    Perf2Bolt,
    MergeFdata,
}

impl Tool {
    pub const ALL: [Self; 3] = [Self::Bolt, Self::Perf2Bolt, Self::MergeFdata];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bolt => "llvm-bolt",
            Self::Perf2Bolt => "perf2bolt",
            Self::MergeFdata => "merge-fdata",
        }
    }

    /// Only the start of the name counts, because distributions add a version to it.
    pub fn of_program(path: &OsStr) -> Option<Self> {
        let name = Path::new(path).file_name()?.as_bytes();
        Self::ALL.into_iter().find(|tool| name.starts_with(tool.name().as_bytes()))
    }

    pub fn of_subcommand(word: &OsString) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| word == tool.name())
    }
}
