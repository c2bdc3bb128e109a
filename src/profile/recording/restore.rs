//! Rebuilds an optimized binary's original in memory, closely enough to find its blocks and hash them.
//!
//! The optimized file still holds the original's segments, and its note has the original's functions and every byte of
//! code that was overwritten. What remains is to hide the new code, and to lead pointers back to the old. The result is
//! only ever lifted, and never run, so a mistake here costs a function's profile and nothing else.

use std::iter::repeat;
use std::path::Path;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use object::elf;

use super::Original;
use super::bat::Translation;
use crate::base::{Addr, FuncId};
use crate::format::unwind::{Fde, FrameTable};
use crate::program::Binary;
use crate::program::elf::{Image, LE, OwnedSymbols, Rela, Section, SectionHeader, Sym, Symbols, UNNAMED};

pub fn with_original<T>(
    optimized: Binary<'_>,
    original: &Original<'_>,
    map: &Translation,
    path: &Path,
    work: impl FnOnce(Binary<'_>) -> Result<T>,
) -> Result<T> {
    let failure = || format!("{}: its original cannot be restored from its note", path.display());
    let mut bytes = optimized.image.bytes.to_vec();
    restore_code(&mut bytes, optimized.image, original);
    restore_pointers(&mut bytes, optimized.image, map);
    hide_new_code(&mut bytes, optimized.image, original);

    let mut image = Image::parse(&bytes).with_context(failure)?;
    let mut frames = image.frames(false).with_context(failure)?;
    frames.fdes.retain(|fde| is_original(fde, original, map));
    let symbols = symbols(&image, &frames, original);
    image.symtab = symbols.table();
    optimized.with_contents(&image, &frames, work)
}

fn restore_code(bytes: &mut [u8], image: &Image<'_>, original: &Original<'_>) {
    for &(at, old) in &original.replaced {
        if let Some(offset) = image.offset_of(at, old.len() as u64) {
            bytes[offset as usize..][..old.len()].copy_from_slice(old);
        }
    }
}

/// The labels of a computed goto are known only from the pointers to them.
fn restore_pointers(bytes: &mut [u8], image: &Image<'_>, map: &Translation) {
    const WORD: usize = size_of::<u64>();
    for section in image.loaded_sections().filter(|section| !section.is_code()) {
        let (first, step) = match section.kind {
            elf::SHT_RELA => (std::mem::offset_of!(Rela, r_addend), size_of::<Rela>()),
            elf::SHT_DYNSYM => (std::mem::offset_of!(Sym, st_value), size_of::<Sym>()),
            elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY | elf::SHT_PREINIT_ARRAY => (0, WORD),
            // The loader must be able to write to a pointer in a file that it moves.
            elf::SHT_PROGBITS if section.has(elf::SHF_WRITE) || !image.is_position_independent() => {
                (section.address.0.wrapping_neg() as usize % WORD, WORD)
            }
            _ => continue,
        };
        let contents = bytes[section.offset as usize..][..section.data.len()].get_mut(first..).unwrap_or_default();
        for word in contents.chunks_mut(step).filter_map(<[u8]>::first_chunk_mut::<WORD>) {
            *word = map.entry_point(Addr(u64::from_le_bytes(*word))).0.to_le_bytes();
        }
    }
}

/// Clears the header of each section of code that has none of the original's functions.
fn hide_new_code(bytes: &mut [u8], image: &Image<'_>, original: &Original<'_>) {
    let is_new = |section: &Section<'_>| section.is_code() && functions_in(section, original).next().is_none();
    let headers = bytes[image.header.e_shoff.get(LE) as usize..].chunks_mut(size_of::<SectionHeader>());
    for (header, _) in headers.zip(&image.sections).filter(|(_, section)| is_new(section)) {
        header.fill(0);
    }
}

fn functions_in(section: &Section<'_>, original: &Original<'_>) -> impl Iterator<Item = FuncId> + use<> {
    let before = |address| original.extents.partition_point(|extent| extent.start < address);
    (before(section.address)..before(section.end())).map(FuncId::new)
}

/// The others describe new code, or the jump that is all that is left of an overwritten function.
fn is_original(fde: &Fde<'_>, original: &Original<'_>, map: &Translation) -> bool {
    let Some(function) = original.function_at(fde.start).map(|id| original.extent(id)) else { return false };
    if fde.start == function.start {
        return map.origin(fde.start) == fde.start && function.end <= fde.end;
    }
    let before = &original.replaced[..original.replaced.partition_point(|&(at, _)| at <= fde.start)];
    before.last().is_none_or(|&(at, old)| fde.start - at >= old.len() as u64)
}

/// Symbols for the original's functions.
fn symbols(image: &Image<'_>, frames: &FrameTable<'_>, original: &Original<'_>) -> OwnedSymbols {
    let mut symbols = OwnedSymbols::extending(Symbols::default());
    let sections = image.sections.iter().zip(0..).filter(|(section, _)| section.is_code() && !section.is_plt());
    for (id, number) in sections.flat_map(|(section, number)| functions_in(section, original).zip(repeat(number))) {
        let extent = original.extent(id);
        let mut add = |name: &[u8], binding| symbols.add_function(name, binding, number, extent.start..extent.end);
        let name = original.name(id);
        if name.starts_with_str(UNNAMED) {
            if frames.covering(extent.start).is_none() {
                add(b"", elf::STB_LOCAL);
            }
            continue;
        }
        // A local function's number depends on symbols that the note does not list. So a global symbol keeps its
        // spelling in profiles, and a local one its name in the source, by which its cold parts are found.
        add(&name, elf::STB_GLOBAL);
        if let Some((plain, _)) = name.rsplit_once_str("/") {
            add(plain, elf::STB_LOCAL);
        }
    }
    symbols
}
