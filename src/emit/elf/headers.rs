//! The ELF header, the program headers and the section headers, which are the last things to be known.

use object::elf::{self, ProgramType, SymbolSection};
use object::pod::{bytes_of, bytes_of_slice};
use object::{U16, U32, U64};

use super::build_id::BuildId;
use super::file::Chunk;
use super::header_space::{HEADER_SIZE, HeaderSpace, TablePlace};
use super::old_bytes::OldBytes;
use super::sections::{Contents, NewSegment, Output, Sections};
use crate::base::{Addr, OutAddr};
use crate::program::elf::{FileHeader, Image, LE, ProgramHeader, SectionHeader, Segment};

/// The entry point, and the sections that program headers point to, by their index in the list.
pub struct Places {
    pub entry: OutAddr,
    pub unwind_header: Option<usize>,
    pub sframe: Option<usize>,
    pub dynamic: Option<usize>,
    pub header_table: Option<usize>,
}

/// Lays out the unloaded sections, adds the chunks for all sections and headers, and returns the file's size and
/// the place of its build-id.
pub fn finish<'a>(
    image: &Image<'a>,
    space: &HeaderSpace,
    mut sections: Sections<'_>,
    segments: &[NewSegment],
    places: &Places,
    old: &OldBytes<'_>,
    chunks: &mut Vec<Chunk<'a>>,
) -> (u64, Option<BuildId>) {
    let order = sections.order();
    let names_index = usize::from(image.header.e_shstrndx.get(LE).0);
    // A linker may keep symbols' names in the same table.
    let is_shared = image.sections.iter().any(|section| section.link as usize == names_index);
    let mut names = match &sections.list[names_index].contents {
        Contents::New(bytes) => bytes.clone(),
        Contents::Extended(added) => [image.sections[names_index].data, added].concat(),
        _ if is_shared => image.sections[names_index].data.to_vec(),
        _ => vec![0],
    };
    let name_offsets: Vec<_> = order
        .iter()
        .map(|&index| {
            let offset = names.len() as u32;
            names.extend(sections.list[index].name.iter().chain(&[0]));
            offset
        })
        .collect();
    sections.list[names_index].set_bytes(names);

    let mut end = segments.iter().map(|segment| segment.offset + segment.file_size).max().unwrap_or(0);
    for &index in &order {
        let section = &mut sections.list[index];
        if !section.is_loaded() {
            section.offset = end.next_multiple_of(section.alignment.clamp(1, 4096));
            end = section.offset + if section.kind == elf::SHT_NOBITS { 0 } else { section.size };
        }
    }
    let build_id = BuildId::find(&sections);
    let headers =
        order.iter().zip(name_offsets).map(|(&index, name)| section_header(&sections, &sections.list[index], name));
    let section_table: Vec<u8> =
        [vec![0; size_of::<SectionHeader>()], bytes_of_slice(&headers.collect::<Vec<_>>()).to_vec()].concat();
    let section_table_offset = end.next_multiple_of(8);
    let size = section_table_offset + section_table.len() as u64;
    chunks.push(Chunk::Bytes(section_table_offset, section_table));

    let table = places.header_table.map(|index| &sections.list[index]);
    let table_offset = table.filter(|_| space.is_at_end()).map_or(HEADER_SIZE, |table| table.offset);
    let program_headers: Vec<_> =
        program_headers(image, space, &sections, segments, places).iter().map(program_header).collect();
    let header = |table_offset: u64| FileHeader {
        e_entry: U64::new(LE, places.entry.0),
        e_phoff: U64::new(LE, table_offset),
        e_phnum: U16::new(LE, program_headers.len() as u16),
        e_shoff: U64::new(LE, section_table_offset),
        e_shnum: U16::new(LE, order.len() as u16 + 1),
        e_shstrndx: U16::new(LE, SymbolSection(sections.number_of(names_index))),
        ..*image.header
    };
    chunks.push(Chunk::Bytes(0, bytes_of(&header(table_offset)).to_vec()));
    chunks.push(Chunk::Bytes(table_offset, bytes_of_slice(&program_headers).to_vec()));
    // The ELF header at the old address leads to a table that is in memory.
    if let Some((copy, first)) = table.zip(image.loads().next()).filter(|_| space.place == TablePlace::Unmapped) {
        chunks.push(Chunk::Bytes(copy.offset, bytes_of_slice(&program_headers).to_vec()));
        chunks.push(Chunk::Bytes(space.shift, bytes_of(&header(copy.address - first.address.in_output())).to_vec()));
    } else if space.shift > 0 {
        chunks.push(Chunk::Bytes(space.shift, bytes_of(&header(table_offset.wrapping_sub(space.shift))).to_vec()));
    }

    for (index, section) in
        sections.list.into_iter().enumerate().filter(|(index, _)| Some(*index) != places.header_table)
    {
        let bytes = match section.contents {
            Contents::New(bytes) => bytes,
            Contents::Moved(from) if section.is_loaded() => old.read(image.sections[from].range()),
            Contents::Moved(_) => {
                chunks.push(Chunk::Input(section.offset, image.sections[index].data));
                continue;
            }
            Contents::Extended(added) => {
                let kept = image.sections[index].data;
                chunks.extend([
                    Chunk::Input(section.offset, kept),
                    Chunk::Bytes(section.offset + kept.len() as u64, added),
                ]);
                continue;
            }
            Contents::InPlace | Contents::Dropped => continue,
        };
        chunks.push(Chunk::Bytes(section.offset, bytes));
    }
    (size, build_id)
}

