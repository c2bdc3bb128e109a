//! The flags for debug information.

use std::ffi::OsString;

use clap::Args;
use rbolt::DebugInfo;

use super::path;

#[derive(Args)]
pub struct Debugging {
    /// Keep the debug information, and make it describe the new code
    #[arg(long)]
    update_debug_sections: bool,
    /// The input's package of split DWARF [default: INPUT.dwp]; the output's is OUTPUT.dwp
    #[arg(long, value_name = "FILE")]
    dwp: Option<OsString>,
    /// Look for .dwo files from this folder, and not the one that they were compiled in
    #[arg(long, value_name = "FILE")]
    comp_dir_override: Option<OsString>,
    /// Put new .dwo files in this folder [default: OUTPUT.dwos]
    #[arg(long, value_name = "FILE")]
    dwarf_output_path: Option<OsString>,
}

impl Debugging {
    pub fn debug_info(&self) -> Option<DebugInfo> {
        let mut how = DebugInfo::default();
        how.package = path(&self.dwp).map(Into::into);
        how.build_folder = path(&self.comp_dir_override).map(Into::into);
        how.folder = path(&self.dwarf_output_path).map(Into::into);
        self.update_debug_sections.then_some(how)
    }
}
