//! Writes a recording of one event, in the form that `perf record` sends to a pipe.
//!
//! Its samples hold an address, a process, a thread and a time, and perhaps a branch stack. Every other record ends in
//! a process, a thread and a time.

use std::io::{self, Write};
use std::ops::Range;

use super::event::{ANY_BRANCH, BRANCH_STACK, IP, SAMPLE_ID_ALL, TID, TIME};
use super::header::{BUILD_ID_LIMIT, PIPE_HEADER_SIZE};
use super::stream::{HAS_BUILD_ID, kind};

/// The words of a `perf_event_attr`, up to its filter of branches.
const ATTRIBUTE_WORDS: usize = 10;

pub struct Writer<W> {
    out: W,
    /// How many bytes of records have been written.
    pub size: u64,
}

/// Executable memory that comes from a file.
pub struct Mapping<'a> {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub path: &'a [u8],
    /// It is recorded in place of the inode.
    pub build_id: Option<&'a [u8]>,
    pub inode: u64,
}

fn words<const N: usize>(words: [u64; N]) -> Vec<u8> {
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

/// The word that names a process and its first thread.
fn process(pid: u32) -> u64 {
    u64::from(pid) << 32 | u64::from(pid)
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, has_branches: bool) -> io::Result<Self> {
        out.write_all(&[&b"PERFILE2"[..], &PIPE_HEADER_SIZE.to_le_bytes()].concat())?;
        let (size, stack) = ((8 * ATTRIBUTE_WORDS as u64) << 32, if has_branches { BRANCH_STACK } else { 0 });
        let attributes: [_; ATTRIBUTE_WORDS] =
            [size, 0, 0, IP | TID | TIME | stack, 0, SAMPLE_ID_ALL, 0, 0, 0, ANY_BRANCH];
        let mut writer = Self { out, size: 0 };
        writer.record(kind::HEADER_ATTR, 0, &[&words(attributes)])?;
        Ok(writer)
    }

    /// The record's body is `parts`, one after another.
    pub fn record(&mut self, kind: u32, misc: u16, parts: &[&[u8]]) -> io::Result<()> {
        let size = u16::try_from(8 + parts.iter().map(|part| part.len()).sum::<usize>()).map_err(io::Error::other)?;
        self.size += u64::from(size);
        self.out.write_all(&(u64::from(kind) | u64::from(misc) << 32 | u64::from(size) << 48).to_le_bytes())?;
        parts.iter().try_for_each(|part| self.out.write_all(part))
    }

    pub fn mapping(&mut self, pid: u32, time: u64, mapping: &Mapping<'_>) -> io::Result<()> {
        let Mapping { addresses, offset, path, build_id, inode } = mapping;
        // The build-id after its length, and then the protection and the flags, which no reader needs.
        let mut identity = [0; 32];
        let id = build_id.map_or(&[][..], |id| &id[..id.len().min(BUILD_ID_LIMIT)]);
        identity[0] = id.len() as u8;
        identity[4..][..id.len()].copy_from_slice(id);
        if id.is_empty() {
            identity[8..16].copy_from_slice(&inode.to_le_bytes());
        }
        let place = words([process(pid), addresses.start, addresses.end - addresses.start, *offset]);
        let padding = &[0; 8][path.len() % 8..];
        let misc = if id.is_empty() { 0 } else { HAS_BUILD_ID };
        self.record(kind::MMAP2, misc, &[&place, &identity, path, padding, &words([process(pid), time])])
    }

    /// Only for a recording without branch stacks.
    pub fn sample(&mut self, pid: u32, time: u64, address: u64) -> io::Result<()> {
        self.record(kind::SAMPLE, 0, &[&words([address, process(pid), time])])
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.flush()
    }
}
