//! A process group for one run of the user's command, which ends with the run or with rbolt, whichever is first.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};

/// The read returns when rbolt closes the pipe, as the kernel does for it even after SIGKILL.
const LEADER: &str = "trap '' INT TERM HUP QUIT; read -r _; kill -KILL 0";

pub struct Group {
    /// While this shell has not been waited for, the group's number cannot go to another process.
    leader: Child,
}

impl Group {
    pub fn new() -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.args(["-c", LEADER]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { leader: shell.process_group(0).spawn().context("cannot start sh")? })
    }

    /// Makes the command start in this group.
    pub fn admit(&self, command: &mut Command) {
        command.process_group(Pid::from_child(&self.leader).as_raw_nonzero().get());
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.leader), signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.leader.wait();
    }
}
