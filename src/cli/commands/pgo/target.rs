//! One program or library that `pgo` may optimize.

use std::path::{Path, PathBuf};

use anyhow::Error;
use rbolt::{Options, with_suffix};

pub struct Target {
    /// What messages call it.
    pub name: PathBuf,
    /// A relative path that no other target has, under which a folder of profiles holds its own.
    pub place: PathBuf,
    pub options: Options,
    /// The percentage of the command's time that is spent in it. `None` if no process was seen to load it.
    pub share: Option<f64>,
    /// Why it is not rewritten, once that is known.
    pub left_because: Option<String>,
}

impl Target {
    /// `common` has the settings that all targets share.
    pub fn new(name: &Path, place: &Path, input: &Path, output: &Path, common: &Options) -> Self {
        let mut options = common.clone();
        (options.input, options.output) = (input.into(), output.into());
        Self { name: name.into(), place: place.into(), options, share: None, left_because: None }
    }

    /// Whether it is still to be rewritten.
    pub fn is_active(&self) -> bool {
        self.left_because.is_none()
    }

    pub fn profile_in(&self, folder: &Path, extension: &str) -> PathBuf {
        with_suffix(&folder.join(&self.place), &format!(".{extension}"))
    }

    pub fn leave_for(&mut self, error: &Error) {
        let (text, own_name) = (format!("{error:#}"), format!("{}: ", self.options.input.display()));
        self.left_because = Some(text.strip_prefix(&own_name).unwrap_or(&text).into());
    }
}
