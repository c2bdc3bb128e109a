//! Finds the runtime's `moduledata`, and the tables that it leads to.

use std::ops::Range;

use object::pod::{from_bytes, slice_from_bytes};

use super::{Function, Unsupported};
use crate::base::{Addr, RangeSet};
use crate::format::go::{Field, Header, IndexEntry, MAGIC, Release, version_in};
use crate::program::elf::{Image, LE};

/// A program that has this function can load plugins.
const PLUGIN_LOADER: &[u8] = b"plugin.lastmoduleinit";

/// The runtime's offsets into the text have 31 bits, and must reach new code, which lies above all of the input.
const LARGEST_IMAGE: u64 = 3 << 29;

/// All tables are found from the header, which rbolt never redirects. So an output's module describes its old code.
pub struct Module<'a> {
    pub release: &'static Release,
    /// Where `moduledata` is.
    pub address: Addr,
    /// From the first function to the end of the last. Offsets into the text count from its start.
    pub text: Range<Addr>,
    pub header: &'a Header,
    /// Where the header is, up to the end of the last record.
    pub tables: Range<Addr>,
    /// The bytes from the header up to the first table of pc values. They hold names, and nothing about addresses.
    pub names: &'a [u8],
    pub pc_values: &'a [u8],
    /// The index of functions, and the records after it.
    pub records: &'a [u8],
    pub index: &'a [IndexEntry],
    /// What the offsets of funcdata count from.
    pub func_data: Addr,
    /// The code and data of the FIPS 140 module, which hashes them when it starts.
    pub checksummed: RangeSet,
    pub(super) words: Words,
}

/// Reads pointers. In a position-independent file their values are in relocations.
pub(super) struct Words {
    /// Each relocated place in order, with its value and the address at which that is stored.
    relocated: Vec<(Addr, u64, Option<Addr>)>,
}

impl Words {
    fn new(image: &Image<'_>) -> Self {
        let relative = image.dynamic.relocations(image).filter(|it| it.kind == image.arch.facts().relative_relocation);
        let mut relocated: Vec<_> = relative.map(|it| (it.place, it.addend as u64, it.addend_at)).collect();
        relocated.sort_unstable();
        Self { relocated }
    }

    fn relocation(&self, place: Addr) -> Option<(u64, Option<Addr>)> {
        let (_, value, stored_at) = self.relocated[self.relocated.binary_search_by_key(&place, |it| it.0).ok()?];
        Some((value, stored_at))
    }

    pub fn pointer(&self, image: &Image<'_>, place: Addr) -> Option<Addr> {
        self.relocation(place).map(|(value, _)| value).or_else(|| image.word(place, 8)).map(Addr)
    }
}

impl<'a> Module<'a> {
    pub(super) fn read(image: &Image<'a>) -> Result<Self, Unsupported> {
        let version = image.section(".go.buildinfo").and_then(|section| version_in(section.data));
        let release = version.and_then(Release::of).ok_or_else(|| Unsupported::Version(version.map(Into::into)))?;
        image.arch.capabilities().go.ok_or(Unsupported::Target(image.arch.facts().name))?;
        let module = Self::parse(image, release).ok_or(Unsupported::UnreadableTables)?;
        let is_set = |field| image.word(module.place_of(field) + 8, 8) != Some(0);
        if [Field::PluginPath, Field::ModuleName, Field::ModuleHashes].into_iter().any(is_set)
            || module.functions().any(|function| function.name() == PLUGIN_LOADER)
        {
            return Err(Unsupported::SeveralModules);
        }
        // An output is only ever read, so it need not pass the checks for extending its tables.
        if image.is_rewritten() {
            return Ok(module);
        }
        if image.end() - module.text.start > LARGEST_IMAGE {
            return Err(Unsupported::TooLarge);
        }
        if module.is_sound(image) { Ok(module) } else { Err(Unsupported::UnreadableTables) }
    }

    fn parse(image: &Image<'a>, release: &'static Release) -> Option<Self> {
        let words = Words::new(image);
        let (address, start, header) = find_module(image, release, &words)?;
        let pointer = |field| words.pointer(image, address + release.offset_of(field));
        let section = image.section_at(start)?;
        let bytes = &section.data[(start - section.address) as usize..];
        let [pc_values, functions, count] =
            [header.pc_values, header.functions, header.function_count].map(|it| it.get(LE) as usize);
        let records = bytes.get(functions..)?;
        let (index, after_index) = slice_from_bytes::<IndexEntry>(records, count).ok()?;
        let text = pointer(Field::Text)?;
        let mut module = Self {
            release,
            address,
            text: text..text + u32::from_le_bytes(*after_index.first_chunk()?).into(),
            header,
            tables: start..start,
            names: bytes.get(..pc_values).filter(|names| names.len() >= size_of::<Header>())?,
            pc_values: bytes.get(pc_values..functions)?,
            records,
            index,
            func_data: pointer(Field::FuncData)?,
            checksummed: checksummed(image, &words),
            words,
        };
        let ends =
            index.iter().map(|entry| Some(entry.record.get(LE) as usize + Function::read(&module, entry)?.size()));
        module.records = &records[..ends.collect::<Option<Vec<_>>>()?.into_iter().max()?];
        module.tables.end = start + (functions + module.records.len()) as u64;
        Some(module)
    }

