//! Extra dynamic symbols, through which `dladdr` and `backtrace_symbols` name the frames of moved code.
//!
//! A dynamic symbol covers one range, and its value is the function's identity, which often stays the old entry. So
//! every other range of a named function gets an *alias*: a symbol of the same name at the end of the table, where
//! it changes no index. `dladdr` must find it, and nothing may bind to it.
//!
//! - It is weak and undefined, but has a value and a size. `dladdr` accepts that in glibc and in musl, because an
//!   executable names its PLT entries so. A second definition would make GNU ld warn that the symbol's size has
//!   changed.
//! - In a library it has a hidden version, borrowed from an import, so that linkers take it for an unrelated name. A
//!   plain reference would make GNU ld print the name's link-time warning, and mold 1 load archive members for it.
//!   The version gets an index of its own, which `.gnu.version_r` lists with and without the hidden bit: readelf and
//!   eu-readelf look an index up with the bit, and linkers without it.
//! - With `DT_GNU_HASH`, glibc's `dladdr` walks every hash chain, and musl's reads up to the end of the last one. The
//!   aliases form one chain, in a bucket that no name hashes to, so no lookup matches them. If there is no such
//!   bucket, the table gets more buckets. The Bloom filter stays as it is.
//! - With only `DT_HASH`, both take the number of symbols from that table, and the aliases are in no chain.

use std::ops::Range;

use object::elf::{self, SectionType, SymbolInfo, SymbolOther};
use object::pod::bytes_of_slice;
use object::{LittleEndian, U16, U32};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::base::{Addr, OutAddr};
use crate::optimize::Moved;
use crate::place::Layout;
use crate::program::elf::{Image, LE, Role, Sym, Symbols, records};

/// The version index of a global symbol that has no version. Higher ones name versions.
const UNVERSIONED: u16 = 1;
/// The bit of a symbol's version that says that it is not the default one.
const VERSION_HIDDEN: u16 = 0x8000;
/// The bit of a GNU hash chain's word that ends the chain.
const CHAIN_END: u32 = 1;
/// An entry of `.gnu.version_r`, as 32-bit words. `Elf64_Verneed` has the format's version and the count of its
/// `Elf64_Vernaux`, the file's name, and the distances to its first `Elf64_Vernaux` and to the next file.
/// `Elf64_Vernaux` has a hash, the flags and the version index, the name, and the distance to the next one.
type NeedEntry = [u32; 4];

pub struct Alias {
    /// The index of the symbol whose name it has.
    original: usize,
    range: Range<OutAddr>,
}

#[derive(Default)]
pub struct FrameNames {
    pub aliases: Vec<Alias>,
    /// The new contents of the version and hash tables, by section index.
    pub tables: Vec<(usize, Vec<u8>)>,
}

impl FrameNames {
    pub fn new(layout: &Layout<'_>) -> Self {
        // Loaders find no symbol in a file whose tables are missing or damaged, so it has no names to keep.
        Self::find(layout).unwrap_or_default()
    }

    fn find(layout: &Layout<'_>) -> Option<Self> {
        let image = layout.program.image;
        let count = image.dynsym.entries.len();
        let (gnu, sysv) = (table_of(image, elf::SHT_GNU_HASH), table_of(image, elf::SHT_HASH));
        let first_hashed = match gnu {
            Some(section) => words(image, section).get(1).copied()? as usize,
            None => sysv.map(|_| 1)?,
        };
        let named = names_by_address(image, first_hashed);
        let aliases: Vec<_> =
            layout.map.moved().par_iter().flat_map_iter(|moved| aliases_of(layout, moved, &named)).collect();
        if aliases.is_empty() {
            return None;
        }

        let mut tables = Vec::new();
        if let Some(section) = table_of(image, elf::SHT_GNU_VERSYM) {
            let versions: &[U16<LittleEndian>] = records(image.sections[section].data).get(..count)?;
            let mut version = UNVERSIONED;
            if let Some(borrowed) = borrowed_version(image, versions) {
                let needs = table_of(image, elf::SHT_GNU_VERNEED)?;
                version = unused_version(image, versions, needs)? | VERSION_HIDDEN;
                tables
                    .push((needs, to_bytes(&list_hidden_version(needed_versions(image, needs)?, borrowed, version)?)));
            }
            tables.push((section, [bytes_of_slice(versions), &version.to_le_bytes().repeat(aliases.len())].concat()));
        }
        if let Some(section) = gnu {
            tables.push((section, to_bytes(&extend_gnu_hash(&words(image, section), image.dynsym, &aliases)?)));
        }
        if let Some(section) = sysv {
            let table = extend_sysv_hash(words(image, section), count, &aliases, gnu.is_some())?;
            tables.push((section, to_bytes(&table)));
        }
        Some(Self { aliases, tables })
    }

    /// The new size of each section that changes, by index.
    pub fn sizes(&self, image: &Image<'_>) -> Vec<(usize, u64)> {
        let mut sizes: Vec<_> = self.tables.iter().map(|(section, bytes)| (*section, bytes.len() as u64)).collect();
        if !self.aliases.is_empty() {
            let count = image.dynsym.entries.len() + self.aliases.len();
            sizes.push((image.dynsym.section, (count * size_of::<Sym>()) as u64));
        }
        sizes
    }
}

