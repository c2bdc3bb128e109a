//! Runs the user's command, and says how it went wrong.

use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

const ENDING: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

pub struct Runner {
    command: Vec<OsString>,
    signals: Signals,
    /// Between commands, a signal ends rbolt as it usually does.
    is_idle: Arc<AtomicBool>,
}

impl Runner {
    pub fn new(command: Vec<OsString>) -> Result<Self> {
        let is_idle = Arc::new(AtomicBool::new(true));
        for signal in ENDING {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_idle))?;
        }
        // The allocator has turned huge pages off, and the command would inherit that.
        let _ = rustix::thread::disable_transparent_huge_pages(false);
        Ok(Self { command, signals: Signals::new(ENDING.into_iter().chain([SIGCHLD]))?, is_idle })
    }

    /// Gives the seconds that it took. `what` names it in errors.
    pub fn run(&mut self, prefix: &[OsString], stdout: Stdio, what: &str) -> Result<f64> {
        let (words, start) = ([prefix, &self.command].concat(), Instant::now());
        let child = Command::new(&words[0]).args(&words[1..]).stdout(stdout).spawn();
        let mut child = child.map_err(|error| {
            let advice =
                if error.raw_os_error() == Some(8) { "; a program for another processor needs -runner" } else { "" };
            anyhow::anyhow!("{what} cannot start {}: {error}{advice}", words[0].display())
        })?;
        self.is_idle.store(false, SeqCst);
        let mut interruptions = 0;
        let status = loop {
            let status = child.try_wait().with_context(|| format!("cannot wait for {what}"))?;
            let signals = if status.is_some() { self.signals.pending() } else { self.signals.wait() };
            for _ in signals.filter(|&signal| signal != SIGCHLD) {
                interruptions += 1;
                if status.is_none() {
                    let _ = kill_process(
                        Pid::from_child(&child),
                        if interruptions > 1 { Signal::KILL } else { Signal::TERM },
                    );
                }
            }
            if let Some(status) = status {
                break status;
            }
        };
        self.is_idle.store(true, SeqCst);
        if interruptions > 0 {
            bail!("{what} was interrupted");
        }
        ensure!(
            status.success(),
            "{what} failed ({status}); if it works with the original, that may look for files beside itself, so try -stand-in"
        );
        Ok(start.elapsed().as_secs_f64())
    }
}
