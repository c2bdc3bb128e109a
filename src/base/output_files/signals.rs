//! Holds back the signals that would end the process in the middle of a commit.
//!
//! A signal mask would not do: it covers one thread, and a signal that any other thread takes ends them all. So each
//! signal gets a handler that only notes it, and is sent again once its old disposition is back.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{mem, ptr};

use libc::{SIGALRM, SIGHUP, SIGINT, SIGIO, SIGPIPE, SIGPROF, SIGPWR, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use libc::{SIGVTALRM, SIGXCPU, SIGXFSZ};

/// The signals that ask a process to end. A handler for one of these is likely to exit, so they are held back even if
/// the program has one.
const REQUESTS: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// These and the real-time signals end a process by default. A program that handles one keeps its handler.
const FATAL_BY_DEFAULT: [c_int; 10] =
    [SIGALRM, SIGIO, SIGPIPE, SIGPROF, SIGPWR, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU, SIGXFSZ];

/// A bit for each signal that has arrived while signals were held back.
static ARRIVED: AtomicU64 = AtomicU64::new(0);
/// Held during a commit. Signal dispositions belong to the whole process, so only one thread may change them at a time.
static TURN: Mutex<()> = Mutex::new(());

/// Signals are held back until this is dropped.
pub struct HeldSignals {
    dispositions: Vec<(c_int, libc::sigaction)>,
    _turn: MutexGuard<'static, ()>,
}

/// A signal's bit in [`ARRIVED`]. Linux numbers signals from 1 to 64, so the last wraps round to bit 0.
fn bit(signal: c_int) -> u64 {
    1_u64.wrapping_shl(signal as u32)
}

extern "C" fn note_arrival(signal: c_int) {
    ARRIVED.fetch_or(bit(signal), SeqCst);
}

impl HeldSignals {
    pub fn hold() -> Self {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: all zeros are a valid `sigaction`, with the default disposition and an empty mask.
        let blank: libc::sigaction = unsafe { mem::zeroed() };
        let mut noting = blank;
        noting.sa_sigaction = note_arrival as extern "C" fn(c_int) as libc::sighandler_t;
        noting.sa_flags = libc::SA_RESTART;

        let mut dispositions = Vec::new();
        for signal in REQUESTS.into_iter().chain(FATAL_BY_DEFAULT).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()) {
            let mut old = blank;
            // SAFETY: this only reads the disposition into `old`.
            unsafe { libc::sigaction(signal, ptr::null(), &mut old) };
            let is_handled_request = REQUESTS.contains(&signal) && old.sa_sigaction != libc::SIG_IGN;
            if old.sa_sigaction == libc::SIG_DFL || is_handled_request {
                // SAFETY: the handler does one atomic operation, which is safe in a signal handler.
                unsafe { libc::sigaction(signal, &noting, ptr::null_mut()) };
                dispositions.push((signal, old));
            }
        }
        Self { dispositions, _turn: turn }
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        for (signal, old) in &self.dispositions {
            // SAFETY: this is the disposition that the signal had before.
            unsafe { libc::sigaction(*signal, old, ptr::null_mut()) };
        }
        let arrived = ARRIVED.swap(0, SeqCst);
        for &(signal, _) in &self.dispositions {
            if arrived & bit(signal) != 0 {
                // SAFETY: neither call touches memory. The signal goes to the process, as this thread may block it.
                unsafe { libc::kill(libc::getpid(), signal) };
            }
        }
    }
}
