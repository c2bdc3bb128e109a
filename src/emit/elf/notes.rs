//! Updates the side tables that are kept in notes, such as static tracepoints, and records that the file has been
//! rewritten.

use object::elf::{self, NoteType};

use super::old_bytes::OldBytes;
use super::sections::{Output, Sections};
use crate::options::Options;
use crate::place::AddressMap;
use crate::program::side_tables::SideTable;

/// llvm-bolt's note has the owner GNU and the type of a gold version.
const BOLT_INFO: NoteType = elf::NT_GNU_GOLD_VERSION;

pub fn update(old: &mut OldBytes<'_>, sections: &mut Sections<'_>, map: &AddressMap<'_>, options: &Options) {
    for (index, section) in
        sections.image.sections.iter().enumerate().filter(|(_, section)| section.kind == elf::SHT_NOTE)
    {
        let mut bytes = section.data.to_vec();
        for entry in SideTable::parse(section) {
            bytes[entry.offset..][..8].copy_from_slice(&map.instruction(entry.instruction).0.to_le_bytes());
        }
        if section.is_loaded() {
            old.replace(section.address, bytes);
        } else {
            sections.list[index].set_bytes(bytes);
        }
    }

    let flags = &options.recorded_flags;
    let text = format!("BOLT revision: rbolt {}, command line: rbolt {flags}", env!("CARGO_PKG_VERSION"));
    let note = encode("GNU", BOLT_INFO, text.as_bytes());
    sections.list.extend(options.info_note.then(|| Output::unloaded(".note.bolt_info", elf::SHT_NOTE, 4, note)));
}

pub fn encode(owner: &str, kind: NoteType, contents: &[u8]) -> Vec<u8> {
    let mut note = [owner.len() as u32 + 1, contents.len() as u32, kind.0].map(u32::to_le_bytes).concat();
    for part in [format!("{owner}\0").as_bytes(), contents] {
        note.extend_from_slice(part);
        note.resize(note.len().next_multiple_of(4), 0);
    }
    note
}
