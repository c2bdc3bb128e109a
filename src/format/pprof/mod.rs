//! CPU profiles of the pprof family: the protocol buffer, and gperftools' older format. Either may be gzipped.

mod gperftools;
mod messages;
#[cfg(test)]
mod tests;

use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use prost::bytes::Bytes;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";
/// A gzipped file may unpack to this many bytes, and [`GROWTH_LIMIT`] more for each of its own. Profilers add equal
/// stacks up before they write them, so their files shrink by far less.
const UNPACKED_ALLOWANCE: u64 = 4 << 20;
const GROWTH_LIMIT: u64 = 64;
/// Linux accepts no longer path.
const PATH_LIMIT: usize = 4096;

/// Where a program's threads were when they were interrupted.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct CpuProfile {
    pub mappings: Vec<Mapping>,
    pub samples: Vec<Sample>,
}

/// A part of a file that was mapped as code.
#[derive(Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub path: Bytes,
    pub build_id: Option<Vec<u8>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Sample {
    pub count: u64,
    /// The interrupted instruction, and then the return addresses from the innermost outwards.
    pub stack: Vec<Frame>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    pub address: u64,
    /// An index into [`CpuProfile::mappings`].
    pub mapping: Option<usize>,
}

/// Whether a file is for [`CpuProfile::parse`]. No other profile is gzipped, so any gzipped file is.
pub fn is_profile(bytes: &[u8]) -> bool {
    bytes.starts_with(GZIP_MAGIC) || gperftools::is_profile(bytes) || messages::is_profile(bytes)
}

impl CpuProfile {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let unpacked = bytes.starts_with(GZIP_MAGIC).then(|| unpack(bytes)).transpose()?;
        let bytes = unpacked.as_deref().unwrap_or(bytes);
        if gperftools::is_profile(bytes) {
            gperftools::parse(bytes)
        } else if messages::is_profile(bytes) {
            messages::parse(bytes)
        } else {
            super::foreign::refuse(bytes)?;
            bail!("it is gzipped, but is not a pprof profile; unpack it first")
        }
    }
}

fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), UNPACKED_ALLOWANCE + GROWTH_LIMIT * packed.len() as u64);
    let read = MultiGzDecoder::new(packed).take(limit).read_to_end(&mut bytes);
    read.context("its gzip stream is damaged or cut short")?;
    ensure!(
        (bytes.len() as u64) < limit,
        "it unpacks to over {GROWTH_LIMIT} times its size; if it really is a profile, unpack it with gunzip first"
    );
    Ok(bytes)
}
