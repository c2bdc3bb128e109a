//! The flags for debug information.

use rbolt::{DebugFilePlace, DebugInfo, Options};

use super::Settings;
use super::definition::{Flag, path, switch};

pub static FLAGS: &[Flag<Settings>] = &[
    switch(
        "update-debug-sections",
        "Keep the debug information, and make it describe the new code [default: true with -O, with pgo, or if the output replaces the input]",
        |s, on| {
            s.debug.is_kept = on;
            s.talk.expects_no_debug_info = !on;
        },
    ),
    path(
        "debug-file",
        "FILE",
        "Take a stripped input's symbols and debug information from this file [default: found by build-id or .gnu_debuglink]",
        |s, file| s.options.debug_file.file = file,
    ),
    path(
        "debug-file-directory",
        "DIR",
        "Look for debug files in this folder before /usr/lib/debug; may be repeated",
        |s, folder| s.options.debug_file.folders.extend(folder),
    ),
    switch("find-debug-file", "Look for the separate debug file of a stripped input [default: true]", |s, on| {
        s.options.debug_file.is_on = on
    }),
    path(
        "debug-file-output",
        "FILE",
        "Write the output's debug file here, if the input has one and debug information is kept [default: OUTPUT.debug]",
        |s, file| s.debug.how.debug_file = file.map_or(DebugFilePlace::BesideOutput, DebugFilePlace::At),
    ),
    path(
        "dwp",
        "FILE",
        "Read the input's split DWARF from this package, and write OUTPUT.dwp [default: INPUT.dwp]",
        |s, file| s.debug.how.package = file,
    ),
    path(
        "comp-dir-override",
        "DIR",
        "Look for the input's .dwo files from this folder, in place of the one that they were compiled in",
        |s, folder| s.debug.how.build_folder = folder,
    ),
    path(
        "dwarf-output-path",
        "DIR",
        "Put the output's .dwo files in this folder [default: OUTPUT.dwos]",
        |s, folder| s.debug.how.folder = folder,
    ),
];

pub struct Deferred {
    is_kept: bool,
    how: DebugInfo,
}

impl Deferred {
    pub fn new(defaults: &Options) -> Self {
        Self { is_kept: defaults.debug_info.is_some(), how: defaults.debug_info.clone().unwrap_or_default() }
    }

    pub fn finish(self, options: &mut Options) {
        options.debug_info = self.is_kept.then_some(self.how);
    }
}
