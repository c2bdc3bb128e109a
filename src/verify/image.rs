//! Compares the headers and dynamic tables of the two files, and lists the ranges of memory that must then be compared
//! byte by byte.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use goblin::elf::dynamic::{DT_FINI, DT_INIT, DT_JMPREL, DT_RELA, DT_RELASZ, tag_to_str};
use goblin::elf::program_header::*;
use goblin::elf::section_header::*;
use goblin::elf::{ProgramHeader, SectionHeader};

use super::file::{File, MOVABLE, range_of};
use super::header_stub::HeaderStub;
use super::old::Stretch;
use super::structure::{TABLES, header_table_size};
use super::{Subject, frame_names, header_stub};
use crate::base::Addr;

/// The most bytes that one task compares. Longer ranges are cut up, so that threads can share them.
const STRETCH_SIZE: u64 = 1 << 18;

struct Images<'a> {
    subject: &'a Subject<'a>,
    /// Each loaded section of the original, with the output's.
    sections: Vec<(&'a SectionHeader, &'a SectionHeader)>,
    /// The range of the original's `.eh_frame` and `.eh_frame_hdr`, if they have been cut from the output.
    cut: Option<Range<Addr>>,
    stub: Option<HeaderStub>,
}

pub fn compare(subject: &Subject<'_>, hook: Option<Range<Addr>>) -> Result<Vec<Stretch>> {
    let Subject { original, output, map, .. } = subject;
    let sections = original.counterparts(output)?;
    let (cut, sections): (Vec<_>, Vec<_>) = sections.into_iter().partition(|(old, new)| {
        old.sh_size > 0 && new.sh_size == 0 && [".eh_frame", ".eh_frame_hdr"].iter().any(|it| original.name(old) == it)
    });
    let cut = cut.iter().map(|(old, _)| range_of(old)).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    let stub = header_stub::check(output)?;
    let images = Images { subject, sections, cut, stub };
    images.compare_sections()?;
    images.compare_segments()?;
    images.compare_tags()?;
    images.compare_symbols()?;
    frame_names::check(subject, &images.sections)?;
    images.check_new_code(hook)?;
    let [old, new] = [original, output].map(|file| Addr(file.header.e_entry));
    let new = images.stub.as_ref().map_or(new, |stub| stub.next);
    ensure!(map.keeps_pointer(old, new), "its entry point is {new}, but the original's is {old}");
    Ok(images.stretches(subject.retired_lengths()?))
}

/// Where the ELF header and the program headers are in memory.
fn headers(file: &File<'_>) -> impl Iterator<Item = Range<Addr>> {
    let parts = [(0, file.header.e_ehsize.into()), (file.header.e_phoff, header_table_size(file))];
    parts.into_iter().filter_map(|(offset, size)| {
        let load = file.loads().find(|load| offset.wrapping_sub(load.p_offset) < load.p_filesz)?;
        let start = Addr(load.p_vaddr) + offset.wrapping_sub(load.p_offset);
        Some(start..start + size)
    })
}

