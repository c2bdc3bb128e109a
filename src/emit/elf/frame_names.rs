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
//! - With `DT_GNU_HASH`, glibc's `dladdr` walks every hash chain, and musl's reads up to the end of the last one. The
//!   aliases form one chain, in a bucket that was empty. None of their names hashes to that bucket, so no lookup
//!   matches them. The Bloom filter stays as it is.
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
/// Flipping any other bit of the word makes it the hash of another name.
const OTHER_NAME: u32 = 2;

pub struct Alias {
    /// The index of the symbol whose name it has.
    original: usize,
    range: Range<OutAddr>,
}

#[derive(Default)]
pub struct FrameNames {
    pub aliases: Vec<Alias>,
    /// The new contents of the tables that have an entry for each symbol, by section index.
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
        let mut is_versioned = vec![false; count];
        if let Some(section) = table_of(image, elf::SHT_GNU_VERSYM) {
            let versions: &[U16<LittleEndian>] = records(image.sections[section].data).get(..count)?;
            let version = borrowed_version(image, versions).unwrap_or(UNVERSIONED);
            tables.push((section, [bytes_of_slice(versions), &version.to_le_bytes().repeat(aliases.len())].concat()));
            is_versioned = versions.iter().map(|own| own.get(LE).max(version) > UNVERSIONED).collect();
        }
        if let Some(section) = gnu {
            tables.push((section, to_bytes(&extend_gnu_hash(words(image, section), &is_versioned, &aliases)?)));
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

/// The version of a library's first versioned import, marked as hidden.
fn borrowed_version(image: &Image<'_>, versions: &[U16<LittleEndian>]) -> Option<u16> {
    let imports = image.dynsym.entries.iter().zip(versions).filter(|(it, _)| it.st_shndx.get(LE) == elf::SHN_UNDEF);
    let version = imports.map(|(_, version)| version.get(LE)).find(|&it| it & !VERSION_HIDDEN > UNVERSIONED)?;
    (image.role() == Role::Library).then_some(version | VERSION_HIDDEN)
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
/// A small table may have no empty bucket. The aliases then lengthen the last chain, where a lookup meets their
/// originals first. It may pass over the original if either of the two has a version, which `is_versioned` says for
/// each symbol. Such an alias gets a false hash.
fn extend_gnu_hash(mut table: Vec<u32>, is_versioned: &[bool], aliases: &[Alias]) -> Option<Vec<u32>> {
    let count = is_versioned.len();
    let [bucket_count, first_hashed, filter_words, _] = table.first_chunk()?.map(|count| count as usize);
    let buckets = 4 + 2 * filter_words..4 + 2 * filter_words + bucket_count;
    let end = buckets.end + count.checked_sub(first_hashed)?;
    if table.len() < end {
        return None;
    }
    table.truncate(end);
    // The first symbol of the chain that the aliases are in.
    let chain_start = match buckets.clone().find(|&bucket| table[bucket] == 0) {
        Some(empty) => {
            table[empty] = count as u32;
            count
        }
        None => {
            table[end - 1] &= !CHAIN_END;
            *table[buckets.clone()].iter().max()? as usize
        }
    };
    for &Alias { original, .. } in aliases {
        let hash = table[buckets.end + original - first_hashed] & !CHAIN_END;
        table.push(if original >= chain_start && is_versioned[original] { hash ^ OTHER_NAME } else { hash });
    }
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
