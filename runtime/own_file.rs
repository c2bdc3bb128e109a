//! Finds the instrumented file that this runtime is part of. `/proc/self/exe` would not do for a library.

use crate::system::{File, Mode, without_size_signal};

/// Gives the file's path, ending in a zero. If the file was deleted, the kernel has added ` (deleted)` to that.
/// `memory` is split between a buffer for reading and the current line.
pub fn path(memory: &mut [u8]) -> Option<&[u8]> {
    let address = crate::tables().0.as_ptr() as usize;
    let (chunk, line) = memory.split_at_mut_checked(memory.len() / 2)?;
    let maps = without_size_signal(|| File::open(b"/proc/self/maps\0", Mode::Read)).ok()?;
    let (mut offset, mut len) = (0, 0);
    loop {
        let read = maps.read_at(offset, chunk).ok().filter(|&read| read > 0)?;
        offset += read;
        for &byte in chunk.get(..read)? {
            *line.get_mut(len)? = if byte == b'\n' { 0 } else { byte };
            len += 1;
            if byte != b'\n' {
                continue;
            }
            if covers(line.get(..len)?, address) {
                // No field before the path has a slash.
                let start = line.iter().take(len).position(|&byte| byte == b'/')?;
                return line.get(start..len);
            }
            len = 0;
        }
    }
}

/// Whether a line of `/proc/self/maps`, which starts with `START-END` in hex, describes this address.
fn covers(line: &[u8], address: usize) -> bool {
    let mut bytes = line.iter();
    let mut next_number = || {
        let digits = bytes.by_ref().map_while(|&byte| char::from(byte).to_digit(16));
        digits.fold(0, |number: usize, digit| number << 4 | digit as usize)
    };
    let start = next_number();
    let end = next_number();
    (start..end).contains(&address)
}
