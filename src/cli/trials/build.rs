//! One file's rewrite in the scratch folder, which a search makes again and again with different functions skipped.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rbolt::{ChangedFunction, DebugFilePlace, Options};

use super::stage::{Cast, copy_access};
use crate::cli::messages;

pub struct Build {
    /// Which of the originals it is made from.
    pub index: usize,
    /// Those that the file on disk was made with.
    options: Options,
    /// The functions that are skipped in every trial.
    always_skipped: BTreeSet<u64>,
    /// What the rewrite changes when it skips only those.
    pub(super) changed: Vec<ChangedFunction>,
    pub why_go_stays: Option<String>,
}

impl Build {
    /// Makes the code that `wanted` asks for at `place`, and writes nothing anywhere else.
    pub fn new(index: usize, wanted: &Options, place: PathBuf, always_skipped: BTreeSet<u64>) -> Result<Self> {
        let mut options = wanted.clone();
        // Checks are for the real output. A trial that skips half of the functions has a poor coverage.
        options.fitting.clear_limits();
        options.verify = false;
        Self::checked(index, &options, place, always_skipped)
    }

    /// The same for code that may become the real output, and so must pass the checks that `wanted` asks for.
    pub fn checked(index: usize, wanted: &Options, place: PathBuf, always_skipped: BTreeSet<u64>) -> Result<Self> {
        let mut options = wanted.clone();
        options.output = place;
        options.skip_addresses = always_skipped.clone();
        options.fitting.write_yaml = None;
        options.placement.generate_order = None;
        options.placement.generate_link_sections = None;
        if let Some(debug_info) = &mut options.debug_info {
            (debug_info.folder, debug_info.debug_file) = (None, DebugFilePlace::Nowhere);
        }
        options.print_cfg = false;
        options.dyno_stats = false;
        options.describe_heat = false;

        options.list_changed = true;
        let report = messages::with_progress(&options.input, || rbolt::rewrite(&options))?;
        options.list_changed = false;
        Ok(Self { index, options, always_skipped, changed: report.changed, why_go_stays: report.why_go_stays })
    }

    pub fn moved(&self) -> usize {
        self.changed.iter().filter(|function| function.moves).count()
    }

    pub fn path(&self) -> &Path {
        &self.options.output
    }

    pub(super) fn input(&self) -> &Path {
        &self.options.input
    }

    pub(super) fn is_instrumented(&self) -> bool {
        self.options.instrument.is_some()
    }

    /// Makes the file again with the functions at these addresses skipped too, unless it is already so.
    pub(super) fn skip(&mut self, addresses: impl Iterator<Item = u64>) -> Result<()> {
        let skipped = addresses.chain(self.always_skipped.iter().copied()).collect();
        if skipped != self.options.skip_addresses {
            self.options.skip_addresses = skipped;
            messages::with_progress(&self.options.input, || rbolt::rewrite(&self.options))?;
        }
        Ok(())
    }

    /// The collector's counter file, if the build has one. A process that cannot map it leaves a profile beside it.
    pub fn counter_file(&self) -> Option<&Path> {
        self.options.instrument.as_ref().filter(|how| how.has_collector).map(|how| how.file.as_path())
    }

    /// Discards the counts of earlier runs, and gives the files to run.
    pub(super) fn prepare<'a>(builds: impl IntoIterator<Item = &'a Self>) -> Result<Cast> {
        let mut cast = Cast::new();
        for build in builds {
            if let Some(file) = build.counter_file() {
                start_counts_again(file).with_context(|| format!("{}: cannot write it", file.display()))?;
            }
            copy_access(build.input(), build.path())?;
            cast.insert(build.index, build.path().into());
        }
        Ok(cast)
    }
}

fn start_counts_again(counter_file: &Path) -> std::io::Result<()> {
    counter_file.parent().unwrap_or(counter_file).read_dir()?.try_for_each(|entry| fs::remove_file(entry?.path()))?;
    File::create_new(counter_file).map(drop)
}
