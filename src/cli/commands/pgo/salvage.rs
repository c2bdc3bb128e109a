//! Keeps the profiles beside the output from the end of training until the output is written.
//!
//! Training can take hours. Saving it at once, and not after an error, also covers a signal and a lack of memory.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Error, Result, anyhow};

use super::subject::Subject;
use super::{Run, make_folder_for};
use crate::cli::messages;
use crate::cli::trials::file_name;

/// A profile, or for several files a folder of them.
#[derive(Default)]
pub struct KeptTraining(Option<PathBuf>);

impl KeptTraining {
    /// The name is a new one, not that of `-keep-profile`, where a build system would take the file for a success.
    pub fn save(run: &Run) -> Self {
        let output = run.subject.output();
        let is_device = fs::metadata(output).is_ok_and(|it| !it.is_file() && !it.is_dir());
        let (folder, prefix) = match &run.subject {
            Subject::Installed { .. } => (output.to_owned(), "training-".into()),
            _ if is_device => (PathBuf::new(), format!("{}.training-", file_name(&run.targets[0].name).display())),
            // The output may be the input, named as `.`, and the profiles must not become part of it.
            Subject::Folder { tree: Some(tree), .. } if output.canonicalize().is_ok_and(|it| it == tree.root) => (
                tree.root.parent().unwrap_or(&tree.root).into(),
                format!("{}.training-", file_name(&tree.root).display()),
            ),
            _ => (output.parent().unwrap_or(output).into(), format!("{}.training-", file_name(output).display())),
        };
        match Self::save_in(run, &folder, &prefix).or_else(|_| Self::save_in(run, &env::temp_dir(), "rbolt.training-"))
        {
            Ok(path) => {
                messages::info(format_args!(
                    "if this run stops early, repeat it with -data={} to skip the training",
                    path.display()
                ));
                Self(Some(path))
            }
            Err(error) => {
                messages::warning(format_args!("the training will be lost if a later step fails: {error:#}"));
                Self(None)
            }
        }
    }

    fn save_in(run: &Run, folder: &Path, prefix: &str) -> Result<PathBuf> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(prefix);
        if let (true, Some(profile)) = (run.subject.is_one_file(), &run.targets[0].options.profile) {
            let mut file = builder.suffix(".fdata").tempfile_in(folder)?;
            std::io::copy(&mut fs::File::open(profile)?, &mut file)?;
            return Ok(file.into_temp_path().keep()?);
        }
        let kept = builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir_in(folder)?;
        for (_, target) in run.active() {
            let path = target.profile_in(kept.path(), "fdata");
            make_folder_for(&path)?;
            target.options.profile.as_ref().map(|profile| fs::copy(profile, path)).transpose()?;
        }
        Ok(kept.keep())
    }

    /// For when the output has been written.
    pub fn discard(&mut self) {
        if let Some(path) = self.0.take() {
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        }
    }

    /// Adds how to go on, if the error has come while the training is kept.
    pub fn explain(&self, error: Error) -> Error {
        let Some(path) = &self.0 else { return error };
        anyhow!("{error:#}; the training is kept, and this command goes on from it if you add -data={}", path.display())
    }
}
