//! The file that gperftools' libprofiler writes.
//!
//! It is a list of records, each a count, a length and that many 64-bit words. The first is a header with a count of 0,
//! and the last has the one word 0. The process's `/proc/self/maps` follows as text, so there are no build-ids.

use anyhow::{Context, Result};
use bstr::ByteSlice;
use prost::bytes::Bytes;

use super::{CpuProfile, Frame, Mapping, PATH_LIMIT, Sample};

const CUT_SHORT: &str = "it is cut short; gperftools finishes a profile only at a normal exit, or in ProfilerStop";

/// The header has at least three words, of which the first is the version, 0.
pub fn is_profile(bytes: &[u8]) -> bool {
    let [count, length, version, ..] = *bytes.as_chunks().0 else { return false };
    matches!([count, length, version].map(u64::from_le_bytes), [0, 3..=0xff, 0])
}

pub fn parse(mut rest: &[u8]) -> Result<CpuProfile> {
    let mut samples = Vec::new();
    record(&mut rest).context(CUT_SHORT)?;
    loop {
        let (count, words) = record(&mut rest).context(CUT_SHORT)?;
        if count == 0 && words == [[0; 8]] {
            break;
        }
        let stack = words.iter().map(|&word| Frame { address: u64::from_le_bytes(word), mapping: None });
        samples.push(Sample { count, stack: stack.collect() });
    }

    let mut mappings: Vec<_> = rest.lines().filter_map(mapping).collect();
    mappings.sort_by_key(|mapping| mapping.range.start);
    for frame in samples.iter_mut().flat_map(|sample| &mut sample.stack) {
        let before = mappings.partition_point(|mapping| mapping.range.start <= frame.address).checked_sub(1);
        frame.mapping = before.filter(|&index| mappings[index].range.contains(&frame.address));
    }
    Ok(CpuProfile { mappings, samples })
}

fn record<'a>(rest: &mut &'a [u8]) -> Option<(u64, &'a [[u8; 8]])> {
    let [count, length, words @ ..] = rest.as_chunks().0 else { return None };
    let words = words.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    *rest = &rest[8 * (2 + words.len())..];
    Some((u64::from_le_bytes(*count), words))
}

/// Reads `START-END PERMISSIONS OFFSET DEVICE INODE PATH`, if it maps code. The format allows lines of other kinds.
fn mapping(mut line: &[u8]) -> Option<Mapping> {
    let mut field = || {
        let (field, rest) = line.split_once_str(" ")?;
        line = rest.trim_ascii_start();
        Some(field)
    };
    let hex = |digits: &[u8]| u64::from_str_radix(digits.to_str().ok()?, 16).ok();
    let ((start, end), permissions, offset) = (field()?.split_once_str("-")?, field()?, field()?);
    let (_device, _inode) = (field()?, field()?);
    let (range, offset) = (hex(start)?..hex(end)?, hex(offset)?);
    let is_code = permissions.contains(&b'x') && !range.is_empty() && line.len() <= PATH_LIMIT;
    is_code.then(|| Mapping { range, offset, path: Bytes::copy_from_slice(line), build_id: None })
}
