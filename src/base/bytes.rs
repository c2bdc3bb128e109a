//! Reading and writing numbers and strings in byte slices.

use std::ops::{Add, Sub};

pub type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

pub fn reader(bytes: &[u8]) -> Reader<'_> {
    Reader::new(bytes, gimli::LittleEndian)
}

// gimli's writers return a buffer, and copying that takes several times as long as these loops.
#[inline]
pub fn put_uleb(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub fn put_sleb(out: &mut Vec<u8>, mut value: i64) {
    while !(-0x40..0x40).contains(&value) {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8 & 0x7f);
}

/// The string at `offset` in a string table, up to its terminating zero or the table's end.
pub fn string_at(table: &[u8], offset: u32) -> &[u8] {
    let rest = table.get(offset as usize..).unwrap_or_default();
    &rest[..bstr::ByteSlice::find_byte(rest, 0).unwrap_or(rest.len())]
}

/// Patches a window of memory. `bytes` is the window, at address `start`, and `new` is the patch, at address `at`. Only
/// the part of the patch that lies within the window is copied.
pub fn overlay<A>(bytes: &mut [u8], start: A, new: &[u8], at: A)
where
    A: Copy + Ord + Add<u64, Output = A> + Sub<Output = u64>,
{
    let (first, end) = (at.max(start), (at + new.len() as u64).min(start + bytes.len() as u64));
    if first < end {
        bytes[(first - start) as usize..(end - start) as usize]
            .copy_from_slice(&new[(first - at) as usize..(end - at) as usize]);
    }
}

#[cfg(test)]
mod tests {
    use gimli::leb128::write::Leb128;

    use super::*;

    #[test]
    fn numbers_have_their_shortest_encoding() {
        for value in (0..64).flat_map(|bit| [1_u64 << bit, (1 << bit) - 1]).flat_map(|value| [value, !value]) {
            let (mut unsigned, mut signed) = (Vec::new(), Vec::new());
            put_uleb(&mut unsigned, value);
            put_sleb(&mut signed, value as i64);
            assert_eq!(
                (&unsigned[..], &signed[..]),
                (Leb128::unsigned(value).bytes(), Leb128::signed(value as i64).bytes())
            );
        }
    }
}
