//! Takes samples by stopping each running thread with ptrace, and asking `/proc` where it is.
//!
//! SIGSTOP would do that too, but a parent such as `su` or a shell would see it and act on it.

use std::time::{Duration, Instant};
use std::{fs, io, ptr, thread};

use super::Output;
use super::procfs::{self, Mappings};

/// A thread that takes longer than this to stop is waiting for a processor, or is busy in the kernel.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Poller {
    mappings: Mappings,
    /// Stands in for the time, of which only the order matters.
    samples: u64,
}

impl Poller {
    pub fn poll(&mut self, out: &mut Output, pid: u32) -> io::Result<()> {
        for thread in procfs::threads(pid).filter(|&thread| procfs::is_running(thread)) {
            // When a tracing thread ends, the kernel lets its tracee go on from whatever state that is in, with any
            // signal that had arrived. An explicit detach would work only once the tracee has stopped.
            let tracer = thread::Builder::new().spawn(move || interrupt(thread))?;
            if let Ok(Some(address)) = tracer.join() {
                self.samples += 1;
                self.mappings.write(out, pid, self.samples, Some(address))?;
                out.sample(pid, self.samples, address)?;
            }
        }
        Ok(())
    }
}

/// The address at which a thread was interrupted. `None` if it cannot be traced, or was in a system call.
fn interrupt(thread: u32) -> Option<u64> {
    for request in [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT] {
        // SAFETY: with null arguments, neither request touches memory.
        if unsafe { libc::ptrace(request, thread as libc::pid_t, ptr::null::<u8>(), ptr::null::<u8>()) } != 0 {
            return None;
        }
    }
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        // The line is `running`, or the number of a system call or -1, and ends with the program counter.
        let line = fs::read_to_string(format!("/proc/{thread}/task/{thread}/syscall")).ok()?;
        if !line.starts_with("running") {
            let (_, digits) = line.strip_prefix("-1 ")?.trim_end().rsplit_once("0x")?;
            return u64::from_str_radix(digits, 16).ok().filter(|&address| address != 0);
        }
        thread::sleep(Duration::from_micros(20));
    }
    None
}
