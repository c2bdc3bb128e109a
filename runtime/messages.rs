//! What the runtime says on stderr.
//!
//! A program may close stderr, and then get the same descriptor for a file or a socket that a message would corrupt.
//! So messages go only to the file that was stderr at start-up.

use core::sync::atomic::Ordering::Relaxed;

use crate::paths::{PATH_SIZE, join};
use crate::shared::digits;
use crate::system::{self, Errno, Memory, Status};

/// Stands for the identity of a stderr that was closed from the start.
const CLOSED: u64 = u64::MAX;

pub fn remember_stderr() {
    crate::private().stderr.store(Status::of_stderr().map_or(CLOSED, |status| status.identity()), Relaxed);
}

pub fn complain(parts: &[&[u8]]) {
    crate::collector::tell(parts);
    // Other modules' constructors can run instrumented code before start-up, when nothing is remembered yet.
    let original = crate::private().stderr.load(Relaxed);
    if original != 0 && !Status::of_stderr().is_ok_and(|status| status.identity() == original) {
        return;
    }
    // One write keeps the lines of several processes apart. There is nowhere left to report its failure to.
    let _ = match Memory::private(PATH_SIZE) {
        Ok(mut memory) => {
            let line = join(memory.bytes(), parts);
            system::write_to_stderr(line.strip_suffix(&[0]).unwrap_or(line))
        }
        Err(_) => parts.iter().try_for_each(|part| system::write_to_stderr(part)),
    };
}

pub fn cannot(action: &[u8], path: &[u8], errno: Errno) {
    let path = path.strip_suffix(&[0]).unwrap_or(path);
    complain(&[b"rbolt: cannot ", action, b" ", path, b" (errno ", digits::<10>(errno.0, &mut [0; 20]), b")\n"]);
}
