//! Fills in the program's references to `__hot_start` and `__hot_end`.

use object::pod::bytes_of;

use super::{Layout, Patch};
use crate::ir::Encoded;
use crate::program::elf::{LE, Rela};

impl Layout<'_> {
    pub(super) fn bound_patches(&self) -> Vec<Patch> {
        let (Some(bounds), mut patches) = (&self.bounds, Vec::new()) else { return Vec::new() };
        let hot = self.hot_range();
        let values = [hot.start, hot.end].map(|bound| bound.0.to_le_bytes());
        for &(place, width, bound) in &bounds.words {
            let bytes = Encoded::of(&[&values[bound][..width.into()]]);
            patches.push(Patch { at: place, bytes });
            self.moved.iter().for_each(|it| it.lowered.code.copies_of(place, |at| patches.push(Patch { at, bytes })));
        }
        let relative = Rela::r_info(LE, false, 0, self.program.arch.facts().relative_relocation);
        patches.extend(bounds.addends.iter().map(|&(addend, bound)| Patch {
            at: addend.offset(-8),
            bytes: Encoded::of(&[bytes_of(&relative), &values[bound]]),
        }));
        patches
    }
}
