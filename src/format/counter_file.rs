//! Reads the file in which a program that is instrumented in continuous mode keeps its counters. The file holds its
//! own tables and function names, so it can be read without the binary.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::counting::directory::{self, Directory, Words};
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
    words: Totals,
    size: usize,
}

/// A place in a function. `function` is an index into [`CounterFile::names`].
#[derive(Debug, Clone, Copy)]
pub struct Location {
    pub function: usize,
    pub offset: u64,
}

/// The words that follow the tables.
struct Stored<'a>(&'a [[u8; 8]]);

/// Those words, with the counts of all shards added to the shared ones.
struct Totals {
    words: Vec<u64>,
    spill_tables: Vec<Range<usize>>,
}

impl Words for Stored<'_> {
    fn get(&self, index: usize) -> u64 {
        self.0.get(index).map_or(0, |word| u64::from_le_bytes(*word))
    }

    fn for_each_nonzero(&self, range: Range<usize>, mut visit: impl FnMut(usize, u64)) {
        let words = self.0.get(range.clone()).unwrap_or_default().iter().map(|word| u64::from_le_bytes(*word));
        range.zip(words).filter(|&(_, word)| word != 0).for_each(|(index, word)| visit(index, word));
    }
}

impl Totals {
    /// `None` if the directory lists more than the file holds.
    fn new(tables: Tables<'_>, stored: &Stored<'_>) -> Option<Self> {
        let (counters, len) = (tables.get(Field::StateSize) as usize / 8, stored.0.len());
        if tables.get(Field::Version) < 3 {
            let words = (0..len).map(|index| stored.get(index)).collect();
            return Some(Self { words, spill_tables: std::iter::once(counters..len).collect() });
        }
        let directory = Directory::of(tables);
        let spill_tables: Vec<_> = directory.spill_tables(|index| stored.get(index)).collect();
        let mut extents = spill_tables.iter().cloned().chain(directory.shards(|index| stored.get(index)));
        let room = len.checked_sub(counters).filter(|_| counters >= directory::WORDS)?;
        extents.try_fold(room, |room, extent| room.checked_sub(extent.len()).filter(|_| extent.end <= len))?;
        let mut words = vec![0_u64; spill_tables.iter().map(|table| table.end).fold(counters, usize::max)];
        directory.add_up(stored, |index, count| {
            if let Some(total) = words.get_mut(index) {
                *total = total.wrapping_add(count);
            }
        });
        Some(Self { words, spill_tables })
    }
}

impl Counts for Totals {
    fn key(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }

    fn take(&self, index: usize) -> u64 {
        self.key(index)
    }

    fn spill_tables(&self) -> impl Iterator<Item = Range<usize>> {
        self.spill_tables.iter().cloned()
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
        let needed = size(Field::Counters)? + 2 * (tables.slot_count().min(bytes.len()) + size(Field::Overflow)?);
        let counted: usize = tables.units().map(|(counters, _)| counters.len()).sum();
        let is_sound = needed <= all.len() && counted <= needed && size(Field::LargestUnit)? <= tables.0.len();
        let words = is_sound.then(|| Totals::new(tables, &Stored(all))).flatten();
        let words = words.context("truncated or damaged counter file")?;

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
