//! Checks that the output is a well-formed ELF file, whatever it was made from.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use goblin::elf::dynamic::*;
use goblin::elf::program_header::{PT_LOAD, PT_PHDR, PT_TLS};
use goblin::elf::section_header::{SHF_TLS, SHT_NOBITS};
use goblin::elf::{ProgramHeader, SectionHeader};

use super::file::{File, range_of};
use super::header_stub;
use crate::base::Addr;

const SMALLEST_PAGE: u64 = 1 << 12;
const DT_RELRSZ: u64 = 35;
const DT_RELR: u64 = 36;

/// The tags that give a table's address, each with the tag that gives its size if there is one.
pub const TABLES: [(u64, Option<u64>); 13] = [
    (DT_HASH, None),
    (DT_GNU_HASH, None),
    (DT_SYMTAB, None),
    (DT_VERSYM, None),
    (DT_VERDEF, None),
    (DT_VERNEED, None),
    (DT_STRTAB, Some(DT_STRSZ)),
    (DT_RELA, Some(DT_RELASZ)),
    (DT_JMPREL, Some(DT_PLTRELSZ)),
    (DT_RELR, Some(DT_RELRSZ)),
    (DT_INIT_ARRAY, Some(DT_INIT_ARRAYSZ)),
    (DT_FINI_ARRAY, Some(DT_FINI_ARRAYSZ)),
    (DT_PREINIT_ARRAY, Some(DT_PREINIT_ARRAYSZ)),
];

pub fn check(original: &File<'_>, output: &File<'_>) -> Result<()> {
    let kind = |file: &File<'_>| (file.header.e_ident, file.header.e_type, file.header.e_machine, file.header.e_flags);
    ensure!(kind(original) == kind(output), "its ELF header describes another kind of file than the original's");
    segments(original, output)?;
    sections(output)?;
    let value = |tag| output.tag(tag);
    for (tag, size) in TABLES {
        let Some(start) = value(tag).map(Addr) else { continue };
        let is_loaded = output.read(start..start + size.and_then(value).unwrap_or(1)).is_some();
        ensure!(is_loaded, "the table of {} at {start} is not loaded", tag_to_str(tag));
    }
    let entry = Addr(output.header.e_entry);
    let is_code = output.load_at(entry).is_some_and(ProgramHeader::is_executable);
    ensure!(is_code || entry.0 == original.header.e_entry, "its entry point, {entry}, is not in code");
    Ok(())
}

/// Whether the `size` bytes at file offset `offset` are loaded at `address`.
fn is_mapped(file: &File<'_>, address: u64, offset: u64, size: u64) -> bool {
    let bytes = file.read(Addr(address)..Addr(address) + size);
    bytes.is_some_and(|bytes| std::ptr::eq(bytes.as_ptr(), file.bytes.as_ptr().wrapping_add(offset as usize)))
}

fn segments(original: &File<'_>, output: &File<'_>) -> Result<()> {
    let mut end = 0;
    for load in output.loads() {
        let (at, alignment) = (Addr(load.p_vaddr), load.p_align.max(1));
        ensure!(load.p_filesz <= load.p_memsz, "the segment at {at} is larger in the file than in memory");
        let is_congruent = alignment.is_power_of_two() && load.p_vaddr % alignment == load.p_offset % alignment;
        ensure!(is_congruent || load.p_filesz == 0, "the segment at {at} is misaligned in the file");
        let is_new = original.loads().all(|old| old.p_vaddr + old.p_memsz <= load.p_vaddr);
        let start = if is_new { load.p_vaddr - load.p_vaddr % alignment.max(SMALLEST_PAGE) } else { load.p_vaddr };
        ensure!(end <= start, "the segment at {at} is out of order, or overlaps the one before");
        ensure!(!(is_new && load.is_write() && load.is_executable()), "the new code at {at} is writable");
        end = load.p_vaddr + load.p_memsz;
    }
    for it in output.segments.iter().filter(|it| it.p_type != PT_LOAD && it.p_filesz > 0 && it.p_memsz > 0) {
        // Some linkers round a segment's size up, beyond what is loaded.
        let size = if matches!(it.p_type, PT_PHDR | PT_TLS) { it.p_filesz } else { 1 };
        // A segment that describes an unloaded section need not be mapped, but must still point to the same contents.
        let is_inherited = original.segments.iter().any(|old| {
            (old.p_type, old.p_vaddr) == (it.p_type, it.p_vaddr)
                && !is_mapped(original, old.p_vaddr, old.p_offset, size)
                && (original.bytes.get(old.file_range()) == output.bytes.get(it.file_range())
                    || (old == it && it.p_vaddr != 0))
        });
        let at = Addr(it.p_vaddr);
        ensure!(is_inherited || is_mapped(output, it.p_vaddr, it.p_offset, size), "the segment at {at} is not loaded");
    }
    header_stub::check(output)?;
    // Linux before 5.18 computes `AT_PHDR` by adding `e_phoff` to the first segment's base.
    if let Some(first) = output.loads().next().filter(|_| output.section(".rbolt.phdr").is_some()) {
        let (base, offset) = (first.p_vaddr.wrapping_sub(first.p_offset), output.header.e_phoff);
        let is_found = is_mapped(output, base.wrapping_add(offset), offset, header_table_size(output));
        ensure!(is_found, "its program headers are not where every kernel looks for them");
    }
    if let Some(table) = output.segment(PT_PHDR) {
        let is_exact = (table.p_offset, table.p_filesz) == (output.header.e_phoff, header_table_size(output));
        ensure!(is_exact, "PT_PHDR does not describe the program headers");
    }
    Ok(())
}

pub fn header_table_size(file: &File<'_>) -> u64 {
    u64::from(file.header.e_phnum) * u64::from(file.header.e_phentsize)
}

fn sections(output: &File<'_>) -> Result<()> {
    let is_held = |it: &&SectionHeader| it.sh_size > 0 && it.sh_type != SHT_NOBITS;
    for it in output.loaded_sections().filter(|it| it.sh_size > 0) {
        let name = output.name(it);
        ensure!(it.sh_addr % it.sh_addralign.max(1) == 0, "{name} is misaligned");
        ensure!(!is_held(&it) || is_mapped(output, it.sh_addr, it.sh_offset, it.sh_size), "{name} is not loaded");
        if is_held(&it) || it.sh_flags & u64::from(SHF_TLS) == 0 {
            let load = output.load_at(range_of(it).end.offset(-1)).with_context(|| format!("{name} has no memory"))?;
            ensure!(load.is_executable() || !it.is_executable(), "{name} is not executable");
        }
    }
    let header = &output.header;
    let mut parts: Vec<(Range<u64>, _)> = vec![
        (0..header.e_ehsize.into(), "the ELF header".into()),
        (header.e_shoff..header.e_shoff + u64::from(header.e_shnum) * 64, "the section headers".into()),
    ];
    let held = output.sections.iter().filter(is_held);
    parts.extend(held.map(|it| (it.sh_offset..it.sh_offset + it.sh_size, output.name(it))));
    // The program headers have a section of their own if they had to move.
    let table = header.e_phoff..header.e_phoff + header_table_size(output);
    if !parts.iter().any(|(range, name)| *name == ".rbolt.phdr" && range.start == table.start && table.end <= range.end)
    {
        parts.push((table, "the program headers".into()));
    }
    parts.sort_by_key(|(range, _)| range.start);
    for pair in parts.windows(2) {
        ensure!(pair[0].0.end <= pair[1].0.start, "{} and {} overlap in the file", pair[0].1, pair[1].1);
    }
    Ok(())
}