    /// Whether the module is as the code that extends it assumes.
    fn is_sound(&self, image: &Image<'_>) -> bool {
        use Field::*;
        let is_writable = |field| self.stored_at(image, self.place_of(field)).is_some();
        let index_end = size_of_val(self.index) as u32;
        u32::from(self.header.quantum) == image.arch.facts().code_alignment
            && self.index.is_sorted_by_key(|entry| entry.start.get(LE))
            && self.index.iter().all(|entry| entry.record.get(LE) > index_end)
            && self.functions().zip(self.index).all(|(function, entry)| function.record.entry == entry.start)
            && self.functions().all(|function| self.text.contains(&function.entry()))
            && self.text_sections(image).is_some()
            && [PcValues, Functions, Index, Buckets, MaxPc, TextEnd, TextSections].into_iter().all(is_writable)
    }

    pub fn place_of(&self, field: Field) -> Addr {
        self.address + self.release.offset_of(field)
    }

    /// Where the value of the pointer at `place` is stored in the file. `None` if it cannot be changed.
    pub fn stored_at(&self, image: &Image<'_>, place: Addr) -> Option<Addr> {
        if image.is_position_independent() { self.words.relocation(place)?.1 } else { Some(place) }
    }

    /// The elements of one of `moduledata`'s slices, by address.
    pub(super) fn elements(
        &self,
        image: &Image<'_>,
        field: Field,
        size: u64,
    ) -> Option<impl Iterator<Item = Addr> + use<>> {
        let (start, len) = (self.words.pointer(image, self.place_of(field))?, image.word(self.place_of(field) + 8, 8)?);
        image.read(start, len.checked_mul(size)?)?;
        Some((0..len).map(move |index| start + index * size))
    }

    /// The runtime's `textsectmap`. Go's linker cuts the text into sections if it is too large for direct calls. `None`
    /// unless each section lies where its offset into the text says.
    pub fn text_sections(&self, image: &Image<'_>) -> Option<Vec<Range<Addr>>> {
        let sections = self.elements(image, Field::TextSections, 24)?.map(|place| {
            let [start, end] = [image.word(place, 8)?, image.word(place + 8, 8)?].map(|it| self.text.start + it);
            (self.words.pointer(image, place + 16)? == start).then_some(start..end)
        });
        sections.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
    }

    /// In address order.
    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        self.index.iter().filter_map(|entry| Function::read(self, entry))
    }

    pub fn function_at(&self, entry: Addr) -> Option<Function<'_>> {
        self.function_around(entry).filter(|function| function.entry() == entry)
    }

    pub fn function_around(&self, address: Addr) -> Option<Function<'_>> {
        Function::read(self, &self.index[self.position_around(address)?])
    }

    /// The entry of the index that the runtime finds for an address. Of C functions that share one, it takes the last.
    pub fn position_around(&self, address: Addr) -> Option<usize> {
        let after = self.index.partition_point(|it| self.text.start + it.start.get(LE).into() <= address);
        after.checked_sub(1).filter(|_| address < self.text.end)
    }
}

/// Finds `moduledata`, which starts with a pointer to the header and one to the names after that. Gives its address,
/// and the header with its own.
fn find_module<'a>(image: &Image<'a>, release: &Release, words: &Words) -> Option<(Addr, Addr, &'a Header)> {
    let section =
        image.section(".go.module").or_else(|| image.section(".noptrdata")).filter(|it| !it.data.is_empty())?;
    (section.address.align_up(8).0..section.end().0).step_by(8).map(Addr).find_map(|place| {
        let start = words.pointer(image, place + release.offset_of(Field::Header))?;
        let (header, _) = from_bytes::<Header>(image.read(start, size_of::<Header>() as u64)?).ok()?;
        let is_module = (header.magic, header.pointer_size) == (MAGIC, 8)
            && words.pointer(image, place + release.offset_of(Field::Names))? == start + header.names.get(LE);
        is_module.then_some((place, start, header))
    })
}

/// `.go.fipsinfo` has a magic number, a hash and its own address, and then the bounds of the four ranges that are hashed.
fn checksummed(image: &Image<'_>, words: &Words) -> RangeSet {
    const FIRST_BOUND: u64 = 56;
    let Some(info) = image.section(".go.fipsinfo") else { return RangeSet::default() };
    let bound = |index: u64| words.pointer(image, info.address + FIRST_BOUND + 8 * index);
    // The end of the code is marked by a function, whose address must keep its value too.
    (0..4).filter_map(|range| Some(bound(2 * range)?..bound(2 * range + 1)? + 1)).collect()
}
