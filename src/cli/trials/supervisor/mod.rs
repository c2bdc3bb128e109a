//! Runs a command in turns, and counts the CPU time of every process that it starts.
//!
//! A process group is not enough for that. `timeout`, ninja and daemons leave theirs, and the kernel adds an orphan's
//! time to the process that adopts it. So each run has a *supervisor*: a second rbolt process, which starts the command
//! and adopts its orphans. All of the run's processes are then the supervisor's descendants, and no others are.
//!
//! rbolt writes the length of a turn to a socket. The supervisor lets its descendants run for that long, stops them,
//! and writes a [`Reply`]. It ends them all when the command exits or the socket closes. The kernel closes the socket
//! even if rbolt is killed, so no process is left stopped.
//!
//! A server is never stopped, and outlives its command if that only starts a daemon. rbolt asks how it is doing with
//! [`Order::Report`], and ends it with [`Order::End`].

mod process;

use std::ffi::OsString;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, Result, bail};

pub use self::process::Supervisor;

/// The program name under which rbolt acts as a supervisor. Its arguments are a [`Role`] and the command.
pub const SUPERVISOR_NAME: &str = "rbolt-supervisor";
/// The longest that rbolt waits for a reply before it looks for signals.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How the command is run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// In turns, on this core alone if there is one. Its standard output is discarded.
    Timed { core: Option<usize> },
    /// Without a break, from the first order on. Its standard output goes with its standard error.
    Server,
}

impl Role {
    fn word(self) -> String {
        match self {
            Self::Timed { core: Some(core) } => core.to_string(),
            Self::Timed { core: None } => "any".into(),
            Self::Server => "server".into(),
        }
    }

    fn parse(word: &str) -> Result<Self> {
        Ok(match word {
            "server" => Self::Server,
            "any" => Self::Timed { core: None },
            core => Self::Timed { core: Some(core.parse().context("invalid core")?) },
        })
    }
}

/// What rbolt asks of a supervisor.
#[derive(Clone, Copy)]
pub enum Order {
    /// Let the command run for at most this long.
    Turn(Duration),
    Report,
    End,
}

impl Order {
    fn line(self) -> String {
        match self {
            Self::Turn(length) => format!("{}\n", u64::try_from(length.as_micros()).unwrap_or(u64::MAX)),
            Self::Report => "report\n".into(),
            Self::End => "end\n".into(),
        }
    }

    fn parse(line: &str) -> Option<Self> {
        match line {
            "report" => Some(Self::Report),
            "end" => Some(Self::End),
            micros => micros.parse().ok().map(|micros| Self::Turn(Duration::from_micros(micros))),
        }
    }
}

/// What one run took.
#[derive(Debug, Clone, Copy)]
pub struct Times {
    /// The user and system time of all its processes.
    pub cpu: Duration,
    /// The length of its turns.
    pub elapsed: Duration,
}

/// The answer to an order.
pub enum Reply {
    /// The command has not exited, and its processes are stopped until the next turn.
    Paused,
    /// The server is running, and has used this much CPU time.
    Serving(Duration),
    Exited(ExitStatus, Times),
    CannotStart(io::Error),
    /// The supervisor itself has failed, for this reason.
    Error(String),
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => write!(f, "paused"),
            Self::Serving(cpu) => write!(f, "serving {}", cpu.as_micros()),
            Self::Exited(status, Times { cpu, elapsed }) => {
                write!(f, "exited {} {} {}", status.into_raw(), cpu.as_micros(), elapsed.as_micros())
            }
            Self::CannotStart(error) => write!(f, "errno {}", error.raw_os_error().unwrap_or(libc::EINVAL)),
            Self::Error(reason) => write!(f, "{reason}"),
        }
    }
}

impl Reply {
    fn parse(line: &str) -> Result<Self> {
        let time = |micros: &str| micros.parse().map(Duration::from_micros);
        Ok(match line.split(' ').collect::<Vec<_>>()[..] {
            ["paused"] => Self::Paused,
            ["serving", cpu] => Self::Serving(time(cpu)?),
            ["exited", status, cpu, elapsed] => {
                Self::Exited(ExitStatus::from_raw(status.parse()?), Times { cpu: time(cpu)?, elapsed: time(elapsed)? })
            }
            ["errno", number] => Self::CannotStart(io::Error::from_raw_os_error(number.parse()?)),
            _ => Self::Error(line.into()),
        })
    }
}

/// rbolt's end of a supervisor. Dropping it ends the command's processes, and waits until they are gone.
pub struct Supervised {
    supervisor: Child,
    socket: BufReader<UnixStream>,
}

impl Supervised {
    /// The command starts with the first order.
    pub fn new(command: &[OsString], role: Role, stdin: Stdio, stderr: Stdio) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().context("cannot make a socket")?;
        ours.set_read_timeout(Some(POLL_INTERVAL))?;
        // This link leads to the running rbolt even if its file has been replaced, as when rbolt optimizes itself.
        let supervisor = Command::new("/proc/self/exe")
            .arg0(SUPERVISOR_NAME)
            .arg(role.word())
            .args(command)
            .stdin(stdin)
            .stdout(OwnedFd::from(theirs))
            .stderr(stderr)
            // A signal to rbolt's whole group must leave the supervisor alive to clean up.
            .process_group(0)
            .spawn()
            .context("cannot start /proc/self/exe, which timing and -serve need")?;
        Ok(Self { supervisor, socket: BufReader::new(ours) })
    }

    pub fn process_id(&self) -> u32 {
        self.supervisor.id()
    }

    /// Waits for the reply. `check` is called now and then, and its error ends the wait.
    pub fn order(&mut self, order: Order, mut check: impl FnMut() -> Result<()>) -> Result<Reply> {
        // If the supervisor has gone, its reply or the lack of one says why.
        let _ = self.socket.get_ref().write_all(order.line().as_bytes());
        let mut line = String::new();
        loop {
            let read = self.socket.read_line(&mut line);
            check()?;
            match read {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(1..) => return Reply::parse(line.trim_end()),
                _ => bail!("the process that supervises the command was killed"),
            }
        }
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        let _ = self.socket.get_ref().shutdown(Shutdown::Both);
        let _ = self.supervisor.wait();
    }
}
