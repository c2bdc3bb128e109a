//! Records where a run's time goes.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rbolt::{Detail, Recorder};

use super::descendants::Descendants;

/// How a run is sampled, and the file to record in. With a server, only its processes are sampled.
pub enum Sampling {
    Off,
    /// For the share of each file, if perf events can tell. If not, no file is written.
    Incidental(PathBuf),
    /// For the share of each file, by any means.
    Survey(PathBuf),
    Profile(PathBuf),
    /// A profile of this running process and its descendants, and not of the command.
    Service(PathBuf, u32),
}

impl Sampling {
    /// `server` is the process that will start the server, if there is one. Otherwise `run` starts what is sampled.
    pub(super) fn during<T>(&self, server: Option<u32>, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let recorder = self.start(server)?;
        let result = run();
        let finished = recorder.map_or(Ok(()), Recorder::finish);
        match self {
            Self::Incidental(_) => result,
            _ => finished.and(result),
        }
    }

    fn start(&self, server: Option<u32>) -> Result<Option<Recorder>> {
        let recorder = match self {
            Self::Off => return Ok(None),
            Self::Incidental(path) => return Ok(Recorder::of_children(path, server, Detail::Files).ok()),
            Self::Survey(path) => Recorder::of_children(path, server, Detail::Files).or_else(|_| {
                let mut descendants = Descendants::of(server.unwrap_or_else(std::process::id))?;
                Recorder::by_polling(path, move || descendants.list())
            }),
            Self::Profile(path) => {
                Recorder::of_children(path, server, Detail::Profile).context("-perf cannot sample here")
            }
            Self::Service(path, pid) => {
                ensure!(PathBuf::from(format!("/proc/{pid}")).exists(), "-pid: there is no process {pid}");
                let processes = [vec![*pid], Descendants::of(*pid)?.list()].concat();
                Recorder::of_running(path, &processes)
                    .with_context(|| format!("cannot sample process {pid}, which only root or its own user may do"))
            }
        };
        recorder.map(Some)
    }
}