impl Images<'_> {
    /// The output's address for an address of the original, which differs if its section has moved.
    fn relocated(&self, address: u64) -> u64 {
        let section = self.moved().find(|(old, _)| range_of(old).contains(&Addr(address)));
        section.map_or(address, |(old, new)| new.sh_addr + (address - old.sh_addr))
    }

    /// The sections that have another address or size.
    fn moved(&self) -> impl Iterator<Item = &(&SectionHeader, &SectionHeader)> {
        self.sections.iter().filter(|(old, new)| range_of(old) != range_of(new))
    }

    fn compare_sections(&self) -> Result<()> {
        let Subject { original, output, .. } = self.subject;
        for (old, new) in &self.sections {
            let name = original.name(old);
            let is_cut = old.sh_size > 0 && self.cut.iter().any(|cut| cut.contains(&Addr(old.sh_addr)));
            ensure!(!is_cut, "{name} has been cut out along with the unwind tables");
            let is_extended = old.sh_type == SHT_RELA && old.sh_size > 0 && original.tag(DT_RELA) == Some(old.sh_addr);
            let added = if is_extended { self.subject.added_relocations_size() } else { 0 };
            if let Some(replaced) = output.replaced_relocations().filter(|_| added > 0) {
                let is_copied = output.contents(new).get(..old.sh_size as usize) == Some(output.contents(replaced));
                ensure!(is_copied, "{name} does not start with the relocations of {}", output.name(replaced));
            }
            let is_sized = old.sh_size + added == new.sh_size || frame_names::TABLES.contains(&old.sh_type);
            let is_same = output.name(new).ends_with(name) && is_sized;
            ensure!(is_same, "it has no section like the original's {name}; was it made from another file?");
            let may_move = MOVABLE.contains(&old.sh_type) || name == ".interp";
            if let (Some(before), Some(after)) = (original.build_id(old), output.build_id(new)) {
                let is_new = before.is_empty() || original.read(before) != output.read(after);
                ensure!(is_new, "it has the original's build-id");
            }
            ensure!(old.sh_addr == new.sh_addr || may_move, "{name} has moved to {}", Addr(new.sh_addr));
        }
        Ok(())
    }

    fn compare_segments(&self) -> Result<()> {
        let Subject { original, output, .. } = self.subject;
        let mut loads = output.loads();
        for (index, old) in original.loads().enumerate() {
            let uncut = |end| self.cut.as_ref().filter(|cut| cut.start.0 == end).map_or(end, |cut| cut.end.0);
            let ends = |it: &ProgramHeader| [it.p_vaddr + it.p_filesz, it.p_vaddr + it.p_memsz].map(uncut);
            // The first segment may grow, to fit more program headers.
            let is_kept = loads.next().is_some_and(|new| {
                let grown = index == 0 && new.p_vaddr <= old.p_vaddr && old.p_filesz == old.p_memsz;
                let same = (new.p_vaddr, ends(new)) == (old.p_vaddr, ends(old));
                // An interpreter's `.bss` becomes zeros in the file.
                let bss = output.read(Addr(old.p_vaddr + old.p_filesz)..Addr(new.p_vaddr + new.p_memsz));
                let is_filled = new.p_vaddr == old.p_vaddr
                    && new.p_memsz >= old.p_memsz
                    && new.p_filesz == new.p_memsz
                    && bss.is_some_and(|bytes| bytes.iter().all(|&byte| byte == 0));
                let covers =
                    same || is_filled || (grown && ends(new) >= ends(old)) || (index == 0 && ends(new) == ends(old));
                covers && (new.p_flags, new.p_align) == (old.p_flags, old.p_align)
            });
            ensure!(is_kept, "the original's segment at {} has changed", Addr(old.p_vaddr));
        }
        const PT_GNU_SFRAME: u32 = 0x6474_e554;
        // `PT_PHDR` and `PT_GNU_EH_FRAME` are checked elsewhere, against the tables that they describe.
        let is_compared = |it: &&ProgramHeader| !matches!(it.p_type, PT_LOAD | PT_PHDR | PT_GNU_EH_FRAME);
        let facts = |it: &ProgramHeader, address| (it.p_type, it.p_flags, address, it.p_filesz, it.p_memsz, it.p_align);
        let mut others = output.segments.iter().filter(is_compared);
        for old in original.segments.iter().filter(is_compared) {
            let address = if old.p_memsz == 0 { old.p_vaddr } else { self.relocated(old.p_vaddr) };
            let is_kept = others.next().is_some_and(|new| {
                let is_sframe = |it: &SectionHeader| (it.sh_addr, it.sh_size) == (new.p_vaddr, new.p_memsz);
                facts(new, new.p_vaddr) == facts(old, address)
                    || [old.p_type, new.p_type] == [PT_GNU_SFRAME; 2]
                        && output.section(".sframe").is_some_and(is_sframe)
            });
            ensure!(is_kept, "the original's {} segment has changed", pt_to_str(old.p_type));
        }
        let has_table = |file: &File<'_>| file.segment(PT_PHDR).is_some();
        let keeps_table = has_table(original) && self.stub.is_none();
        ensure!(others.next().is_none() && has_table(output) == keeps_table, "it has other kinds of segment");
        Ok(())
    }

    fn compare_tags(&self) -> Result<()> {
        let Subject { original, output, map, .. } = self.subject;
        ensure!(original.tags.len() == output.tags.len(), "it has another number of dynamic tags than the original");
        // Some linkers make `DT_RELASZ` cover the PLT's relocations too. If the two tables have been moved apart, it
        // must shrink to cover only the first.
        let [eager, lazy] = [DT_RELA, DT_JMPREL].map(|tag| original.tag(tag).unwrap_or(0));
        let added = self.subject.added_relocations_size();
        let distance = if lazy == 0 { u64::MAX } else { lazy.wrapping_sub(eager) };
        let is_together = self.relocated(lazy).wrapping_sub(self.relocated(eager)) == distance;
        for (old, new) in original.tags.iter().zip(&output.tags) {
            let is_right = match old.d_tag {
                DT_INIT | DT_FINI => map.keeps_pointer(Addr(old.d_val), Addr(new.d_val)),
                DT_RELASZ if added > 0 => new.d_val.checked_sub(added) == Some(old.d_val.min(distance)),
                DT_RELASZ => new.d_val == old.d_val.min(distance) || (is_together && new.d_val == old.d_val),
                tag if TABLES.iter().any(|table| table.0 == tag) => new.d_val == self.relocated(old.d_val),
                _ => new.d_val == old.d_val,
            };
            let (name, was, is) = (tag_to_str(old.d_tag), old.d_val, new.d_val);
            ensure!(is_right && old.d_tag == new.d_tag, "the dynamic tag {name} was {was:#x}, and is wrongly {is:#x}");
        }
        Ok(())
    }

    fn compare_symbols(&self) -> Result<()> {
        let Subject { original, output, map, .. } = self.subject;
        let Some((before, after)) = self.sections.iter().find(|(old, _)| old.sh_type == SHT_DYNSYM) else {
            return Ok(());
        };
        for (old, new) in original.symbols(before).zip(output.symbols(after)) {
            let (was, is) = (Addr(old.st_value), Addr(new.st_value));
            let is_defined = (1..SHN_LORESERVE as usize).contains(&old.st_shndx);
            let is_placed = if !is_defined {
                (was, old.st_size, old.st_shndx) == (is, new.st_size, new.st_shndx)
            } else if was != is && map.keeps_pointer(was, is) {
                map.fragment_at(is).is_some_and(|it| it.code.end - is == new.st_size)
            } else {
                (was == is || self.relocated(was.0) == is.0) && old.st_size == new.st_size
            };
            let has_section = !is_defined || (1..output.sections.len()).contains(&new.st_shndx);
            let is_same = (old.st_name, old.st_info, old.st_other) == (new.st_name, new.st_info, new.st_other);
            let name = original.symbol_name(before, &old);
            ensure!(is_same && is_placed && has_section, "the dynamic symbol {name} at {was} has wrongly changed");
        }
        Ok(())
    }

    /// Checks that all new code lies in a new segment or over overwritten code, and that only traps fill the gaps
    /// between fragments.
    fn check_new_code(&self, hook: Option<Range<Addr>>) -> Result<()> {
        let Subject { original, output, map, reader, .. } = self.subject;
        let stub = self.stub.as_ref().map(|stub| stub.code.clone());
        let mut fragments = map.fragments.iter().map(|it| it.code.clone()).chain(hook).chain(stub).peekable();
        let text = original.section(".text").map_or(Addr(0)..Addr(0), range_of);
        let is_in_text = map.reuse.spans.iter().all(|span| text.start <= span.start && span.end <= text.end);
        ensure!(is_in_text, "the map says that something other than .text has been overwritten");
        ensure!(!map.ports.iter().any(|port| map.reuse.touches(port)), "a jump in old code has been overwritten");
        let loads = output.loads().skip(original.loads().count()).filter(|load| load.is_executable());
        let loads = loads.map(|load| Addr(load.p_vaddr)..Addr(load.p_vaddr + load.p_memsz));
        for Range { start: mut at, end } in map.reuse.spans.iter().cloned().chain(loads) {
            while at < end {
                let next = fragments.next_if(|it| at <= it.start && it.end <= end).unwrap_or(end..end);
                let gap = output.read(at..next.end).with_context(|| format!("the code at {at} is not in the file"))?;
                let is_filled = gap[..(next.start - at) as usize].iter().all(|&byte| byte == reader.filler());
                ensure!(is_filled, "the map does not account for the code between {at} and {}", next.start);
                at = next.end;
            }
        }
        ensure!(fragments.next().is_none(), "the map lists code that is in no new executable segment");
        Ok(())
    }

    /// All of the original's loaded bytes, except those that are checked in some other way.
    fn stretches(&self, retired: Vec<Range<Addr>>) -> Vec<Stretch> {
        let Subject { original, output, .. } = self.subject;
        let compared = self.sections.iter().filter_map(|(old, _)| match old.sh_type {
            kind if frame_names::TABLES.contains(&kind) => Some(range_of(old)),
            SHT_DYNAMIC => Some(Addr(old.sh_addr)..Addr(old.sh_addr) + 16 * (original.tags.len() as u64 + 1)),
            SHT_NOTE => original.build_id(old),
            _ => None,
        });
        let compared: Vec<_> = compared.collect();
        let mut elsewhere: Vec<_> = self.moved().flat_map(|(old, new)| [range_of(old), range_of(new)]).collect();
        elsewhere.extend(headers(original).chain(headers(output)).chain(compared.iter().cloned()));
        elsewhere.extend(self.cut.clone());
        let replaced = output.replaced_relocations().filter(|_| self.subject.added_relocations_size() > 0);
        elsewhere.extend(replaced.map(range_of));
        elsewhere.extend(retired.into_iter().chain(self.subject.map.reuse.spans.iter().cloned()));

        let mut stretches = Vec::new();
        for load in original.loads() {
            let start = Addr(load.p_vaddr);
            cut(start..start + load.p_filesz, start, elsewhere.clone(), &mut stretches);
        }
        for (old, new) in self.moved() {
            cut(range_of(old), Addr(new.sh_addr), compared.clone(), &mut stretches);
        }
        stretches
    }
}

/// Adds to `stretches` the parts of `old` that lie outside `holes`. In the output, `old` starts at `new`.
fn cut(old: Range<Addr>, new: Addr, mut holes: Vec<Range<Addr>>, stretches: &mut Vec<Stretch>) {
    holes.sort_by_key(|hole| hole.start);
    let mut at = old.start;
    for hole in holes.into_iter().chain([old.end..old.end]) {
        while at < hole.start.min(old.end) {
            let end = at + STRETCH_SIZE.min(hole.start.min(old.end) - at);
            stretches.push(Stretch { old: at..end, new: new + (at - old.start) });
            at = end;
        }
        at = at.max(hole.end);
    }
}
