//! What the supervisor process does. Its standard output is the socket to rbolt.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, getpid, set_child_subreaper, wait};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use signal_hook::iterator::Signals;

use super::{Order, Reply, Role, Times};
use crate::cli::trials::descendants::Descendants;
use crate::cli::trials::runner::{CLEANUP_TIME, ENDING};

/// SIGKILL is sent this often, this many times. A process that outlives that belongs to another user, or is stuck.
const KILL_INTERVAL: Duration = Duration::from_millis(50);
const MOST_KILLS: usize = 40;
/// How long a server gets between SIGTERM and SIGKILL. A database writes its buffers out in that time.
const SHUTDOWN_TIME: Duration = Duration::from_secs(20);
const INTERRUPTED: &str = "it was interrupted";

#[derive(Debug)]
pub struct Supervisor {
    role: Role,
    command: Vec<OsString>,
}

enum Event {
    Order(Order),
    /// rbolt has closed the socket, or a signal asks the supervisor to end.
    Quit,
    Exited(ExitStatus),
}

impl Supervisor {
    pub fn parse(mut arguments: Vec<OsString>) -> Result<Self> {
        ensure!(arguments.len() > 1, "a supervisor needs a role and a command");
        let role = Role::parse(&arguments.remove(0).to_string_lossy())?;
        Ok(Self { role, command: arguments })
    }

    pub fn run(self) -> Result<()> {
        let socket = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let last = self.supervise(&socket).unwrap_or_else(|error| Reply::Error(format!("{error:#}")));
        send(&socket, &last);
        Ok(())
    }

    /// Gives the last reply, once all the command's processes are gone.
    fn supervise(&self, socket: &File) -> Result<Reply> {
        set_child_subreaper(Some(getpid())).context("cannot adopt its orphans")?;
        let mut descendants = Descendants::new()?;
        let (sender, events) = mpsc::channel();
        listen(socket.try_clone()?, &sender)?;
        let Event::Order(first_order) = events.recv()? else { bail!(INTERRUPTED) };

        // The thread comes first, so that nothing can fail between starting the command and being able to end it.
        let (started, gone) = reap(sender)?;
        let start = Instant::now();
        match self.start()? {
            Ok(pid) => started.send(pid)?,
            Err(error) => return Ok(Reply::CannotStart(error)),
        }
        let Order::Turn(first_turn) = first_order else { return serve(&events, socket, &mut descendants, &gone) };
        let exit = take_turns(start, first_turn, &events, socket, &mut descendants);
        end_all(&mut descendants, &gone, CLEANUP_TIME);
        let (status, elapsed) = exit.context(INTERRUPTED)?;
        Ok(Reply::Exited(status, Times { cpu: time_of_children(), elapsed }))
    }

    fn start(&self) -> Result<io::Result<Pid>> {
        crate::cli::memory::allow_huge_pages();
        let mut command = Command::new(&self.command[0]);
        // The group keeps a script's `kill 0` from reaching the supervisor.
        let stdout = if self.role == Role::Server { io::stderr().into() } else { Stdio::null() };
        command.args(&self.command[1..]).stdout(stdout).process_group(0);
        let mut spawn = || command.spawn().map(|child| Pid::from_child(&child));
        let Role::Timed { core: Some(core) } = self.role else { return Ok(spawn()) };

        // The command inherits this thread's affinity. The supervisor then leaves the core and its caches to it.
        let cannot = || format!("cannot confine it to core {core}");
        ensure!(core < CpuSet::MAX_CPU, cannot());
        let (allowed, mut one) = (sched_getaffinity(None).with_context(cannot)?, CpuSet::new());
        one.set(core);
        sched_setaffinity(None, &one).with_context(cannot)?;
        let spawned = spawn();
        let _ = sched_setaffinity(None, &allowed);
        Ok(spawned)
    }
}

/// If this fails then rbolt has gone, which the reader of the socket reports.
fn send(mut socket: &File, reply: &Reply) {
    let _ = socket.write_all(format!("{reply}\n").as_bytes());
}

