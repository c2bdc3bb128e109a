//! Checks that the parts of a file agree with one another, and that together they claim no more than it holds.

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use object::elf;
use rayon::prelude::*;

use super::{FileHeader, Image, LE, Section};
use crate::base::Addr;

/// The names in a table may add up to this many times the file's size before the file is refused. Names can share their
/// bytes, so the sum can exceed the file's size, but in real files never by this much.
const NAME_FACTOR: usize = 16;

pub fn check(image: &Image<'_>) -> Result<()> {
    segments(image)?;
    addresses(image)?;
    check_offsets(&image.sections)?;
    tables(image)
}

fn segments(image: &Image<'_>) -> Result<()> {
    ensure!(image.loads().next().is_some(), "it has no loadable segment");
    ensure!(image.loads().is_sorted_by_key(|load| load.address), "its segments are not in address order");
    let mut end = Addr(0);
    for load in image.loads().filter(|load| load.memory_size > 0) {
        ensure!(load.address >= end, "the segment at {} overlaps another", load.address);
        end = load.end();
    }
    Ok(())
}

/// Checks that sections and segments agree on where each loaded byte is. rbolt finds bytes through the sections, and
/// the loader through the segments.
fn addresses(image: &Image<'_>) -> Result<()> {
    let mut end = Addr(0);
    for section in image.loaded_sections() {
        let name = section.name.as_bstr();
        ensure!(section.address >= end, "section {name} overlaps another");
        let mapped = image.offset_of(section.address, section.size) == Some(section.offset);
        ensure!(mapped, "section {name} is not where its segment says");
        end = section.end();
    }
    ensure!(image.loaded_sections().any(Section::is_code), "it has no code (is it a separate debug file?)");
    Ok(())
}

/// Checks that no two sections overlap in the file. Each is read and copied on its own, so many sections over the same
/// bytes would cost many times the file's size.
pub fn check_offsets(sections: &[Section<'_>]) -> Result<()> {
    let mut sections: Vec<_> = sections.iter().filter(|section| !section.data.is_empty()).collect();
    sections.sort_by_key(|section| section.offset);
    let mut end = size_of::<FileHeader>() as u64;
    for section in sections {
        ensure!(section.offset >= end, "section {} overlaps another part of the file", section.name.as_bstr());
        end = section.offset + section.size;
    }
    Ok(())
}

/// Checks the symbol and name tables. `.dynsym` must be loaded, because it is rewritten at its address. `.symtab` and
/// the section names must not be, because they grow.
fn tables(image: &Image<'_>) -> Result<()> {
    let is_loaded = |index: usize| image.sections[index].is_loaded();
    let [has_symtab, has_dynsym] = [image.symtab, image.dynsym].map(|table| !table.entries.is_empty());
    ensure!(!has_dynsym || is_loaded(image.dynsym.section), "its dynamic symbols are not loaded");
    ensure!(!has_symtab || !is_loaded(image.symtab.section), "its full symbol table is loaded");
    ensure!(!is_loaded(image.header.e_shstrndx.get(LE).0.into()), "its section names are loaded");
    for table in [image.symtab, image.dynsym].into_iter().filter(|table| !table.entries.is_empty()) {
        let strings = image.sections.get(image.sections[table.section].link as usize);
        ensure!(strings.is_some_and(|strings| strings.kind == elf::SHT_STRTAB), "a symbol table has no names");
        check_names("symbol", table.entries, |symbol| table.name(symbol), image.bytes)?;
    }
    Ok(())
}

/// Refuses a table whose names are too long in total. Otherwise many entries that point into one long string would take
/// quadratic time.
pub fn check_names<'a, T: Sync>(
    kind: &str,
    entries: &[T],
    name: impl Fn(&T) -> &'a [u8] + Sync,
    file: &[u8],
) -> Result<()> {
    let add = |sum: usize, length: usize| Some(sum + length).filter(|&sum| sum <= NAME_FACTOR * file.len());
    let total = entries.par_iter().try_fold(|| 0, |sum, entry| add(sum, name(entry).len())).try_reduce(|| 0, add);
    total.map(drop).with_context(|| format!("its {kind} names add up to over {NAME_FACTOR} times its size"))
}
