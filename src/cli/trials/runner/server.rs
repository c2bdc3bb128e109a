//! Starts a server, waits until it is ready, gives it its load, and stops it.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use signal_hook::consts::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};

use super::{Cause, Failure, Runner, Tail};
use crate::cli::trials::Commands;
use crate::cli::trials::supervisor::{Order, Reply, Role, Supervised};

/// How long a server may take to become ready, unless the user has set a limit, and how often it is asked.
const READY_LIMIT: Duration = Duration::from_secs(60);
const READY_INTERVAL: Duration = Duration::from_millis(50);
/// A server that is asked to end may do so with any status, but not by one of these.
const CRASHES: [i32; 6] = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP];

type Attempt<T> = Result<Result<T, Failure>>;

/// The supervisor of a server that has not been started. Dropping it ends all the server's processes.
pub struct Server {
    supervised: Supervised,
    log: Tail,
    ready: Option<Vec<OsString>>,
}

enum Health {
    Serving { cpu: Duration },
    Ended { status: ExitStatus, cpu: Duration },
}

impl Server {
    /// `None` if the commands have no server.
    pub fn of(commands: &Commands) -> Result<Option<Self>> {
        let Some(command) = &commands.server else { return Ok(None) };
        let (log, writer) = Tail::new()?;
        let supervised = Supervised::new(command, Role::Server, Stdio::null(), writer.into())?;
        Ok(Some(Self { supervised, log, ready: commands.ready.clone() }))
    }

    /// The process from which all the server's descend.
    pub fn ancestor(&self) -> u32 {
        self.supervised.process_id()
    }
}

impl Runner {
    /// Gives the result of `load`, and the CPU time that the server, if there is one, used meanwhile.
    pub fn serve<T>(
        &mut self,
        server: Option<Server>,
        ready_limit: Option<Duration>,
        load: impl FnOnce(&mut Self) -> Attempt<T>,
    ) -> Attempt<(T, Option<Duration>)> {
        let Some(mut server) = server else { return Ok(load(self)?.map(|result| (result, None))) };
        let _held = self.hold_signals();
        let outcome = match self.wait_until_ready(&mut server, ready_limit.unwrap_or(READY_LIMIT))? {
            Ok(cpu_before) => {
                let result = load(self)?;
                self.stop(&mut server, result)?.map(|(result, cpu)| (result, Some(cpu.saturating_sub(cpu_before))))
            }
            Err(failure) => Err(failure),
        };
        drop(server.supervised);
        Ok(outcome.map_err(|failure| Failure { server_log: server.log.last_bytes(), ..failure }))
    }

    /// Gives the CPU time that starting took.
    fn wait_until_ready(&mut self, server: &mut Server, limit: Duration) -> Attempt<Duration> {
        let (start, mut is_ready) = (Instant::now(), server.ready.is_none());
        loop {
            match self.ask(server, Order::Report)? {
                Health::Serving { cpu } if is_ready => return Ok(Ok(cpu)),
                Health::Serving { .. } => {}
                Health::Ended { status, .. } => return Ok(Err(Failure::new(Cause::ServerEnded(status)))),
            }
            std::thread::sleep(READY_INTERVAL);
            let ready = server.ready.as_deref().unwrap_or_default();
            match self.run_quietly(ready, Some(limit.saturating_sub(start.elapsed()).max(READY_INTERVAL)))? {
                Ok(_) => is_ready = true,
                Err(failure) if start.elapsed() > limit => {
                    return Ok(Err(Failure { cause: Cause::NeverReady(limit), ..failure }));
                }
                Err(_) => {}
            }
        }
    }

    /// A server that has failed is the cause, whatever its load says. The load may have told it to shut down.
    fn stop<T>(&mut self, server: &mut Server, load: Result<T, Failure>) -> Attempt<(T, Duration)> {
        let (bad_status, cpu) = match self.ask(server, Order::Report)? {
            Health::Ended { status, cpu } => (Some(status).filter(|status| !status.success()), cpu),
            Health::Serving { cpu } => match self.ask(server, Order::End)? {
                Health::Ended { status, .. } if is_crash(status) => (Some(status), cpu),
                _ => (None, cpu),
            },
        };
        Ok(match bad_status {
            Some(status) => Err(Failure::new(Cause::ServerEnded(status))),
            None => load.map(|result| (result, cpu)),
        })
    }

    fn ask(&mut self, server: &mut Server, order: Order) -> Result<Health> {
        match server.supervised.order(order, || self.check_signals("the server"))? {
            Reply::Serving(cpu) => Ok(Health::Serving { cpu }),
            Reply::Exited(status, times) => Ok(Health::Ended { status, cpu: times.cpu }),
            Reply::CannotStart(error) => bail!("cannot start the server: {error}"),
            other => bail!("cannot run the server: {other}"),
        }
    }
}

/// A shell reports its child's signal as 128 more than the signal's number.
fn is_crash(status: ExitStatus) -> bool {
    status.signal().or(status.code().map(|code| code - 128)).is_some_and(|signal| CRASHES.contains(&signal))
}
