//! What a recording says about itself: its events and build-ids. A file keeps this in sections before and after its
//! records. Output to a pipe has it among the records.

use anyhow::{Context, Result, bail, ensure};
use gimli::Reader as _;
use rustc_hash::FxHashMap;

use super::event::Events;
use super::stream::{Record, kind};
use crate::base::{Reader, reader, string_at};

pub(super) const PIPE_HEADER_SIZE: u64 = 16;
/// The size of a `perf_file_section`, which holds a section's offset and size.
const SECTION_SIZE: usize = 16;
const FEATURE_BUILD_ID: u64 = 2;
const FEATURE_EVENT_DESC: u64 = 12;
/// The flag of a build-id record that gives the id's length. Without it, a short id is padded with zeros.
const HAS_BUILD_ID_SIZE: u16 = 1 << 15;
/// perf keeps no more of a build-id than this.
pub const BUILD_ID_LIMIT: usize = 20;

#[derive(Default)]
pub struct Header<'a> {
    pub records: &'a [u8],
    pub events: Events,
    /// The build-ids of each path. A file that was replaced during the recording may have several.
    pub build_ids: FxHashMap<Vec<u8>, Vec<Vec<u8>>>,
    /// Whether perf was killed before it could say how long the records are.
    pub is_unfinished: bool,
    pub has_hardware_trace: bool,
}

fn section<'a>(file: &'a [u8], from: &mut Reader<'_>) -> Option<&'a [u8]> {
    let (offset, size) = (from.read_u64().ok()?, from.read_u64().ok()?);
    file.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(size).ok()?)
}

impl<'a> Header<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        ensure!(!file.starts_with(b"2ELIFREP"), "it was recorded on a big-endian machine");
        let Some(fields) = file.strip_prefix(b"PERFILE2") else {
            bail!("it is in perf's first format, which is too old")
        };
        Self::read(file, reader(fields)).context("it is cut short, or its header is damaged")
    }

    fn read(file: &'a [u8], mut fields: Reader<'a>) -> Option<Self> {
        let mut header = Self::default();
        if fields.read_u64().ok()? == PIPE_HEADER_SIZE {
            return Some(Self { records: fields.slice(), ..header });
        }
        let entry_size = usize::try_from(fields.read_u64().ok()?).ok().filter(|&size| size > SECTION_SIZE)?;
        let mut id_bytes = 0;
        for entry in section(file, &mut fields)?.chunks_exact(entry_size) {
            let (attributes, ids) = entry.split_at(entry_size - SECTION_SIZE);
            let ids = section(file, &mut reader(ids))?;
            // Limit the total size of the lists of ids. In a damaged file they could all overlap, and take quadratic
            // time to read.
            id_bytes += ids.len();
            header.events.add(attributes, Some(ids).filter(|_| id_bytes <= file.len())?)?;
        }
        let start = fields.clone().read_u64().ok()? as usize;
        header.records = section(file, &mut fields)?;
        if header.records.is_empty() {
            return Some(Self { records: &file[start..], is_unfinished: true, ..header });
        }
        fields.skip(SECTION_SIZE).ok()?;
        // The sections of the features that are present are listed after the records.
        let (present, mut table) = (fields.read_u64().ok()?, reader(&file[start + header.records.len()..]));
        for feature in (0..=FEATURE_EVENT_DESC).filter(|feature| present >> feature & 1 != 0) {
            header.feature(feature, section(file, &mut table)?)?;
        }
        Some(header)
    }

    /// `None` if the record is damaged.
    pub fn add(&mut self, record: Record<'_>) -> Option<()> {
        match record.kind {
            kind::HEADER_ATTR => {
                let size = reader(record.body.get(4..)?).read_u32().ok()?;
                let (attributes, ids) = record.body.split_at_checked(size as usize)?;
                self.events.add(attributes, ids)?;
            }
            kind::HEADER_FEATURE => {
                let (&feature, contents) = record.body.split_first_chunk()?;
                self.feature(u64::from_le_bytes(feature), contents)?;
            }
            kind::HEADER_BUILD_ID => self.build_id(record)?,
            kind::AUXTRACE => self.has_hardware_trace = true,
            _ => {}
        }
        Some(())
    }

    fn feature(&mut self, feature: u64, mut contents: &[u8]) -> Option<()> {
        match feature {
            FEATURE_BUILD_ID => {
                while let Some((record, rest)) = Record::split(contents) {
                    self.build_id(record)?;
                    contents = rest;
                }
            }
            FEATURE_EVENT_DESC => self.event_names(reader(contents)).ok()?,
            _ => {}
        }
        Some(())
    }

    /// The record is a process id, the build-id in a field of 24 bytes, and a path.
    fn build_id(&mut self, record: Record<'_>) -> Option<()> {
        let (field, path) = record.body.get(4..)?.split_at_checked(24)?;
        let len = if record.misc & HAS_BUILD_ID_SIZE != 0 { field[BUILD_ID_LIMIT].into() } else { BUILD_ID_LIMIT };
        if len > 0 {
            self.build_ids.entry(string_at(path, 0).into()).or_default().push(field[..len.min(BUILD_ID_LIMIT)].into());
        }
        Some(())
    }

    fn event_names(&mut self, mut contents: Reader<'_>) -> gimli::Result<()> {
        let (count, attributes_size) = (contents.read_u32()?, contents.read_u32()?);
        for index in 0..count as usize {
            contents.skip(attributes_size as usize)?;
            let (ids, len) = (contents.read_u32()?, contents.read_u32()?);
            self.events.name(index, string_at(contents.split(len as usize)?.slice(), 0));
            contents.skip(8 * ids as usize)?;
        }
        Ok(())
    }
}
