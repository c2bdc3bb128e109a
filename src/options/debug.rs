//! Where debug information is found, and how it is kept.

use std::path::PathBuf;

/// Where the debug information that is not in the program itself is read from and written to.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DebugInfo {
    /// The input's `.dwp` file, if it is not `INPUT.dwp`. The output's is `OUTPUT.dwp`.
    pub package: Option<PathBuf>,
    /// The folder that relative names of `.dwo` files are resolved in, instead of the one that they were compiled in.
    pub build_folder: Option<PathBuf>,
    /// Where new `.dwo` files go, if not in `OUTPUT.dwos`.
    pub folder: Option<PathBuf>,
    /// Where the output's separate debug file goes, if the input has one.
    pub debug_file: DebugFilePlace,
}

/// Where the separate debug file of an output is written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DebugFilePlace {
    /// `OUTPUT.debug`. If that is a file which the input still needs, `OUTPUT.new.debug`.
    #[default]
    BesideOutput,
    /// This path. The output links to it by its file name alone, as debuggers expect.
    At(PathBuf),
    /// None is written, and its DWARF is not read.
    Nowhere,
}

/// How the separate debug file of a stripped input is found. Its symbols are used whether or not debug information is
/// kept.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DebugFileSearch {
    /// The debug file. The run fails if it is damaged, or belongs to another program.
    pub file: Option<PathBuf>,
    /// Without `file`, look for one by build-id and by `.gnu_debuglink`.
    pub is_on: bool,
    /// Folders that are laid out like `/usr/lib/debug`, and are searched before it.
    pub folders: Vec<PathBuf>,
}

impl Default for DebugFileSearch {
    fn default() -> Self {
        Self { file: None, is_on: true, folders: Vec::new() }
    }
}
