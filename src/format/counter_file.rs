//! Reads the file that a program instrumented in continuous mode counts in. It describes itself, so no binary is needed.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

use super::counting::format::{FILE_ALIGNMENT, Field, HEADER_SIZE, MAGIC, VERSION};
use super::counting::profile;
use super::counting::profile::Counts;
use super::counting::tables::Tables;

/// Names are repeated in each record, but no real profile comes near this many times its counter file.
const EXPANSION_LIMIT: usize = 256;

struct Words<'a> {
    all: &'a [[u8; 8]],
    /// How many of them the file has gained since it was created.
    spilled: usize,
}

impl Counts for Words<'_> {
    fn key(&self, index: usize) -> u64 {
        self.all.get(index).map_or(0, |word| u64::from_le_bytes(*word))
    }

    fn take(&self, index: usize) -> u64 {
        self.key(index)
    }

    fn spilled_words(&self) -> usize {
        self.spilled
    }
}

/// The file's counts as fdata, or the file itself if it is not a counter file.
pub fn to_fdata(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    let header = Tables(bytes);
    if header.get(Field::Magic) != MAGIC {
        return Ok(bytes.into());
    }
    ensure!(bytes.len() >= HEADER_SIZE, "truncated counter file");
    let version = header.get(Field::Version);
    ensure!(
        (1..=VERSION).contains(&version),
        "it is a counter file of version {version}, and this rbolt reads versions up to {VERSION}"
    );
    let size = |field| {
        usize::try_from(header.get(field))
            .ok()
            .filter(|&size| size <= bytes.len())
            .context("truncated or damaged counter file")
    };
    let tables = Tables(&bytes[..size(Field::End)?]);
    let all = bytes.get(tables.0.len().next_multiple_of(FILE_ALIGNMENT)..).unwrap_or_default().as_chunks().0;
    let words = Words { all, spilled: all.len().saturating_sub(size(Field::StateSize)? / 8) };
    let needed = size(Field::Counters)? + 2 * (tables.site_count() + size(Field::Overflow)?);
    let counted: usize = tables.units().map(|(counters, _)| counters.len()).sum();
    let is_sound = needed <= all.len() && counted <= needed && size(Field::LargestUnit)? <= tables.0.len();
    ensure!(is_sound, "truncated or damaged counter file");

    let (mut text, limit) = (Vec::new(), EXPANSION_LIMIT * bytes.len());
    profile::write(tables, &words, &mut vec![0; profile::scratch_words(tables)], &mut |part| {
        if text.len() < limit {
            text.extend_from_slice(part);
        }
    });
    ensure!(text.len() < limit, "damaged counter file");
    Ok(text.into())
}
