//! The changes to old code and data that lead into new code.

use rayon::prelude::*;

use super::{Fate, Layout};
use crate::base::Addr;
use crate::ir::{Encoded, Encoding, LinkKind};
use crate::lift::scratch;
use crate::lift::scratch::Arrival;
use crate::optimize::Moved;
use crate::optimize::lower::Port;
use crate::program::survey::{How, Reference};

#[derive(Clone, Copy)]
pub struct Patch {
    pub at: Addr,
    pub bytes: Encoded,
}

/// Two lists, each in address order. The second is applied last, because a port may cover a patched instruction.
pub fn patches(layout: &Layout<'_>) -> [Vec<Patch>; 2] {
    let survey = layout.program.survey;
    let references = survey.all_references().par_iter().chain(&survey.calls);
    let mut fields: Vec<_> = references.flat_map_iter(|reference| layout.reference_patches(reference)).collect();
    let mut ports: Vec<_> = layout.moved.par_iter().flat_map_iter(|moved| layout.port_patches(moved)).collect();
    fields.extend(layout.bound_patches());
    fields.par_sort_by_key(|patch| patch.at);
    ports.par_sort_by_key(|patch| patch.at);
    [fields, ports]
}

impl Layout<'_> {
    fn reference_patches(&self, reference: &Reference) -> smallvec::SmallVec<[Patch; 1]> {
        let mut patches = smallvec::SmallVec::new();
        let holder = self.moved_at(reference.site);
        let is_in_use = || holder.is_none_or(|holder| holder.lowered.is_left(reference.site));
        let target = match reference.how {
            // The old copy of a moved function seldom runs, and reaches the new code through ports when it does.
            How::Call | How::Jump | How::Branch if is_in_use() || self.fate_at(reference.target) != Fate::Runs => {
                self.copy_of(reference.target).unwrap_or(reference.target)
            }
            How::Word { .. } | How::Taken(_) => self.pointer(reference.target),
            How::Listed(_) => self.instruction(reference.target),
            _ => reference.target,
        };
        if target != reference.target
            && let Some(bytes) = self.retarget(reference, target)
        {
            patches.extend((!self.is_dead(reference.site)).then_some(Patch { at: reference.site, bytes }));
            // An address held in an instruction has been copied along with it.
            if let (Some(holder), How::Word { .. }) = (holder, reference.how) {
                holder.lowered.code.copies_of(reference.site, |at| patches.push(Patch { at, bytes }));
            }
        }
        patches
    }

    /// Where the instruction that was at this address runs now.
    pub fn instruction(&self, address: Addr) -> Addr {
        let mut first = None;
        if let Some(moved) = self.moved_at(address) {
            moved.lowered.code.copies_of(address, |at| first = first.or(Some(at)));
        }
        first.unwrap_or(address)
    }

    fn port_patches<'b>(&'b self, moved: &'b Moved) -> impl Iterator<Item = Patch> + 'b {
        moved.lowered.ports.iter().filter(|port| self.keeps_port(port)).filter_map(|port| self.port_patch(moved, port))
    }

    pub(super) fn port_patch(&self, moved: &Moved, port: &Port) -> Option<Patch> {
        self.port_to(port, moved.lowered.code.address(port.label) + port.skip.into())
    }

    /// `None` if no jump that fits the port reaches.
    pub(super) fn port_to(&self, port: &Port, target: Addr) -> Option<Patch> {
        let (arch, at) = (self.program.arch, port.bytes.start);
        let (template, features) = (arch.jump(), self.program.image.features);
        let encode = |scratch| {
            arch.encode(&Encoding { kind: LinkKind::Jump, template, site: at, target, at_least: 0, scratch, features })
        };
        let entered = at.offset(-i64::from(port.skip));
        let bytes = encode(None).or_else(|| encode(Some(scratch::free_at(self.program, entered, Arrival::Call)?)))?;
        (u64::from(bytes.size()) <= port.bytes.end - at).then_some(Patch { at, bytes })
    }
}