fn program_headers(
    image: &Image<'_>,
    space: &HeaderSpace,
    sections: &Sections<'_>,
    new: &[NewSegment],
    places: &Places,
) -> Vec<Segment> {
    let over = |kind: ProgramType, flags, index: usize| {
        let Output { offset, address, size, alignment, .. } = sections.list[index];
        let address = in_header(address);
        Segment { kind, flags, offset, address, physical: address, file_size: size, memory_size: size, alignment }
    };
    let first = image.segments.iter().position(|segment| segment.kind == elf::PT_LOAD).unwrap_or(0);
    let base = image.segments[first].address.offset(-(space.descent() as i64));
    let mut all = image.segments.clone();
    let cut = &space.cut.addresses;
    for (index, segment) in all.iter_mut().enumerate() {
        if segment.kind == elf::PT_LOAD && segment.address < cut.start && segment.end() == cut.end {
            (segment.file_size, segment.memory_size) = (cut.start - segment.address, cut.start - segment.address);
        }
        if let Some(filled) = sections.filled.as_ref().filter(|it| it.start == segment.address)
            && segment.kind == elf::PT_LOAD
        {
            (segment.file_size, segment.memory_size) = (filled.end - filled.start, filled.end - filled.start);
        }
        let replacement = match segment.kind {
            elf::PT_GNU_EH_FRAME => places.unwind_header,
            elf::PT_GNU_SFRAME => places.sframe,
            elf::PT_DYNAMIC => places.dynamic,
            elf::PT_PHDR => places.header_table,
            _ => None,
        };
        if let Some(section) = replacement {
            *segment = over(segment.kind, segment.flags, section);
        } else if segment.kind == elf::PT_PHDR {
            let (address, size) = (base + HEADER_SIZE, space.table_size);
            *segment = Segment {
                offset: HEADER_SIZE,
                address,
                physical: address,
                file_size: size,
                memory_size: size,
                ..*segment
            };
        } else if index == first {
            let growth = space.first_size.saturating_sub(segment.file_size) + space.descent();
            let (file_size, memory_size) = (segment.file_size + growth, segment.memory_size + growth);
            *segment = Segment {
                offset: segment.offset + space.shift - space.descent(),
                address: base,
                physical: segment.physical.offset(-(space.descent() as i64)),
                file_size,
                memory_size,
                ..*segment
            };
        } else if let Some(section) = image.sections.iter().position(|it| {
            !it.is_loaded()
                && it.size > 0
                && it.offset == segment.offset
                && segment.kind != elf::PT_LOAD
                && segment.file_size > 0
        }) {
            // Some segments, such as RISC-V's attributes, describe a section that is not loaded.
            segment.offset = sections.list[section].offset;
        } else if segment.kind != elf::PT_GNU_STACK {
            let slide = if segment.kind == elf::PT_LOAD {
                0
            } else {
                sections.relocated(segment.address).from(segment.address.in_output())
            };
            (segment.address, segment.physical) = (segment.address.offset(slide), segment.physical.offset(slide));
            segment.offset = space.offset(segment.offset).wrapping_add_signed(slide);
        }
    }
    if space.place == TablePlace::Unmapped {
        // PT_PHDR may describe only a table that is loaded, and a static program at a fixed address needs none.
        all.retain(|segment| segment.kind != elf::PT_PHDR);
    }
    let loads = new.iter().filter(|segment| segment.memory_size > 0).map(
        |&NewSegment { flags, offset, address, file_size, memory_size, alignment, .. }| Segment {
            kind: elf::PT_LOAD,
            flags,
            offset,
            address: in_header(address),
            physical: in_header(address),
            file_size,
            memory_size,
            alignment,
        },
    );
    let after_loads = all.iter().rposition(|segment| segment.kind == elf::PT_LOAD).map_or(0, |last| last + 1);
    all.splice(after_loads..after_loads, loads);
    if image.segment(elf::PT_GNU_EH_FRAME).is_none() {
        all.extend(places.unwind_header.map(|section| over(elf::PT_GNU_EH_FRAME, elf::PF_R, section)));
    }
    // A new segment that came out empty has no header.
    let table_size = (all.len() * size_of::<ProgramHeader>()) as u64;
    all.iter_mut()
        .filter(|segment| segment.kind == elf::PT_PHDR)
        .for_each(|table| (table.file_size, table.memory_size) = (table_size, table_size));
    all
}

/// The output's program headers are edited copies of the input's, and so have the input's types.
fn in_header(address: OutAddr) -> Addr {
    Addr(address.0)
}

fn program_header(segment: &Segment) -> ProgramHeader {
    ProgramHeader {
        p_type: U32::new(LE, segment.kind),
        p_flags: U32::new(LE, segment.flags),
        p_offset: U64::new(LE, segment.offset),
        p_vaddr: U64::new(LE, segment.address.0),
        p_paddr: U64::new(LE, segment.physical.0),
        p_filesz: U64::new(LE, segment.file_size),
        p_memsz: U64::new(LE, segment.memory_size),
        p_align: U64::new(LE, segment.alignment),
    }
}

fn section_header(sections: &Sections<'_>, section: &Output, name: u32) -> SectionHeader {
    let number = |index: u32| u32::from(sections.number_of(index as usize));
    SectionHeader {
        sh_name: U32::new(LE, name),
        sh_type: U32::new(LE, section.kind),
        sh_flags: U64::new(LE, section.flags),
        sh_addr: U64::new(LE, section.address.0),
        sh_offset: U64::new(LE, section.offset),
        sh_size: U64::new(LE, section.size),
        sh_link: U32::new(LE, number(section.link)),
        sh_info: U32::new(LE, if section.info_is_section() { number(section.info) } else { section.info }),
        sh_addralign: U64::new(LE, section.alignment),
        sh_entsize: U64::new(LE, section.entry_size),
    }
}
