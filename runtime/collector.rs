//! Talks to the *collector*: the rbolt process that runs the training, and keeps the counter file to itself.
//!
//! A process of another user, in a chroot or with a private `/tmp` cannot open that file, so it asks for it on a Unix
//! socket that has the file's name. The socket is in the root folder, which is visible from any network namespace, or
//! else abstract, which is visible under any root. A request is a line of text that ends in a zero: the file's path to
//! get the file, and anything else to have it shown to the user.

use crate::paths::folder;
use crate::shared::format::{Field, Flag};
use crate::system::{self, Errno, File, Mode};

fn connect() -> Result<File, Errno> {
    let path = crate::tables().list(Field::Path);
    let name = path.get(folder(path).len()..).unwrap_or(&[]);
    system::connect(b'/', name).or_else(|_| system::connect(0, name))
}

/// Opens the counter file by its path, which ends in a zero, or else through the collector if there is one.
pub fn open(path: &[u8]) -> Result<File, Errno> {
    let errno = match File::open(path, Mode::Existing) {
        Err(errno) if crate::has(Flag::Collected) => errno,
        opened => return opened,
    };
    let socket = connect().map_err(|_| errno)?;
    let sent = socket.write(crate::tables().list(Field::Path)).and_then(|()| socket.write(&[0]));
    // The collector hangs up on a process that it does not trust.
    sent.and_then(|()| system::receive_file(&socket)).ok().flatten().ok_or(Errno::DENIED)
}

/// Passes on a message, because a server's standard error may lead to a log that the user never reads.
pub fn tell(parts: &[&[u8]]) {
    if let Some(Ok(socket)) = crate::has(Flag::Collected).then(connect) {
        // The wait lets the collector see whose descendant this process is.
        let _ = parts.iter().try_for_each(|part| socket.write(part)).and_then(|()| socket.write(&[0]));
        let _ = system::receive_file(&socket);
    }
}
