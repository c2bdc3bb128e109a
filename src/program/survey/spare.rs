//! Finds out whether the input's `.eh_frame` and `.eh_frame_hdr` can be cut from the output, whose new tables repeat
//! all of their contents.

use std::ops::Range;

use object::elf;
use rayon::prelude::*;

use super::data::describes_frames;
use crate::base::Addr;
use crate::program::elf::{Image, LE, Sym, Symbols};

/// A program that uses one of these symbols may assume that all memory from there on is mapped, so no hole may be left
/// in it.
const ANCHORS: [&[u8]; 5] = [b"__executable_start", b"__ehdr_start", b"etext", b"_etext", b"__etext"];
/// The most bytes that a linker puts between the two tables to align the second.
const MOST_PADDING: u64 = 8;

/// The range of the two tables, if they are adjacent and only the program headers refer to them.
///
/// A static executable's start-up code passes the address of `.eh_frame` to its unwinder, and it takes static
/// relocations to show that no code does the like.
pub fn unwind_tables(image: &Image<'_>) -> Option<Range<Addr>> {
    let (frames, header) = (image.section(".eh_frame")?, image.section(".eh_frame_hdr")?);
    let tables = frames.address.min(header.address)..frames.end().max(header.end());
    let are_together = (tables.end - tables.start).checked_sub(frames.size.checked_add(header.size)?)? <= MOST_PADDING;
    let is_dynamic = image.segment(elf::PT_GNU_EH_FRAME).and(image.segment(elf::PT_DYNAMIC)).is_some();
    if !(are_together && is_dynamic && image.has_relocations) {
        return None;
    }

    let touches = |address: Addr| (tables.start..=tables.end).contains(&address);
    let leads_there = |table: &Symbols<'_>, symbol: &Sym| {
        let is_anchor = symbol.st_type() == elf::STT_NOTYPE && table.is_named(symbol, &ANCHORS);
        is_anchor || Symbols::address(symbol).is_some_and(touches)
    };
    let symbols = image.symtab.entries.iter().zip(0..);
    let leading: Vec<u32> = symbols.filter(|it| leads_there(&image.symtab, it.0)).map(|it| it.1).collect();
    let lists = image.static_relocations().filter(|(section, _)| !leading.is_empty() && !describes_frames(section));
    let is_used = lists.map(|(_, list)| list).any(|list| {
        list.par_iter().with_min_len(1 << 14).any(|rela| leading.binary_search(&rela.r_sym(LE, false)).is_ok())
    });
    let is_used_by_loader = image.dynsym.entries.iter().any(|symbol| leads_there(&image.dynsym, symbol))
        || image.dynamic.relocations(image).any(|it| touches(it.place) || touches(Addr(it.addend as u64)));
    (!is_used && !is_used_by_loader).then_some(tables)
}
