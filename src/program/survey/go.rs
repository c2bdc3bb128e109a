//! Replaces the survey's guesses about references to Go functions by what is known of them.
//!
//! Compiled Go has no computed gotos and does not read its own code. It computes with a function's address only to
//! make a pc for the runtime to look up, which works whether the address is the old one or the new.

use super::{How, Reference, Usage};
use crate::base::Addr;
use crate::ir::Obstacle;
use crate::program::elf::Image;
use crate::program::go::{Module, PointerForm, function_pointers};

pub fn refine(image: &Image<'_>, module: &Module<'_>, references: &mut Vec<Reference>) {
    // Relocations show every pointer in the data of a position-independent file.
    let holds_no_pointer = |site: Addr| {
        module.tables.contains(&site)
            || (image.is_position_independent() && image.section_at(site).is_some_and(|it| !it.is_code()))
    };
    let entry_around = |address| module.function_around(address).map(|function| function.entry());
    references.retain_mut(|reference| {
        if !module.text.contains(&reference.target) {
            return true;
        }
        let is_entry = module.function_at(reference.target).is_some();
        match reference.how {
            How::Taken(_) => {
                reference.how = How::Taken(Usage::Kept);
                is_entry
            }
            How::Maybe => is_entry && !holds_no_pointer(reference.site),
            // A function reads only its own pool of constants. Any other such operand is an offset that looks like an address.
            How::Pins(Obstacle::ReadAsData) if module.text.contains(&reference.site) => {
                entry_around(reference.site) == entry_around(reference.target)
            }
            _ => true,
        }
    });
    references.extend(function_pointers(image, module).into_iter().map(|pointer| {
        let (how, len) = match pointer.form {
            PointerForm::Address => (How::Word { ordinary: true }, 8),
            PointerForm::TextOffset => (How::GoOffset, 4),
        };
        Reference { len, ..Reference::new(pointer.entry, pointer.place, how) }
    }));
    // The runtime's pointer to a section of its text looks like one to the first function there.
    let sections = module.text_sections(image).into_iter().flatten();
    references.extend(sections.map(|section| Reference::new(section.start, Addr(0), How::Maybe)));
    for reference in references.iter_mut().filter(|it| module.checksummed.contains(it.site)) {
        reference.len = 0;
    }
}