impl Alias {
    pub fn symbol(&self, table: Symbols<'_>) -> Sym {
        let mut symbol = table.entries[self.original];
        symbol.st_info = SymbolInfo::new(elf::STB_WEAK, elf::STT_FUNC);
        symbol.st_other = SymbolOther(0);
        symbol.st_shndx.set(LE, elf::SHN_UNDEF);
        symbol.st_value.set(LE, self.range.start.0);
        symbol.st_size.set(LE, self.range.end - self.range.start);
        symbol
    }
}

/// The version of a library's first versioned import.
fn borrowed_version(image: &Image<'_>, versions: &[U16<LittleEndian>]) -> Option<u16> {
    let imports = image.dynsym.entries.iter().zip(versions).filter(|(it, _)| it.st_shndx.get(LE) == elf::SHN_UNDEF);
    let version = imports.map(|(_, version)| version.get(LE)).find(|&it| it & !VERSION_HIDDEN > UNVERSIONED)?;
    (image.role() == Role::Library).then_some(version & !VERSION_HIDDEN)
}

/// Reads `.gnu.version_r`: the entry of each file, with the entries of its versions.
fn needed_versions(image: &Image<'_>, section: usize) -> Option<Vec<(NeedEntry, Vec<NeedEntry>)>> {
    let table = words(image, section);
    let mut reads_left = table.len() / 4;
    let mut entry_at = |offset: usize| -> Option<NeedEntry> {
        // The entries of a damaged table may overlap, and so seem far more than it has room for.
        reads_left = reads_left.checked_sub(1)?;
        table.get(offset / 4..)?.first_chunk().copied()
    };
    let (mut files, mut offset) = (Vec::new(), 0);
    loop {
        let file @ [format_and_count, _, to_versions, to_next_file] = entry_at(offset)?;
        let (mut versions, mut version_offset) = (Vec::new(), offset + to_versions as usize);
        for _ in 0..format_and_count >> 16 {
            let version @ [.., to_next] = entry_at(version_offset)?;
            versions.push(version);
            version_offset += to_next as usize;
        }
        files.push((file, versions));
        if to_next_file == 0 {
            return Some(files);
        }
        offset += to_next_file as usize;
    }
}

/// A version index above all that the file uses, needs or defines. Definitions are numbered from 1.
fn unused_version(image: &Image<'_>, versions: &[U16<LittleEndian>], needs: usize) -> Option<u16> {
    let used = versions.iter().map(|version| version.get(LE));
    let needed = needed_versions(image, needs)?.into_iter().flat_map(|(_, versions)| versions);
    let needed = needed.map(|[_, flags_and_index, ..]| (flags_and_index >> 16) as u16);
    let defined = table_of(image, elf::SHT_GNU_VERDEF).map(|section| image.sections[section].info as u16);
    let highest = used.chain(needed).chain(defined).map(|index| index & !VERSION_HIDDEN).max()?;
    Some(highest + 1).filter(|&index| index < VERSION_HIDDEN)
}

/// Writes `.gnu.version_r` with two copies of the version `borrowed`: under the index `hidden`, with and without its bit.
fn list_hidden_version(files: Vec<(NeedEntry, Vec<NeedEntry>)>, borrowed: u16, hidden: u16) -> Option<Vec<u32>> {
    const SIZE: u32 = size_of::<NeedEntry>() as u32;
    let mut table = Vec::new();
    for ([format_and_count, file, _, to_next_file], old_versions) in files {
        let mut versions = Vec::new();
        for [hash, flags_and_index, name, _] in old_versions {
            versions.push([hash, flags_and_index, name, SIZE]);
            if flags_and_index >> 16 == u32::from(borrowed) {
                for index in [hidden, hidden & !VERSION_HIDDEN] {
                    versions.push([hash, flags_and_index & 0xffff | u32::from(index) << 16, name, SIZE]);
                }
            }
        }
        if let Some([.., to_next]) = versions.last_mut() {
            *to_next = 0;
        }
        let count = u32::from(u16::try_from(versions.len()).ok()?);
        let length = if to_next_file == 0 { 0 } else { SIZE * (1 + count) };
        table.extend([format_and_count & 0xffff | count << 16, file, SIZE, length]);
        table.extend(versions.as_flattened());
    }
    Some(table)
}

fn table_of(image: &Image<'_>, kind: SectionType) -> Option<usize> {
    image.sections.iter().position(|it| it.kind == kind && it.is_loaded() && !it.data.is_empty())
}

fn words(image: &Image<'_>, section: usize) -> Vec<u32> {
    records::<U32<LittleEndian>>(image.sections[section].data).iter().map(|word| word.get(LE)).collect()
}

