//! pprof's `profile.proto`. Only the fields that rbolt uses are declared, and the decoder passes over the others.

use anyhow::{Context, Result, anyhow, bail, ensure};
use bstr::ByteSlice;
use prost::Message;
use prost::bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{CpuProfile, Frame, PATH_LIMIT};
use crate::format::fdata::excerpt;

/// The most hexadecimal digits in a build-id.
const BUILD_ID_LIMIT: usize = 128;

/// A field that stands for text holds an index into `string_table`.
#[derive(Message)]
pub(super) struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub location: Vec<Location>,
    /// These are bytes, because a path need not be UTF-8.
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub string_table: Vec<Bytes>,
    #[prost(message, optional, tag = "11")]
    pub period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    pub period: i64,
}

#[derive(Message, Clone, Copy)]
pub(super) struct ValueType {
    #[prost(uint64, tag = "1")]
    pub name: u64,
    #[prost(uint64, tag = "2")]
    pub unit: u64,
}

#[derive(Message)]
pub(super) struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    pub location_id: Vec<u64>,
    /// One for each of the profile's sample types.
    #[prost(int64, repeated, tag = "2")]
    pub value: Vec<i64>,
}

#[derive(Message)]
pub(super) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub memory_start: u64,
    #[prost(uint64, tag = "3")]
    pub memory_limit: u64,
    #[prost(uint64, tag = "4")]
    pub file_offset: u64,
    #[prost(uint64, tag = "5")]
    pub filename: u64,
    #[prost(uint64, tag = "6")]
    pub build_id: u64,
}

#[derive(Message)]
pub(super) struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    #[prost(uint64, tag = "3")]
    pub address: u64,
}

/// The format has no magic number. It starts with the key of one of the profile's fields, as a blank line of text does
/// too, but its next few keys and lengths include bytes that no text has.
pub fn is_profile(bytes: &[u8]) -> bool {
    const NUMBER: u8 = 0;
    const DELIMITED: u8 = 2;
    let is_key = |key: &u8| matches!((key >> 3, key & 7), (1..=6 | 11 | 13, DELIMITED) | (7..=10 | 12..=15, NUMBER));
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    bytes.first().is_some_and(is_key) && bytes.iter().take(64).any(is_binary)
}

pub fn parse(bytes: &[u8]) -> Result<CpuProfile> {
    let profile =
        Profile::decode(bytes).map_err(|error| anyhow!("it is damaged or cut short, or not pprof: {error}"))?;
    let (column, per_sample) = profile.counts()?;
    ensure!(
        profile.location.is_empty() || profile.location.iter().any(|location| location.address != 0),
        "it names functions but has no addresses; export the profile before it is symbolized, or record with perf"
    );
    let mappings = profile.mapping.iter().map(|mapping| profile.read_mapping(mapping)).collect::<Result<_>>()?;
    let indices: FxHashMap<_, _> = profile.mapping.iter().enumerate().map(|(index, it)| (it.id, index)).collect();
    let frame = |it: &Location| (it.id, Frame { address: it.address, mapping: indices.get(&it.mapping_id).copied() });
    let frames: FxHashMap<_, _> = profile.location.iter().map(frame).collect();

    let samples = profile.sample.into_iter().map(|sample| {
        let value = *sample.value.get(column).context("a sample has too few values")?;
        let value = u64::try_from(value).ok().context("it has negative counts, so it compares two profiles")?;
        let frame = |id| frames.get(id).copied().with_context(|| format!("a sample's location {id} is missing"));
        let mut stack = sample.location_id.iter().map(frame).collect::<Result<Vec<_>>>()?;
        // Go and pprof itself name a caller by the last byte of its call.
        stack.iter_mut().skip(1).for_each(|caller| caller.address = caller.address.saturating_add(1));
        Ok(super::Sample { count: ((value + per_sample / 2) / per_sample).max(value.min(1)), stack })
    });
    Ok(CpuProfile { mappings, samples: samples.collect::<Result<_>>()? })
}

impl Profile {
    fn string(&self, index: u64) -> Result<&Bytes> {
        let string = usize::try_from(index).ok().and_then(|index| self.string_table.get(index));
        let string = string.with_context(|| format!("it is damaged or cut short: string {index} is missing"))?;
        ensure!(string.len() <= PATH_LIMIT, "it is damaged: string {index} is too long for a name");
        Ok(string)
    }

    fn read_mapping(&self, mapping: &Mapping) -> Result<super::Mapping> {
        Ok(super::Mapping {
            range: mapping.memory_start..mapping.memory_limit.max(mapping.memory_start),
            offset: mapping.file_offset,
            path: self.string(mapping.filename)?.clone(),
            build_id: from_hex(self.string(mapping.build_id)?),
        })
    }

    /// Which of a sample's values says how often it was seen, and how much of that value makes one sample.
    fn counts(&self) -> Result<(usize, u64)> {
        ensure!(!self.sample_type.is_empty(), "it is damaged or cut short: it does not say what it measures");
        let name = |kind: &ValueType| self.string(kind.name).map(|name| &name[..]);
        let names = self.sample_type.iter().map(name).collect::<Result<Vec<_>>>()?;
        let period_name = self.period_type.as_ref().map(name).transpose()?.unwrap_or_default();
        let mut measures = names.iter().chain([&period_name]).filter(|name| !name.is_empty() && !is_bare_count(name));
        if let Some(other) = measures.clone().next().filter(|_| !measures.any(|name| is_processor_time(name))) {
            bail!("it measures {}, and not where the processor's time goes; export a CPU profile", excerpt(other));
        }
        if let Some(column) = names.iter().position(|name| is_bare_count(name) || is_perf_count(name)) {
            return Ok((column, 1));
        }
        // Inference takes a count for that many separate observations, so nanoseconds will not do.
        let column = names.iter().position(|name| is_processor_time(name)).unwrap_or(0);
        let unit = |kind: &ValueType| self.string(kind.unit).ok();
        let has_period = self.period > 0 && self.period_type.as_ref().and_then(unit) == unit(&self.sample_type[column]);
        let values = self.sample.iter().filter_map(|sample| sample.value.get(column).copied());
        let per_sample = if has_period { self.period } else { values.filter(|&value| value > 0).min().unwrap_or(1) };
        Ok((column, per_sample.unsigned_abs()))
    }
}

fn is_bare_count(name: &[u8]) -> bool {
    matches!(name, b"samples" | b"sample")
}

/// Converters of perf.data name a value after its event, as in `cycles:u_sample`.
fn is_perf_count(name: &[u8]) -> bool {
    name.ends_with(b"_sample")
}

fn is_processor_time(name: &[u8]) -> bool {
    ["cpu", "cycles", "instructions", "task-clock"].iter().any(|start| name.starts_with_str(start))
        || is_perf_count(name)
}

/// `None` if there is no id, or one of another kind, such as Go's own.
fn from_hex(text: &[u8]) -> Option<Vec<u8>> {
    let (pairs @ [_, ..], []) = Some(text).filter(|text| text.len() <= BUILD_ID_LIMIT)?.as_chunks() else {
        return None;
    };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}
