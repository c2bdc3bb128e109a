//! Lists the changes to old code and data that lead into new code.

use object::pod::bytes_of;
use rayon::prelude::*;

use super::reuse::Kept;
use crate::base::{Addr, OutAddr};
use crate::ir::Encoded;
use crate::ir::cfg::Cfg;
use crate::ir::code::Label;
use crate::optimize::Moved;
use crate::optimize::lower::Port;
use crate::place::Layout;
use crate::program::elf::{LE, Rela};
use crate::program::hot_bounds::Bounds;
use crate::program::survey::{How, Reference};

/// Bytes that replace others of the same length.
#[derive(Clone, Copy)]
pub struct Patch<A = Addr> {
    pub at: A,
    pub bytes: Encoded,
}

/// Each list is in address order.
pub struct Patches {
    /// Calls, jumps and pointers in the input that get a new target.
    pub references: Vec<Patch>,
    /// Absolute addresses inside instructions. Those have been copied to new code as they were, and are patched there.
    pub in_copies: Vec<Patch<OutAddr>>,
    /// Jumps from old code to new. They are applied last, because one may cover a patched instruction.
    pub ports: Vec<Patch>,
}

impl Patches {
    pub(in crate::place) fn new(layout: &Layout<'_>) -> Self {
        let survey = layout.program.survey;
        let references = survey.all_references().par_iter();
        let mut patches = Self {
            references: references.clone().chain(&survey.calls).filter_map(|it| patch_in_place(layout, it)).collect(),
            in_copies: references.flat_map_iter(|it| patches_in_copies(layout, it)).collect(),
            ports: layout.map.moved().par_iter().flat_map_iter(|moved| port_patches(layout, moved)).collect(),
        };
        if let Some(bounds) = &layout.bounds {
            patches.fill_in(bounds, layout);
        }
        patches.references.par_sort_by_key(|patch| patch.at);
        patches.in_copies.par_sort_by_key(|patch| patch.at);
        patches.ports.par_sort_by_key(|patch| patch.at);
        patches
    }

    /// The patches to the input's own code and data.
    pub fn in_input(&self) -> impl Iterator<Item = &Patch> {
        self.references.iter().chain(&self.ports)
    }

    /// Gives the program's references to `__hot_start` and `__hot_end` their values.
    fn fill_in(&mut self, bounds: &Bounds, layout: &Layout<'_>) {
        let hot = layout.hot_range();
        let values = [hot.start, hot.end].map(|bound| bound.0.to_le_bytes());
        for &(place, width, bound) in &bounds.words {
            let bytes = Encoded::of(&[&values[bound][..width.into()]]);
            self.references.push(Patch { at: place, bytes });
            for moved in layout.map.moved() {
                moved.lowered.code.copies_of(place, |at| self.in_copies.push(Patch { at, bytes }));
            }
        }
        // A dynamic relocation against one of the symbols becomes a relative one. Its `r_info` precedes the addend.
        let r_info = Rela::r_info(LE, false, 0, layout.program.arch.facts().relative_relocation);
        for &(addend, bound) in &bounds.addends {
            let at = addend.offset(-(size_of_val(&r_info) as i64));
            self.references.push(Patch { at, bytes: Encoded::of(&[bytes_of(&r_info), &values[bound]]) });
        }
    }
}

fn kept_at(layout: &Layout<'_>, address: Addr) -> Kept {
    layout.old_code.reuse.as_ref().map_or(Kept::Everything, |reuse| reuse.kept_at(address))
}

/// Whether the input's instruction at this address will never run there again, so that other code may be there.
fn is_dead(layout: &Layout<'_>, site: Addr) -> bool {
    layout.old_code.reuse.as_ref().is_some_and(|reuse| reuse.dead_unit_at(site).is_some())
}

/// The bytes that lead a reference to its target's new address. `None` if it stays as it is.
fn new_bytes(layout: &Layout<'_>, reference: &Reference) -> Option<Encoded> {
    let (map, &Reference { site, target: old, .. }) = (&layout.map, reference);
    let new = match reference.how {
        How::Call | How::Jump | How::Branch => {
            // The old body of a moved function seldom runs. When it does, it reaches new code through the ports, so it
            // is patched only if its target may be overwritten.
            let is_in_use = map.moved_at(site).is_none_or(|moved| moved.lowered.is_left(site));
            if !is_in_use && kept_at(layout, old) == Kept::Everything {
                return None;
            }
            map.entry_point(old)?
        }
        How::Word { .. } | How::GoOffset | How::Taken(_) => map.pointer(old),
        How::Listed(_) => map.instruction(old),
        _ => return None,
    };
    if new == old.in_output() { None } else { layout.old_code.patcher.retarget(reference, new) }
}

fn patch_in_place(layout: &Layout<'_>, reference: &Reference) -> Option<Patch> {
    if is_dead(layout, reference.site) {
        return None;
    }
    Some(Patch { at: reference.site, bytes: new_bytes(layout, reference)? })
}

fn patches_in_copies(layout: &Layout<'_>, reference: &Reference) -> Vec<Patch<OutAddr>> {
    let mut patches = Vec::new();
    if matches!(reference.how, How::Word { .. })
        && let Some(moved) = layout.map.moved_at(reference.site)
        && let Some(bytes) = new_bytes(layout, reference)
    {
        moved.lowered.code.copies_of(reference.site, |at| patches.push(Patch { at, bytes }));
    }
    patches
}

/// A port from which no jump reaches is left out, and the old code there runs on.
fn port_patches(layout: &Layout<'_>, moved: &Moved) -> impl Iterator<Item = Patch> {
    let is_wanted = move |port: &&Port| match kept_at(layout, port.bytes.start) {
        Kept::Everything => true,
        Kept::EntryPort => port.label == Label(Cfg::ENTRY.0),
        Kept::Nothing => false,
    };
    let ports = moved.lowered.ports.iter().filter(is_wanted);
    ports.filter_map(move |port| {
        Some(Patch { at: port.bytes.start, bytes: layout.old_code.patcher.port_jump(moved, port)? })
    })
}
