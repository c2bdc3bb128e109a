//! One file's rewrite in the scratch folder, which a search makes again and again with different functions skipped.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rbolt::{ChangedFunction, Options};

use crate::cli::messages;

pub struct Build {
    /// Those that the file on disk was made with.
    options: Options,
    /// The functions that are skipped in every trial.
    always_skipped: BTreeSet<u64>,
    /// What the rewrite changes when it skips only those.
    pub(super) changed: Vec<ChangedFunction>,
    /// A scratch folder that the file writes counts to. It is emptied before each run.
    pub counts_folder: Option<PathBuf>,
}

impl Build {
    /// Makes the code that `wanted` asks for at `place`, and writes nothing anywhere else.
    pub fn new(wanted: &Options, place: PathBuf, always_skipped: BTreeSet<u64>) -> Result<Self> {
        let mut options = wanted.clone();
        // Checks are for the real output. A trial that skips half of the functions has a poor coverage.
        options.fitting.least_coverage = None;
        options.fitting.most_stale = None;
        options.fitting.stale_limit = None;
        options.verify = false;
        Self::checked(&options, place, always_skipped)
    }

    /// The same for code that may become the real output, and so must pass the checks that `wanted` asks for.
    pub fn checked(wanted: &Options, place: PathBuf, always_skipped: BTreeSet<u64>) -> Result<Self> {
        let mut options = wanted.clone();
        options.output = place;
        options.skip_addresses = always_skipped.clone();
        options.fitting.write_yaml = None;
        options.placement.generate_order = None;
        options.placement.generate_link_sections = None;
        if let Some(debug_info) = &mut options.debug_info {
            debug_info.folder = None;
        }
        options.print_cfg = false;
        options.dyno_stats = false;
        options.describe_heat = false;

        options.list_changed = true;
        let changed = messages::with_progress(&options.input, || rbolt::rewrite(&options))?.changed;
        options.list_changed = false;
        Ok(Self { options, always_skipped, changed, counts_folder: None })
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

    /// Discards the counts of earlier runs, and gives the file to run.
    pub(super) fn prepare(&self) -> Result<PathBuf> {
        if let Some(folder) = &self.counts_folder {
            for entry in folder.read_dir().with_context(|| format!("{}: cannot read it", folder.display()))? {
                let path = entry?.path();
                fs::remove_file(&path).with_context(|| format!("{}: cannot remove it", path.display()))?;
            }
        }
        Ok(self.options.output.clone())
    }
}
