//! How debug information is kept.

use std::path::PathBuf;

/// Where split DWARF is read from and written to. Other debug information needs no setting.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DebugInfo {
    /// The input's `.dwp` file, if it is not `INPUT.dwp`. The output's is `OUTPUT.dwp`.
    pub package: Option<PathBuf>,
    /// The folder that relative names of `.dwo` files are resolved in, instead of the one that they were compiled in.
    pub build_folder: Option<PathBuf>,
    /// Where new `.dwo` files go, if not in `OUTPUT.dwos`.
    pub folder: Option<PathBuf>,
}
