//! The code that is compiled into both the runtime and rbolt: the format of the tables, and the conversion of counters
//! to fdata.
//!
//! rbolt runs it on counter files, which may be damaged, so nothing here may panic or loop for ever on bad numbers.

pub mod directory;
pub mod format;
pub mod profile;
pub mod tables;

pub fn digits<const RADIX: u64>(mut number: u64, buffer: &mut [u8; 20]) -> &[u8] {
    let mut first = buffer.len();
    for digit in buffer.iter_mut().rev() {
        *digit = b"0123456789abcdef"[(number % RADIX) as usize];
        (number, first) = (number / RADIX, first - 1);
        if number == 0 {
            break;
        }
    }
    buffer.get(first..).unwrap_or(&[])
}
