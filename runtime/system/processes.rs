//! Processes, and how the watcher learns of their end.

use super::{Blocked, Errno, call};
use crate::arch::number;

pub fn process_id() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { call(number::GETPID, [0; 6]) }.unwrap_or(0) as u64
}

pub fn thread_id() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { call(number::GETTID, [0; 6]) }.unwrap_or(0) as u64
}

pub fn user_id() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { call(number::GETEUID, [0; 6]) }.unwrap_or(0) as u32
}

pub fn has_seccomp_filter() -> bool {
    const PR_GET_SECCOMP: usize = 21;
    // SAFETY: it touches no memory.
    unsafe { call(number::PRCTL, [PR_GET_SECCOMP, 0, 0, 0, 0, 0]) }.is_ok_and(|mode| mode != 0)
}

pub fn sleep(nanoseconds: u64) {
    let time = [0, nanoseconds];
    // SAFETY: the kernel only reads the time.
    let _ = unsafe { call(number::NANOSLEEP, [time.as_ptr() as usize, 0, 0, 0, 0, 0]) };
}

/// Makes a child that sends no signal when it ends, which also hides it from `wait`. Emulators refuse to.
/// Gives the child's id in the parent, and 0 in the child.
fn fork_hidden() -> Result<usize, Errno> {
    // SAFETY: the child has its own copy of memory, and never returns to the program.
    unsafe { call(number::CLONE, [0; 6]) }
}

fn fork() -> Result<usize, Errno> {
    const SIGCHLD: usize = 17;
    // SAFETY: as in `fork_hidden`.
    fork_hidden().or_else(|_| unsafe { call(number::CLONE, [SIGCHLD, 0, 0, 0, 0, 0]) })
}

fn exit(status: u64) -> ! {
    // SAFETY: only the runtime's own children call this.
    let _ = unsafe { call(number::EXIT_GROUP, [status as usize, 0, 0, 0, 0, 0]) };
    crate::arch::trap()
}

/// Runs `work` in a process that the program's `wait` neither returns nor waits for.
pub fn spawn_unseen(work: impl FnOnce()) -> Result<(), Errno> {
    const PR_SET_CHILD_SUBREAPER: usize = 36;
    const PR_GET_CHILD_SUBREAPER: usize = 37;
    // None of the program's handlers may run in the new processes.
    let _blocked = Blocked::all();
    // Process 1 adopts every orphan, and an adopted child is never hidden.
    if process_id() == 1 {
        if fork_hidden()? == 0 {
            work();
            exit(0);
        }
        return Ok(());
    }
    // A subreaper adopts orphans too, but can give that up for a moment.
    let mut is_subreaper = 0_i32;
    // SAFETY: the kernel writes only to that integer.
    let _ = unsafe { call(number::PRCTL, [PR_GET_CHILD_SUBREAPER, &raw mut is_subreaper as usize, 0, 0, 0, 0]) };
    let adopt_orphans = |adopts: bool| {
        if is_subreaper != 0 {
            // SAFETY: it touches no memory.
            let _ = unsafe { call(number::PRCTL, [PR_SET_CHILD_SUBREAPER, adopts.into(), 0, 0, 0, 0]) };
        }
    };
    adopt_orphans(false);
    let spawned = spawn_orphan(work);
    adopt_orphans(true);
    spawned
}

/// Runs `work` in a grandchild, whose parent has gone by the time that this returns.
fn spawn_orphan(work: impl FnOnce()) -> Result<(), Errno> {
    const ALL_CHILDREN: usize = 0x4000_0000;
    let child = fork()?;
    if child == 0 {
        match fork() {
            Ok(0) => work(),
            Ok(_) => {}
            Err(errno) => exit(errno.0),
        }
        exit(0);
    }
    let mut status = 0_u32;
    let arguments = [child, &raw mut status as usize, ALL_CHILDREN, 0, 0, 0];
    // SAFETY: the kernel writes only to `status`.
    while unsafe { call(number::WAIT4, arguments) } == Err(Errno::INTERRUPTED) {}
    match status >> 8 {
        0 => Ok(()),
        errno => Err(Errno(errno.into())),
    }
}

/// Also blocks every signal, so that none of the program's handlers runs here.
pub fn detach_from_terminal_and_files() {
    const SIG_BLOCK: usize = 0;
    let all = u64::MAX;
    // SAFETY: the kernel only reads the set, and this process needs none of the descriptors.
    unsafe {
        let _ = call(number::RT_SIGPROCMASK, [SIG_BLOCK, &raw const all as usize, 0, 8, 0, 0]);
        let _ = call(number::SETSID, [0; 6]);
        if call(number::CLOSE_RANGE, [0, u32::MAX as usize, 0, 0, 0, 0]).is_err() {
            for descriptor in 0..4096 {
                let _ = call(number::CLOSE, [descriptor, 0, 0, 0, 0, 0]);
            }
        }
    }
}

/// An empty System V segment, which goes when no process holds it.
pub struct Lifeline {
    id: usize,
    pub address: usize,
}

impl Lifeline {
    const SIZE: usize = 1;

    pub fn new() -> Result<Self, Errno> {
        const IPC_RMID: usize = 0;
        // SAFETY: the segment is new, and the kernel picks unused addresses.
        unsafe {
            let id = call(number::SHMGET, [0, Self::SIZE, 0o600, 0, 0, 0])?;
            let address = call(number::SHMAT, [id, 0, 0, 0, 0, 0]);
            call(number::SHMCTL, [id, IPC_RMID, 0, 0, 0, 0])?;
            Ok(Self { id, address: address? })
        }
    }

    pub fn withhold_from_forks(&self) {
        const MADV_DONTFORK: usize = 10;
        // SAFETY: nothing reads the segment.
        let _ = unsafe { call(number::MADVISE, [self.address, Self::SIZE, MADV_DONTFORK, 0, 0, 0]) };
    }

    pub fn holders(&self) -> u64 {
        const IPC_STAT: usize = 2;
        let mut status = [0_u64; 14];
        // SAFETY: `status` has the size of a `struct shmid64_ds`.
        let _ = unsafe { call(number::SHMCTL, [self.id, IPC_STAT, status.as_mut_ptr() as usize, 0, 0, 0]) };
        status[11]
    }

    /// Lets go of the lifeline at this address, if there is one.
    pub fn release(address: usize) {
        if address != 0 {
            // SAFETY: nothing reads the segment.
            let _ = unsafe { call(number::SHMDT, [address, 0, 0, 0, 0, 0]) };
        }
    }
}
