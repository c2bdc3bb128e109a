//! Unix stream sockets, through which a process can be handed an open file.

use super::{Errno, File, call};
use crate::arch::number;

const AF_UNIX: u16 = 1;

/// A `struct sockaddr_un`.
#[repr(C)]
struct Address {
    family: u16,
    path: [u8; 108],
}

/// A `struct cmsghdr`, with room for one descriptor.
#[repr(C)]
struct Control {
    len: usize,
    level: u32,
    kind: u32,
    descriptor: u32,
}

/// Connects to the socket whose address is the byte `first` and then `name`. A zero there makes the address abstract.
pub fn connect(first: u8, name: &[u8]) -> Result<File, Errno> {
    const SOCK_STREAM: usize = 1;
    const SOCK_CLOEXEC: usize = 0o2_000_000;
    let mut address = Address { family: AF_UNIX, path: [0; 108] };
    let len = address.path.iter_mut().zip([first].iter().chain(name)).map(|(to, from)| *to = *from).count();
    // SAFETY: it touches no memory.
    let socket = unsafe { call(number::SOCKET, [AF_UNIX.into(), SOCK_STREAM | SOCK_CLOEXEC, 0, 0, 0, 0]) }?;
    let socket = File::adopt(socket)?;
    let arguments = [socket.0, &raw const address as usize, size_of::<u16>() + len, 0, 0, 0];
    loop {
        // SAFETY: the kernel only reads the address.
        match unsafe { call(number::CONNECT, arguments) } {
            Err(Errno::INTERRUPTED) => {}
            connected => return connected.map(|_| socket),
        }
    }
}

/// Waits for one byte, and gives the file that came with it. `None` if the peer sent no file.
pub fn receive_file(socket: &File) -> Result<Option<File>, Errno> {
    const MSG_CMSG_CLOEXEC: usize = 0x4000_0000;
    const SCM_RIGHTS: u32 = 1;
    let (mut byte, mut control) = (0_u8, Control { len: 0, level: 0, kind: 0, descriptor: 0 });
    let part = [&raw mut byte as usize, 1];
    // A `struct msghdr`: no address, the one part, the control message, and the flags.
    let mut message = [0, 0, &raw const part as usize, 1, &raw mut control as usize, size_of::<Control>(), 0];
    loop {
        // SAFETY: the kernel writes only to the message, the byte and the control message, within their sizes.
        match unsafe { call(number::RECVMSG, [socket.0, &raw mut message as usize, MSG_CMSG_CLOEXEC, 0, 0, 0]) } {
            Err(Errno::INTERRUPTED) => {}
            Err(errno) => return Err(errno),
            Ok(_) if control.kind == SCM_RIGHTS => return File::adopt(control.descriptor as usize).map(Some),
            Ok(_) => return Ok(None),
        }
    }
}
