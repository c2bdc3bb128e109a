//! What the flags store their values in.

use anyhow::Result;
use rbolt::Options;

use super::{changes, choice, counting, debug, layout, profile, running};
use crate::cli::Invocation;
use crate::cli::messages::Talk;

/// Most flags set a field of `options` or `talk` directly. Those whose meaning depends on another flag, which may come
/// later on the line, wait in their topic's field until [`Settings::finish`].
pub struct Settings {
    pub options: Options,
    pub talk: Talk,
    pub converts: bool,
    pub warnings: Vec<String>,
    pub profile: profile::Deferred,
    pub counting: counting::Deferred,
    pub layout: layout::Deferred,
    pub changes: changes::Deferred,
    pub choice: choice::Deferred,
    pub debug: debug::Deferred,
    pub running: running::Deferred,
}

impl Settings {
    pub fn new(defaults: Options) -> Self {
        Self {
            talk: Talk::default(),
            converts: false,
            warnings: Vec::new(),
            profile: profile::Deferred::default(),
            counting: counting::Deferred::default(),
            layout: layout::Deferred::new(&defaults),
            changes: changes::Deferred::default(),
            choice: choice::Deferred::default(),
            debug: debug::Deferred::new(&defaults),
            running: running::Deferred::default(),
            options: defaults,
        }
    }

    pub fn finish(self) -> Result<Invocation> {
        let Self { mut options, talk, converts, mut warnings, .. } = self;
        self.profile.finish(&mut options, &mut warnings);
        self.counting.finish(&mut options);
        self.layout.finish(&mut options, &mut warnings);
        self.changes.finish(&mut options);
        let function_lists = self.choice.files();
        self.choice.finish(&mut options, &mut warnings)?;
        self.debug.finish(&mut options);
        self.running.finish(&mut options, &talk, &mut warnings)?;
        Ok(Invocation { options, converts, talk, function_lists, warnings })
    }
}
