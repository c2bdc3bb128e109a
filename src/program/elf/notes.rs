//! ELF notes, with the file offsets that patching them needs.

use object::elf::{self, NoteHeader64, NoteType};
use object::{LittleEndian, U32, pod};

use super::{LE, Section, records};

pub struct Note<'a> {
    /// The note's name field, without its terminating zero.
    pub owner: &'a [u8],
    pub kind: NoteType,
    pub contents: &'a [u8],
    /// Where the contents start in the section.
    pub offset: usize,
}

/// A section's notes, up to the first that is damaged.
pub fn notes<'a>(section: &Section<'a>) -> impl Iterator<Item = Note<'a>> + use<'a> {
    let data = if section.kind == elf::SHT_NOTE { section.data } else { &[] };
    let alignment = if section.alignment == 8 { 8 } else { 4 };
    let mut next = 0;
    std::iter::from_fn(move || {
        let (header, rest) = pod::from_bytes::<NoteHeader64<LittleEndian>>(data.get(next..)?).ok()?;
        let owner = rest.get(..header.n_namesz.get(LE) as usize)?;
        let offset = (next + size_of_val(header) + owner.len()).next_multiple_of(alignment);
        let contents = data.get(offset..)?.get(..header.n_descsz.get(LE) as usize)?;
        next = (offset + contents.len()).next_multiple_of(alignment);
        Some(Note { owner: owner.strip_suffix(b"\0").unwrap_or(owner), kind: header.n_type.get(LE), contents, offset })
    })
}

/// The first 32-bit word of the GNU property of type `wanted`, or 0 if the file has no such property.
pub(super) fn property(sections: &[Section<'_>], wanted: u32) -> u32 {
    let mut all = sections.iter().flat_map(notes);
    let mut rest = all
        .find(|note| note.owner == b"GNU" && note.kind == elf::NT_GNU_PROPERTY_TYPE_0)
        .map_or(&[][..], |note| note.contents);
    while let [kind, size, value, ..] = records::<U32<LittleEndian>>(rest) {
        if kind.get(LE) == wanted {
            return value.get(LE);
        }
        rest = rest.get(8 + (size.get(LE) as usize).next_multiple_of(8)..).unwrap_or_default();
    }
    0
}

/// The bytes of a build-id that an output keeps from its input's. They let rbolt see that a recording of one of the two
/// files has been given with the other. An id shorter than 16 bytes has none to spare.
pub fn inherited_part(build_id: &[u8]) -> Option<std::ops::Range<usize>> {
    (build_id.len() >= 16).then_some(4..8)
}
