//! Unwind information as a state of each instruction.
//!
//! A CFI program is only valid in its original order, so it is never replayed or spliced. It is evaluated to rows,
//! and each output fragment is encoded afresh as the differences between the rows of its instructions. Exception
//! tables are treated alike: each instruction has a call site, or none.

// gimli's constants keep DWARF's spelling.
#![allow(non_upper_case_globals)]

mod cfi;
mod encode;
mod frame;
mod lsda;
mod pointer;
mod row;
mod table;

use encode::Blob;
pub use encode::FragmentTables;
pub use frame::Frame;
pub use lsda::Personality;
pub use pointer::Pointer;
pub use table::{Fde, FdeId, FrameTable};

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
