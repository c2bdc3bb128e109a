//! Runs a command to its end.

use std::fmt;
use std::path::Path;
use std::process::{Command, ExitStatus};

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// A command that runs in `folder`, and is killed if it hangs, as a badly rewritten program may.
pub fn command(folder: &Path) -> Command {
    let mut command = Command::new("timeout");
    // Eager binding would hide a damaged PLT.
    command.args(["--verbose", "--kill-after=5", "120"]).current_dir(folder).env_remove("LD_BIND_NOW");
    command
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn expect_success(self, what: &str) -> Self {
        assert!(self.status.success(), "`{what}` ended with {self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}
