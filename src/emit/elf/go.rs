//! Puts the new tables for Go's runtime in the file, and points its `moduledata` at them.

use anyhow::{Context, Result};

use super::old_bytes::OldBytes;
use super::relocations::NewRelocations;
use super::sections::{NewSegment, Sections};
use crate::base::OutAddr;
use crate::emit::go;
use crate::format::go::Field;
use crate::place::Layout;
use crate::program::elf::Image;

/// An entry of the runtime's `textsectmap`: the offsets into the text of a section's start and end, and its address.
const TEXT_SECTION_SIZE: u64 = 24;
/// Hot, warm and cold code may each add a section.
const MOST_NEW_SECTIONS: u64 = 3;

/// The most writable data that the tables need. The loader must be able to relocate the addresses of the text sections.
pub fn data_size(image: &Image<'_>) -> u64 {
    let old = image.go.module().filter(|_| image.is_position_independent()).and_then(|it| it.text_sections(image));
    old.map_or(0, |old| TEXT_SECTION_SIZE * (old.len() as u64 + MOST_NEW_SECTIONS))
}

pub fn add(
    layout: &Layout<'_>,
    sections: &mut Sections<'_>,
    (data, rodata): (Option<&mut NewSegment>, &mut NewSegment),
    old: &mut OldBytes<'_>,
    relocations: &mut NewRelocations,
) -> Result<()> {
    let image = layout.program.image;
    let Some(module) = image.go.module() else { return Ok(()) };
    let Some(tables) = go::tables(layout, module, rodata.next(8))? else { return Ok(()) };
    sections.add(rodata, ".gopclntab", 8, tables.bytes);

    let segment = data.filter(|_| image.is_position_independent()).unwrap_or(rodata);
    let (list, text, mut bytes) = (segment.next(8), module.text.start.in_output(), Vec::new());
    for section in &tables.text_sections {
        bytes.extend([section.start - text, section.end - text, section.start.0].map(u64::to_le_bytes).as_flattened());
        relocations.add_relative(image, list + (bytes.len() as u64 - 8), section.start);
    }
    sections.add(segment, ".rbolt.go.text", 8, bytes);

    let text_end = tables.text_sections.last().map_or(text, |last| last.end);
    let fields: [(Field, OutAddr, Option<u64>); 7] = [
        (Field::PcValues, tables.pc_values.start, Some(tables.pc_values.end - tables.pc_values.start)),
        (Field::Functions, tables.records.start, Some(tables.records.end - tables.records.start)),
        (Field::Index, tables.records.start, Some(tables.index_len)),
        (Field::Buckets, tables.buckets, None),
        (Field::MaxPc, text_end, None),
        (Field::TextEnd, text_end, None),
        (Field::TextSections, list, Some(tables.text_sections.len() as u64)),
    ];
    for (field, pointer, len) in fields {
        let place = module.place_of(field);
        let addend = module.stored_at(image, place).context("internal error: Go's moduledata cannot be changed")?;
        // Some linkers store the value at the relocated place as well as in the addend.
        let is_stored_twice = addend != place && image.word(place, 8) == image.word(addend, 8);
        for at in [addend].into_iter().chain(is_stored_twice.then_some(place)) {
            old.replace(at, pointer.0.to_le_bytes().into());
        }
        // A slice has its length and its capacity after its pointer.
        len.into_iter().for_each(|len| old.replace(place + 8, len.to_le_bytes().repeat(2)));
    }
    Ok(())
}
