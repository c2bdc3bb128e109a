//! Keeps the counter files of a training run private, and hands them to the run's processes.
//!
//! The files lie in folders that only rbolt's user can enter. A process that cannot open its file asks for it on a Unix
//! socket, as `runtime/collector.rs` describes. Anyone can connect, so the kernel is asked who did. A user is trusted
//! once one of their processes that descends from rbolt has asked: they could tamper with that process anyway.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use indexmap::IndexSet;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::geteuid;

use super::descendants::is_descendant;
use super::stage::Stage;

/// Twice the longest path.
const LONGEST_REQUEST: u64 = 8192;
/// Every process of a server may have the same trouble, each in slightly different words.
const MOST_COMPLAINTS: usize = 5;

#[derive(Default)]
struct State {
    files: BTreeSet<PathBuf>,
    trusted_users: BTreeSet<u32>,
    complaints: IndexSet<String>,
}

#[derive(Clone)]
pub struct Collector {
    /// The name of every counter file, and of the socket.
    name: String,
    state: Arc<Mutex<State>>,
}

impl Collector {
    /// It serves until rbolt ends. `users` are trusted from the start, as are root and rbolt's own.
    pub fn start(users: &[u32]) -> Self {
        let trusted_users = users.iter().copied().chain([0, geteuid().as_raw()]).collect();
        let state = Arc::new(Mutex::new(State { trusted_users, ..State::default() }));
        let collector = Self { name: format!(".rbolt-counts-{:016x}", fastrand::u64(..)), state };
        collector
            .serve(SocketAddr::from_abstract_name(&collector.name).and_then(|name| UnixListener::bind_addr(&name)));
        collector
    }

    /// Also serves processes that have `root` for their root folder, and a network namespace of their own.
    pub fn listen_in(&self, root: &Path) {
        self.serve(File::open(root).and_then(|folder| {
            // A socket's path may have only 107 bytes.
            let path = format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), self.name);
            let listener = UnixListener::bind(&path)?;
            fs::set_permissions(path, Permissions::from_mode(0o666))?;
            Ok(listener)
        }));
    }

    /// Gives the path of a file's counters, in a folder that holds nothing else.
    pub fn counter_file(&self, stage: &Stage, index: usize) -> Result<PathBuf> {
        let folder = stage.scratch.folder(&format!("{index}-counters"))?;
        fs::set_permissions(&folder, Permissions::from_mode(0o700))
            .with_context(|| format!("{}: cannot write it", folder.display()))?;
        let path = folder.join(&self.name);
        self.state().files.insert(path.clone());
        Ok(path)
    }

    /// What has gone wrong with counting since the last call.
    pub fn take_complaints(&self) -> Vec<String> {
        self.state().complaints.drain(..).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn complain(&self, text: String) {
        let complaints = &mut self.state().complaints;
        if complaints.len() < MOST_COMPLAINTS {
            complaints.insert(text);
        }
    }

    /// Most runs never need the socket, so a failure to listen is only a complaint.
    fn serve(&self, listener: io::Result<UnixListener>) {
        let collector = self.clone();
        let accept = |listener: UnixListener| {
            std::thread::Builder::new().spawn(move || {
                for socket in listener.incoming().flatten().filter(|socket| collector.trusts(socket)) {
                    // A process may be stopped in the middle of its request, and must not hold up the others.
                    let collector = collector.clone();
                    let _ = std::thread::Builder::new().spawn(move || collector.answer(&socket));
                }
            })
        };
        if let Err(error) = listener.and_then(accept) {
            self.complain(format!("cannot listen for processes of another user or root folder: {error}"));
        }
    }

    fn trusts(&self, socket: &UnixStream) -> bool {
        let Some(libc::ucred { pid, uid, .. }) = peer(socket) else { return false };
        if is_descendant(pid) {
            self.state().trusted_users.insert(uid);
        }
        let is_trusted = self.state().trusted_users.contains(&uid);
        if !is_trusted {
            self.complain(format!(
                "a process of user {uid} was not allowed to count, because the command did not start it; if it is part \
                 of the training, pass -counts-from={uid}"
            ));
        }
        is_trusted
    }

    fn answer(&self, socket: &UnixStream) -> io::Result<()> {
        let mut request = Vec::new();
        BufReader::new(socket.take(LONGEST_REQUEST)).read_until(0, &mut request)?;
        let Some(request) = request.strip_suffix(&[0]) else { return Ok(()) };
        let path = Path::new(OsStr::from_bytes(request));
        if !self.state().files.contains(path) {
            self.complain(format!("the instrumented program says: {}", explain(&String::from_utf8_lossy(request))));
            return Ok(());
        }
        // Each process gets the file opened anew, because they lock it against each other.
        let file = File::options().read(true).append(true).open(path)?;
        let (files, mut space) = ([file.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }
}

/// The runtime has no table of errors, and gives only their numbers.
fn explain(message: &str) -> String {
    let message = message.trim().trim_start_matches("rbolt: ");
    let split = message.strip_suffix(')').and_then(|it| it.rsplit_once(" (errno "));
    match split.and_then(|(text, number)| Some((text, number.parse().ok()?))) {
        Some((text, number)) => format!("{text}: {}", io::Error::from_raw_os_error(number)),
        None => message.into(),
    }
}

/// rustix's form of this cannot hold the process id 0, which a peer outside rbolt's PID namespace has.
fn peer(socket: &UnixStream) -> Option<libc::ucred> {
    let (mut peer, mut size) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `peer`.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    };
    (status == 0).then_some(peer)
}
