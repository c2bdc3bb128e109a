//! The perf events of a recording.
//!
//! An event that children inherit can have a buffer only if it is confined to one processor. So each thread gets an
//! event on each processor, and all those of a processor write to one buffer.

use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use perf_event::events::{Hardware, Software};
use perf_event::{Builder, Counter, SampleBranchFlag, SampleFlag, Sampler};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Detail, Output};

/// Half of what `kernel.perf_event_mlock_kb` lets any user lock for each processor.
const BUFFER_SIZE: usize = 256 << 10;
/// The nanoseconds between the timer's samples.
const SURVEY_PERIOD: u64 = 1_000_000;
const PROFILE_PERIOD: u64 = 50_000;
/// A sample with a branch stack says far more than a plain one, so fewer are taken.
const STACKS_PER_SECOND: u64 = 4000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Now,
    /// Each process that inherits the events is sampled once it runs a new program.
    OnExec,
}

pub struct Events {
    pub has_branches: bool,
    buffers: Vec<Sampler>,
    /// The events that write to another's buffer. They sample for as long as they are open.
    sharers: Vec<Counter>,
}

impl Events {
    pub fn open(threads: &[u32], start: Start, detail: Detail) -> Result<Self> {
        if threads.len() > 1 {
            let most = getrlimit(Resource::Nofile).maximum;
            let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        }
        let mut opened = Err(io::Error::from(Errno::NOENT));
        // Before Linux 5.12, a mapping cannot be recorded with its build-id. A survey wants the inode in its place,
        // which tells a file from its copy under another root.
        for (has_branches, has_build_ids) in [(true, true), (true, false), (false, true), (false, false)] {
            if opened.is_err() && (detail == Detail::Profile || !(has_branches || has_build_ids)) {
                let mut event = event(start, detail, has_branches);
                opened = Self::open_as(event.build_id(has_build_ids), threads, has_branches);
            }
        }
        let events = opened.context("cannot use perf events; see kernel.perf_event_paranoid")?;
        ensure!(!events.buffers.is_empty(), "the process to sample has exited");
        Ok(events)
    }

    fn open_as(event: &mut Builder<'_>, threads: &[u32], has_branches: bool) -> io::Result<Self> {
        // SAFETY: it has no precondition.
        let processors = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.max(1) as usize;
        let mut events = Self { has_branches, buffers: Vec::new(), sharers: Vec::new() };
        for processor in 0..processors {
            let mut buffer: Option<Sampler> = None;
            for &thread in threads {
                let counter = match event.observe_pid(thread as i32).one_cpu(processor).build() {
                    // The thread has exited, or the processor is offline.
                    Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::SRCH | Errno::NODEV)) => continue,
                    counter => counter?,
                };
                match &buffer {
                    None => buffer = Some(counter.sampled(BUFFER_SIZE)?),
                    Some(buffer) => events.sharers.push(redirect(counter, buffer)?),
                }
            }
            events.buffers.extend(buffer);
        }
        Ok(events)
    }

    pub fn drain(&mut self, out: &mut Output) -> io::Result<()> {
        for buffer in &mut self.buffers {
            while let Some(record) = buffer.next_record() {
                out.record(record.ty(), record.misc(), record.data())?;
            }
        }
        Ok(())
    }
}

/// An event whose records have the fields that [`Output`] declares.
fn event(start: Start, detail: Detail, has_branches: bool) -> Builder<'static> {
    let mut event = if has_branches { Builder::new(Hardware::CPU_CYCLES) } else { Builder::new(Software::CPU_CLOCK) };
    if has_branches {
        event.sample(SampleFlag::BRANCH_STACK).branch_sample_type(SampleBranchFlag::ANY | SampleBranchFlag::USER);
        event.sample_frequency(STACKS_PER_SECOND);
    } else {
        event.sample_period(if detail == Detail::Files { SURVEY_PERIOD } else { PROFILE_PERIOD });
    }
    event.sample(SampleFlag::IP | SampleFlag::TID | SampleFlag::TIME).sample_id_all(true);
    event.exclude_kernel(true).exclude_hv(true).inherit(true);
    event.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);
    event.enabled(start == Start::Now).enable_on_exec(start == Start::OnExec);
    event
}

fn redirect(counter: Counter, buffer: &Sampler) -> io::Result<Counter> {
    const PERF_EVENT_IOC_SET_OUTPUT: u16 = 0x2405;
    // SAFETY: the request takes a descriptor by value, and touches no memory.
    match unsafe { libc::ioctl(counter.as_raw_fd(), PERF_EVENT_IOC_SET_OUTPUT.into(), buffer.as_raw_fd()) } {
        0 => Ok(counter),
        _ => Err(io::Error::last_os_error()),
    }
}
