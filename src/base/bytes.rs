//! Reading and writing numbers and strings in byte slices.

use std::ops::{Add, Sub};

pub type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

pub fn reader(bytes: &[u8]) -> Reader<'_> {
    Reader::new(bytes, gimli::LittleEndian)
}

pub fn put_uleb(out: &mut Vec<u8>, value: u64) {
    match u8::try_from(value) {
        Ok(small @ ..0x80) => out.push(small),
        _ => out.extend_from_slice(gimli::leb128::write::Leb128::unsigned(value).bytes()),
    }
}

pub fn put_sleb(out: &mut Vec<u8>, value: i64) {
    out.extend_from_slice(gimli::leb128::write::Leb128::signed(value).bytes());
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
