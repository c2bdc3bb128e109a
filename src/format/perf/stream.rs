//! Cuts perf's records into batches, and unpacks those that `perf record -z` compressed.
//!
//! All the compressed records of a file are one zstd stream, and a record inside may span two of them. The stream is
//! unpacked a batch at a time, so a recording is never in memory as a whole.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use zstd::stream::raw::{Decoder, Operation};

const BATCH_SIZE: usize = 1 << 20;
const HEADER_SIZE: usize = 8;
/// Records may unpack to at most this many times their size, which bounds the work on a damaged file. Repeated samples
/// of an idle stack compress best, and come nowhere near this.
const GROWTH_LIMIT: usize = 1000;

/// One bit of a record's flags says that a mapping is of data, that a new name comes from `exec`, or that a fork is
/// only perf's way to announce a process that was running already.
pub const VARIANT: u16 = 1 << 13;
/// The flag of a mapping whose file is identified by its build-id, and not by its inode.
pub const HAS_BUILD_ID: u16 = 1 << 14;

/// The types of record. The kernel's are in `linux/perf_event.h`, and perf's own start at 64.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const COMM: u32 = 3;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const HEADER_ATTR: u32 = 64;
    pub const HEADER_TRACING_DATA: u32 = 66;
    pub const HEADER_BUILD_ID: u32 = 67;
    pub const AUXTRACE: u32 = 71;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// The first record and what follows it, if it is whole.
    pub fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[a, b, c, d, misc_low, misc_high, low, high], rest) = bytes.split_first_chunk()?;
        let (body, rest) =
            rest.split_at_checked(usize::from(u16::from_le_bytes([low, high])).checked_sub(HEADER_SIZE)?)?;
        let (kind, misc) = (u32::from_le_bytes([a, b, c, d]), u16::from_le_bytes([misc_low, misc_high]));
        // These two are followed by data that their size does not count.
        let payload = match kind {
            kind::HEADER_TRACING_DATA => u32::from_le_bytes(*body.first_chunk()?).into(),
            kind::AUXTRACE => u64::from_le_bytes(*body.first_chunk()?),
            _ => 0,
        };
        Some((Self { kind, misc, body }, rest.get(usize::try_from(payload).ok()?..)?))
    }

    fn packed(self) -> Option<&'a [u8]> {
        match (self.kind, self.body.split_first_chunk()) {
            (kind::COMPRESSED, _) => Some(self.body),
            // This form of compressed record is padded, and starts with the length of its real contents.
            (kind::COMPRESSED2, Some((&len, rest))) => {
                Some(rest.get(..u64::from_le_bytes(len) as usize).unwrap_or(rest))
            }
            _ => None,
        }
    }
}

/// A run of complete records, which one task can read.
pub struct Batch<'a> {
    bytes: Cow<'a, [u8]>,
    pub samples_before: u64,
}

impl Batch<'_> {
    /// Each record, and how many samples come before it in the recording.
    pub fn records(&self) -> impl Iterator<Item = (u64, Record<'_>)> {
        let (mut rest, mut samples) = (&*self.bytes, self.samples_before);
        std::iter::from_fn(move || {
            let (record, after) = Record::split(rest)?;
            let before = samples;
            (rest, samples) = (after, samples + u64::from(record.kind == kind::SAMPLE));
            Some((before, record))
        })
    }
}

#[derive(Default)]
struct Stream<'a> {
    rest: &'a [u8],
    decoder: Option<Decoder<'static>>,
    /// What is left of the latest compressed record, if the decoder may have more to give.
    packed: Option<&'a [u8]>,
    /// The start of a record that has not been unpacked to its end.
    partial: Vec<u8>,
    /// How many more bytes may be unpacked.
    allowance: usize,
    may_be_cut: bool,
}

/// The batches of each stream in turn. They end with the first error.
pub fn batches<'a>(streams: &[&'a [u8]], may_be_cut: bool) -> impl Iterator<Item = Result<Batch<'a>>> + Send {
    let all = streams.iter().flat_map(move |&rest| {
        let allowance = rest.len().saturating_mul(GROWTH_LIMIT).max(BATCH_SIZE);
        let mut stream = Stream { rest, allowance, may_be_cut, ..Stream::default() };
        std::iter::from_fn(move || stream.next().transpose())
    });
    all.scan(Some(0), |samples, next| {
        let samples_before = samples.take()?;
        Some(next.map(|(bytes, count)| {
            *samples = Some(samples_before + count);
            Batch { bytes, samples_before }
        }))
    })
}

/// The length of a batch of the whole records that `bytes` starts with, and how many of them are samples.
fn measure(bytes: &[u8], limit: usize) -> (usize, u64) {
    let (mut rest, mut samples) = (bytes, 0);
    while let Some((record, after)) = Record::split(rest).filter(|(record, _)| record.packed().is_none()) {
        (rest, samples) = (after, samples + u64::from(record.kind == kind::SAMPLE));
        if bytes.len() - rest.len() >= limit {
            break;
        }
    }
    (bytes.len() - rest.len(), samples)
}

impl<'a> Stream<'a> {
    /// The next run of complete records, and how many of them are samples.
    fn next(&mut self) -> Result<Option<(Cow<'a, [u8]>, u64)>> {
        if let Some(packed) = self.packed.take() {
            return self.unpack(packed).map(Some);
        }
        let Some((record, after)) = Record::split(self.rest) else {
            let is_whole = self.rest.is_empty() && self.partial.is_empty();
            ensure!(is_whole || self.may_be_cut, "its records are cut short or damaged");
            return Ok(None);
        };
        if let Some(packed) = record.packed() {
            self.rest = after;
            return self.unpack(packed).map(Some);
        }
        let (len, samples) = measure(self.rest, BATCH_SIZE);
        let (bytes, rest) = self.rest.split_at(len);
        self.rest = rest;
        Ok(Some((bytes.into(), samples)))
    }

    fn unpack(&mut self, packed: &'a [u8]) -> Result<(Cow<'a, [u8]>, u64)> {
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            none => none.insert(Decoder::new()?),
        };
        let mut bytes = std::mem::take(&mut self.partial);
        let carried = bytes.len();
        ensure!(carried <= u16::MAX.into(), "its compressed records are damaged");
        bytes.reserve(BATCH_SIZE.min(packed.len().max(4096) * 16));
        let mut input = zstd::stream::raw::InBuffer::around(packed);
        let mut output = zstd::stream::raw::OutBuffer::around_pos(&mut bytes, carried);
        decoder.run(&mut input, &mut output).context("its compressed records are damaged")?;
        let has_more = input.pos() < packed.len() || output.pos() == output.capacity();
        self.packed = has_more.then(|| &packed[input.pos()..]);
        self.allowance = self
            .allowance
            .checked_sub(bytes.len() - carried)
            .with_context(|| format!("its compressed records unpack to over {GROWTH_LIMIT} times their size"))?;
        let (len, samples) = measure(&bytes, usize::MAX);
        self.partial = bytes.split_off(len);
        Ok((bytes.into(), samples))
    }
}
