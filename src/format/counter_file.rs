//! Reads the file in which a program that is instrumented in continuous mode keeps its counters. The file holds its
//! own tables and function names, so it can be read without the binary.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

use super::counting::format::{FILE_ALIGNMENT, Field, HEADER_SIZE, MAGIC, VERSION};
use super::counting::profile;
use super::counting::profile::{Counts, Place};
use super::counting::tables::Tables;
use super::fdata;

/// A damaged file could yield text without end. Each record repeats two names, but no real profile's text comes near
/// this many times the size of its counter file.
const GROWTH_LIMIT: usize = 256;

/// A counter file whose sizes have been checked.
pub struct CounterFile<'a> {
    tables: Tables<'a>,
    words: Words<'a>,
    size: usize,
}

/// A place in a function. `function` is an index into [`CounterFile::names`].
#[derive(Debug, Clone, Copy)]
pub struct Location {
    pub function: usize,
    pub offset: u64,
}

/// The counters that follow the tables.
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

impl<'a> CounterFile<'a> {
    /// Gives `None` if the bytes are some other kind of file.
    pub fn parse(bytes: &'a [u8]) -> Result<Option<Self>> {
        let header = Tables(bytes);
        if header.get(Field::Magic) != MAGIC {
            return Ok(None);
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

        Ok(Some(Self { tables, words, size: bytes.len() }))
    }

    /// The name of each function that the file describes.
    pub fn names(&self) -> Result<Vec<Cow<'a, [u8]>>> {
        let (mut names, mut total) = (Vec::new(), 0);
        for index in 0..self.tables.function_count() {
            let name = self.tables.name(&self.tables.function(index));
            total += name.len();
            ensure!(total <= self.size, "damaged counter file");
            names.push(fdata::unescape(name));
        }
        Ok(names)
    }

    /// Calls `visit` with the source, the target and the count of each branch. `None` is a place outside the binary.
    pub fn branches(&self, mut visit: impl FnMut(Option<Location>, Option<Location>, u64)) {
        let locate = |place: Place<'_>| {
            let (function, address) = place?;
            Some(Location { function: function.index, offset: address.wrapping_sub(function.start) })
        };
        let each = |from: Place<'_>, to: Place<'_>, count| visit(locate(from), locate(to), count);
        profile::visit(self.tables, &self.words, &mut self.scratch(), each);
    }

    fn scratch(&self) -> Vec<u64> {
        vec![0; profile::scratch_words(self.tables)]
    }
}

/// The counts of a counter file as fdata, for merging. Any other file is given back as it is.
pub fn to_fdata(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    let Some(file) = CounterFile::parse(bytes)? else { return Ok(bytes.into()) };
    let (mut text, limit) = (Vec::new(), GROWTH_LIMIT * bytes.len());
    profile::write(file.tables, &file.words, &mut file.scratch(), &mut |part| {
        if text.len() < limit {
            text.extend_from_slice(part);
        }
    });
    ensure!(text.len() < limit, "damaged counter file");
    Ok(text.into())
}
