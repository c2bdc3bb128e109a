//! Refuses a command line on which one file would overwrite another that the run reads or writes.
//!
//! The check comes before the log is opened, because opening the log empties its file.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rbolt::{DebugFilePlace, OutputFiles};

use super::Invocation;

/// The files that a run reads and writes.
#[derive(Default)]
pub struct FileUses {
    /// Each path, with what a message calls the file.
    reads: Vec<(&'static str, PathBuf)>,
    writes: Vec<Written>,
}

struct Written {
    flag: &'static str,
    path: PathBuf,
    /// The file that this one is a new version of, and may therefore replace.
    predecessor: Option<PathBuf>,
}

impl FileUses {
    /// All the files of an invocation but that of `-o`, whose meaning depends on the tool.
    pub fn of(invocation: &Invocation) -> Self {
        let Invocation { options, talk, .. } = invocation;
        let mut uses = Self::default();
        uses.reads_inputs(options);
        for list in &invocation.function_lists {
            uses.reads.push(("the list of functions", list.clone()));
        }

        let placement = &options.placement;
        if let Some(path) = &placement.generate_order {
            let predecessor = placement.order_file.clone();
            uses.writes.push(Written { flag: "-generate-function-order", path: path.clone(), predecessor });
        }
        for (flag, path) in [
            ("-generate-link-sections", &placement.generate_link_sections),
            ("-w", &options.fitting.write_yaml),
            ("-log-file", &talk.log),
        ] {
            if let Some(path) = path {
                uses.writes(flag, path);
            }
        }
        for (flag, path) in [("-report", &talk.html), ("-json", &talk.json)] {
            if let Some(path) = path {
                uses.writes_or_prints(flag, path);
            }
        }
        uses
    }

    pub fn reads_inputs(&mut self, options: &rbolt::Options) {
        self.reads.push(("the input", options.input.clone()));
        for profile in options.profile.iter().chain(&options.more_profiles) {
            self.reads.push(("the profile", profile.clone()));
        }
        for binary in &options.merging.profiled_binaries {
            self.reads.push(("the profiled binary", binary.clone()));
        }
        if let Some(path) = &options.placement.order_file {
            self.reads.push(("the order file", path.clone()));
        }
        self.reads.extend(rbolt::find_debug_file(options).map(|path| ("the debug file", path)));
        if let Some(how) = &options.debug_info {
            let package = how.package.clone().unwrap_or_else(|| rbolt::with_suffix(&options.input, ".dwp"));
            self.reads.push(("the DWARF package", package));
        }
    }

    /// Adds the rewritten program, and its debug file. Each may replace only what it is made from.
    pub fn writes_program(&mut self, options: &rbolt::Options) {
        let predecessor = Some(options.input.clone());
        self.writes.push(Written { flag: "-o", path: options.output.clone(), predecessor });
        if let Some(DebugFilePlace::At(path)) = options.debug_info.as_ref().map(|how| &how.debug_file) {
            let is_in_place = OutputFiles::is_same_file(&options.input, &options.output);
            let predecessor = rbolt::find_debug_file(options).filter(|_| is_in_place);
            self.writes.push(Written { flag: "-debug-file-output", path: path.clone(), predecessor });
        }
    }

    pub fn writes(&mut self, flag: &'static str, path: &Path) {
        self.writes.push(Written { flag, path: path.to_owned(), predecessor: None });
    }

    /// For a flag that takes `-` to mean standard output.
    pub fn writes_or_prints(&mut self, flag: &'static str, path: &Path) {
        if path != Path::new("-") {
            self.writes(flag, path);
        }
    }

    pub fn check(&self) -> Result<()> {
        for (index, Written { flag, path, predecessor }) in self.writes.iter().enumerate() {
            let is_at = |other: &Path| OutputFiles::is_same_file(path, other);
            if !predecessor.as_deref().is_some_and(is_at) {
                for (what, read) in &self.reads {
                    ensure!(
                        !is_at(read),
                        "{}: {flag} would overwrite {what}, {}; name another file",
                        path.display(),
                        read.display()
                    );
                }
            }
            for earlier in &self.writes[..index] {
                ensure!(
                    !is_at(&earlier.path),
                    "{}: {} and {flag} would write to the same file; name another for one of them",
                    path.display(),
                    earlier.flag
                );
            }
        }
        Ok(())
    }
}
