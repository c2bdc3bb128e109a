//! The user's commands, which together make one run.

use std::ffi::{OsStr, OsString};

#[derive(Debug, Clone, Default)]
pub struct Commands {
    /// What follows `--`. Its end is the end of the run.
    pub main: Vec<OsString>,
    /// Starts a server, for which the main command is the load.
    pub server: Option<Vec<OsString>>,
    /// Passes once the server is ready.
    pub ready: Option<Vec<OsString>>,
}

impl Commands {
    pub fn words(&self) -> impl Iterator<Item = &OsString> {
        self.main.iter().chain(self.server.iter().chain(&self.ready).flatten())
    }

    pub fn map_words(&self, change: impl Fn(&OsStr) -> OsString) -> Self {
        let each = |words: &Vec<OsString>| words.iter().map(|word| change(word)).collect();
        Self { main: each(&self.main), server: self.server.as_ref().map(each), ready: self.ready.as_ref().map(each) }
    }

    /// Puts words before the command whose speed matters, which is the server if there is one.
    pub fn prefix_workload(&mut self, words: &[OsString]) {
        self.server.as_mut().unwrap_or(&mut self.main).splice(..0, words.iter().cloned());
    }
}
