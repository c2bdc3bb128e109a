//! Decides what can be kept when `-time` or `-tune` stops early. Training can take hours, so it is never lost.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail};

use super::Pgo;
use crate::cli::trials::{Culprits, Trials, file_name};

impl Pgo {
    /// Fails if the outputs are to blame for `error`, which stopped the timing. They must not be written then, so the
    /// profiles are saved in their place.
    pub(super) fn clear_outputs_of_blame(
        &self,
        error: &Error,
        profiles: &[PathBuf],
        trials: &mut Trials,
        culprits: &Culprits,
    ) -> Result<()> {
        // If this cannot be found out, the outputs stand as they would have without any timing.
        if trials.was_interrupted() || !self.only_outputs_fail(trials, culprits).unwrap_or(false) {
            return Ok(());
        }
        let verdict = format!("{error:#}; the output fails again and the original passes, so no output is written");
        let mut flags = Vec::new();
        for (target, profile) in self.targets.iter().zip(profiles) {
            let path = save_beside(&target.options.output, profile).context(verdict.clone())?;
            flags.push(format!("-data={}", path.display()));
        }
        bail!("{verdict}; the training is kept for `rbolt bisect` or `rbolt -O`: {}", flags.join(" and "))
    }

    fn only_outputs_fail(&self, trials: &mut Trials, culprits: &Culprits) -> Result<bool> {
        let [original, output] = self.original_and_output(trials, culprits)?;
        Ok(!trials.passes_alone(&output)? && trials.passes_alone(&original)?)
    }
}

/// The name is a new one, not that of `-keep-profile`, where a build system would take the file for a success.
fn save_beside(output: &Path, profile: &Path) -> Result<PathBuf> {
    let is_device = fs::metadata(output).is_ok_and(|it| !it.is_file());
    let folder = output.parent().filter(|_| !is_device).unwrap_or(Path::new(""));
    let prefix = format!("{}.training-", file_name(output).display());
    let file = tempfile::Builder::new().prefix(&prefix).suffix(".fdata").tempfile_in(folder);
    let path = file.context("cannot keep the training")?.into_temp_path();
    rbolt::merge(&[profile.into()])?.save(&path)?;
    Ok(path.keep()?)
}
