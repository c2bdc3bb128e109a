//! Finds, measures and signals a process's descendants, whatever their process group or session.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use rustix::process::{Pid, RawPid, Signal, getpid, kill_process};

/// The parent that `/proc` gives for the first process, and for one whose parent is outside the PID namespace.
const NO_PARENT: RawPid = 0;

pub struct Descendants {
    ancestor: RawPid,
    /// The processes that are known not to be descendants, so that a scan need not read about them again.
    unrelated: BTreeSet<RawPid>,
}

impl Descendants {
    /// Those of this process.
    pub fn new() -> Result<Self> {
        Self::of(std::process::id())
    }

    pub fn of(ancestor: u32) -> Result<Self> {
        let own = getpid().as_raw_nonzero().get();
        let seen = fs::read_link("/proc/self").context("cannot read /proc/self")?;
        // The numbers in another namespace's /proc would send signals to the wrong processes.
        ensure!(seen.as_os_str() == own.to_string().as_str(), "/proc belongs to another PID namespace");
        Ok(Self { ancestor: ancestor.try_into()?, unrelated: BTreeSet::new() })
    }

    pub fn list(&mut self) -> Vec<u32> {
        self.scan().into_iter().map(RawPid::unsigned_abs).collect()
    }

    /// The user and system time of the descendants that are alive, with that of the children that they have waited for.
    pub fn cpu_time(&mut self) -> Duration {
        /// Where `utime`, `stime`, `cutime` and `cstime` are among the fields after the name.
        const TIMES: std::ops::Range<usize> = 11..15;
        self.unrelated.clear();
        let times = |pid| Some(status_fields(pid)?.get(TIMES)?.iter().flat_map(|it| it.parse::<u64>()).sum::<u64>());
        let ticks: u64 = self.scan().into_iter().filter_map(times).sum();
        Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    /// Stops parents before their children, so that a shell with job control does not see its jobs stop.
    pub fn stop(&mut self) {
        // The second scan finds the processes that were forked during the first.
        for _ in 0..2 {
            send(self.scan(), Signal::STOP);
        }
    }

    /// Resumes children before their parents, for the same reason.
    pub fn resume(&mut self) {
        send(self.scan().into_iter().rev(), Signal::CONT);
    }

    /// Relies on no earlier scan, because a descendant may since have taken the number of an unrelated process.
    pub fn signal_all(&mut self, signal: Signal) {
        self.unrelated.clear();
        send(self.scan(), signal);
    }

    /// The descendants, each after its parent. This reads all of `/proc`, as not every kernel has its `children` files.
    fn scan(&mut self) -> Vec<RawPid> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let live: BTreeSet<RawPid> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        self.unrelated.retain(|pid| live.contains(pid));
        let mut children = BTreeMap::<RawPid, Vec<RawPid>>::new();
        for &pid in live.difference(&self.unrelated).filter(|&&pid| pid != self.ancestor) {
            if let Some(parent) = parent_of(pid) {
                children.entry(parent).or_default().push(pid);
            }
        }
        let mut below = |mut found: Vec<RawPid>| {
            let mut next = 0;
            while let Some(pid) = found.get(next) {
                found.extend(children.remove(pid).unwrap_or_default());
                next += 1;
            }
            found
        };
        // A process whose parent exited during the scan is in neither set, so the next scan reads about it again.
        self.unrelated = below(self.unrelated.iter().copied().chain([NO_PARENT]).collect()).into_iter().collect();
        below(vec![self.ancestor]).split_off(1)
    }
}

/// Whether the process descends from this one.
pub fn is_descendant(pid: RawPid) -> bool {
    let own = getpid().as_raw_nonzero().get();
    std::iter::successors(parent_of(pid), |&pid| parent_of(pid)).any(|ancestor| ancestor == own)
}

fn parent_of(pid: RawPid) -> Option<RawPid> {
    status_fields(pid)?.get(1)?.parse().ok()
}

/// The fields after the name, in the line `PID (NAME) STATE PARENT ...`. The name may hold any bytes.
fn status_fields(pid: RawPid) -> Option<Vec<String>> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once_str(") ")?.1.to_str().ok()?.split(' ').map(String::from).collect())
}

/// A process may have just exited, or belong to another user, and neither is an error.
fn send(pids: impl IntoIterator<Item = RawPid>, signal: Signal) {
    for pid in pids.into_iter().filter_map(Pid::from_raw) {
        let _ = kill_process(pid, signal);
    }
}