/// Turns rbolt's orders, and the signals that would end this process, into events.
fn listen(socket: File, events: &Sender<Event>) -> Result<()> {
    let (mut signals, sender) = (Signals::new(ENDING)?, events.clone());
    thread::Builder::new().spawn(move || signals.forever().try_for_each(|_| sender.send(Event::Quit)))?;
    let sender = events.clone();
    thread::Builder::new().spawn(move || {
        let orders = BufReader::new(socket).lines().map_while(|line| Order::parse(&line.ok()?));
        orders.map(Event::Order).chain([Event::Quit]).try_for_each(|event| sender.send(event))
    })?;
    Ok(())
}

/// Starts a thread that waits for every child, once it has been sent the command's PID. The receiver gets a message
/// when no child is left.
fn reap(events: Sender<Event>) -> Result<(Sender<Pid>, Receiver<()>)> {
    let ((started, command), (none_left, gone)) = (mpsc::channel(), mpsc::channel());
    thread::Builder::new().spawn(move || {
        let Ok(command) = command.recv() else { return };
        while let Ok(Some((pid, status))) = retry_on_intr(|| wait(WaitOptions::empty())) {
            if pid == command {
                let _ = events.send(Event::Exited(ExitStatus::from_raw(status.as_raw())));
            }
        }
        let _ = none_left.send(());
    })?;
    Ok((started, gone))
}

/// Gives the command's status and the total length of its turns, or `None` if the supervisor must quit first.
fn take_turns(
    mut start: Instant,
    mut turn: Duration,
    events: &Receiver<Event>,
    socket: &File,
    descendants: &mut Descendants,
) -> Option<(ExitStatus, Duration)> {
    let mut elapsed = Duration::ZERO;
    loop {
        match events.recv_timeout(turn) {
            Ok(Event::Exited(status)) => return Some((status, elapsed + start.elapsed())),
            Ok(_) => return None,
            Err(_) => descendants.stop(),
        }
        elapsed += start.elapsed();
        send(socket, &Reply::Paused);
        match events.recv().ok()? {
            Event::Order(Order::Turn(next)) => turn = next,
            // The command exited just as it was being stopped. rbolt reads that as the reply to its next turn.
            Event::Exited(status) => return Some((status, elapsed)),
            Event::Order(_) | Event::Quit => return None,
        }
        descendants.resume();
        start = Instant::now();
    }
}

/// Reports on a server until it fails, has no process left, or is to end. Gives the last reply, with its command's status.
fn serve(events: &Receiver<Event>, socket: &File, descendants: &mut Descendants, gone: &Receiver<()>) -> Result<Reply> {
    let (mut status, mut event) = (None::<ExitStatus>, Event::Order(Order::Report));
    let is_interrupted = loop {
        match event {
            Event::Exited(exited) => status = Some(exited),
            Event::Order(Order::Report) if status.is_none_or(|it| it.success() && !descendants.list().is_empty()) => {
                send(socket, &Reply::Serving(descendants.cpu_time() + time_of_children()));
            }
            Event::Order(_) => break false,
            Event::Quit => break true,
        }
        event = events.recv()?;
    };
    end_all(descendants, gone, SHUTDOWN_TIME);
    ensure!(!is_interrupted, INTERRUPTED);
    let at_end =
        events.try_iter().find_map(|event| if let Event::Exited(status) = event { Some(status) } else { None });
    Ok(Reply::Exited(status.or(at_end).unwrap_or_default(), Times { cpu: time_of_children(), elapsed: Duration::ZERO }))
}

/// Ends what is left of the run. SIGTERM comes first, and SIGKILL after `grace`.
fn end_all(descendants: &mut Descendants, gone: &Receiver<()>, grace: Duration) {
    descendants.signal_all(Signal::TERM);
    descendants.resume();
    if gone.recv_timeout(grace).is_ok() {
        return;
    }
    for _ in 0..MOST_KILLS {
        descendants.signal_all(Signal::KILL);
        if gone.recv_timeout(KILL_INTERVAL).is_ok() {
            return;
        }
    }
}

/// The user and system time of the children that have been waited for, with that of their own such children.
fn time_of_children() -> Duration {
    // SAFETY: all zeros are a valid `rusage`, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    duration(usage.ru_utime) + duration(usage.ru_stime)
}