fn to_bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// For each address that has a name, the index of the symbol that `dladdr` reports: the first one that has a size.
fn names_by_address(image: &Image<'_>, first_hashed: usize) -> FxHashMap<Addr, usize> {
    let symbols = image.dynsym.entries;
    let has_size = |index: usize| symbols[index].st_size.get(LE) > 0;
    let mut named = FxHashMap::default();
    for (index, symbol) in symbols.iter().enumerate().skip(first_hashed) {
        let is_name = symbol.st_bind() != elf::STB_LOCAL && (has_size(index) || Symbols::is_function(symbol));
        if let Some(address) = Symbols::address(symbol).filter(|_| is_name) {
            let chosen = named.entry(address).or_insert(index);
            if has_size(index) && !has_size(*chosen) {
                *chosen = index;
            }
        }
    }
    named
}

fn aliases_of(layout: &Layout<'_>, moved: &Moved, named: &FxHashMap<Addr, usize>) -> Vec<Alias> {
    let program = layout.program;
    let name_at = |address: Addr| named.get(&address).copied();
    // Identical functions share one copy, which takes the first name that any of them has.
    let entries = || moved.units().map(|unit| program.entry(unit)).filter(|entry| named.contains_key(entry));
    let name = entries().next().and_then(name_at);
    let entry = program.entry(moved.unit);

    let mut aliases: Vec<Alias> = Vec::new();
    if program.parts(moved.unit).any(|part| part.start != entry && named.contains_key(&part.start)) {
        // A part that has a name of its own keeps it, wherever its blocks have gone.
        for fragment in &moved.lowered.code.fragments {
            moved.lowered.code.runs(fragment, |run| {
                let part = program.functions.around(run.origin.address).map(|id| program.functions.get(id).start);
                let Some(original) = part.and_then(name_at).or(name) else { return };
                let end = run.start + u64::from(run.len);
                match aliases.last_mut() {
                    Some(last) if last.original == original && last.range.end == run.start => last.range.end = end,
                    _ => aliases.push(Alias { original, range: run.start..end }),
                }
            });
        }
    } else if let Some(original) = name {
        aliases.extend(moved.ranges().filter(|range| !range.is_empty()).map(|range| Alias { original, range }));
    }

    // A symbol that follows its function to the new entry covers the first fragment, and no longer the old body.
    if entries().any(|entry| layout.map.is_redirected(entry)) {
        let first = moved.ranges().next().unwrap_or_default();
        aliases.retain(|it| it.range.start != first.start || it.range.end > first.end);
        let body = program.functions.get(program.survey.units.leader(moved.unit)).range();
        let still_runs = !moved.lowered.left.is_empty() || !moved.lowered.never_leads_to_old_code;
        let is_whole = !layout.old_code.overwritten.overlaps(body.clone());
        if still_runs && is_whole && layout.map.is_redirected(entry) {
            aliases.extend(
                name_at(entry).map(|original| Alias { original, range: body.start.in_output()..body.end.in_output() }),
            );
        }
    }
    aliases
}

/// The table is four counts, a Bloom filter of 64-bit words, the buckets, and a word for each hashed symbol.
///
/// A small table may have no empty bucket. The number of buckets is then doubled until one is empty. That needs no
/// symbol to move: the names of a new bucket all come from one old bucket, whose chain the new one shares.
fn extend_gnu_hash(old: &[u32], symbols: Symbols<'_>, aliases: &[Alias]) -> Option<Vec<u32>> {
    let count = symbols.entries.len();
    let [bucket_count, first_hashed, filter_words, _] = old.first_chunk()?.map(|count| count as usize);
    let (head, rest) = old.split_at_checked(4 + 2 * filter_words)?;
    let (old_buckets, rest) = rest.split_at_checked(bucket_count).filter(|_| bucket_count > 0)?;
    let chains = rest.get(..count.checked_sub(first_hashed)?)?;

    let mut buckets = old_buckets.to_vec();
    while !buckets.contains(&0) {
        let doubled = 2 * buckets.len();
        buckets = vec![0; doubled];
        for symbol in &symbols.entries[first_hashed..] {
            let hash = elf::gnu_hash(symbols.name(symbol)) as usize;
            buckets[hash % doubled] = old_buckets[hash % bucket_count];
        }
    }
    *buckets.iter_mut().find(|bucket| **bucket == 0)? = count as u32;

    let mut table = [head, &buckets, chains].concat();
    table[0] = buckets.len() as u32;
    table.extend(aliases.iter().map(|alias| chains[alias.original - first_hashed] & !CHAIN_END));
    *table.last_mut()? |= CHAIN_END;
    Some(table)
}

/// The table is two counts, the buckets, and for each symbol the next one in its chain.
///
/// A longer chain costs every lookup a comparison of strings. The aliases join the chains only if the file has a
/// GNU table too: loaders then use that one, and `eu-elflint` wants both to hold the same symbols.
fn extend_sysv_hash(mut table: Vec<u32>, count: usize, aliases: &[Alias], is_chained: bool) -> Option<Vec<u32>> {
    let chains = 2 + *table.first()? as usize;
    if table.len() < chains + count {
        return None;
    }
    table.truncate(chains + count);
    for (index, alias) in (count..).zip(aliases) {
        let mut next = 0;
        if is_chained {
            next = std::mem::replace(&mut table[chains + alias.original], index as u32);
        }
        table.push(next);
    }
    table[1] = (count + aliases.len()) as u32;
    Some(table)
}
