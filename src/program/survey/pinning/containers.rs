//! Functions that lie inside something which the program treats as a whole.

use super::{Clues, Pins};
use crate::ir::Obstacle;
use crate::program::elf::Section;

pub fn pin(clues: &Clues<'_>, pins: &mut Pins) {
    // A program can walk such a section, or test whether an address lies in it.
    let sections = clues.image.loaded_sections().filter(|section| has_bound_symbols(section));
    pins.add_ranges(clues.functions, &sections.map(Section::range).collect(), Obstacle::SectionBounds);

    // The functions are that object's bytes. Dart's runtime, for one, finds their frames by their offsets in it.
    pins.add_ranges(clues.functions, clues.objects, Obstacle::InsideObject);
}

/// Linkers define `__start_NAME` and `__stop_NAME` for a section whose name is a C identifier.
pub fn has_bound_symbols(section: &Section<'_>) -> bool {
    section.is_code() && section.name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
