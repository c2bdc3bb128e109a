//! Finds which references to a unit are the labels of its computed gotos, and whether those references can be
//! redirected to the new code.

use super::Lifter;
use super::tables::Jump;
use crate::base::Addr;
use crate::ir::{Insn, Operand};
use crate::program::survey::pinning::lifted::Lifted;
use crate::program::survey::{How, Reference, Usage};

impl Lifter<'_> {
    /// The references to any address in the unit other than its entry.
    pub(super) fn inner_references(&self) -> impl Iterator<Item = &Reference> {
        let entry = self.program.entry(self.unit);
        self.references.iter().filter(move |it| it.target != entry && self.listing.contains(it.target))
    }

    /// The addresses where an unproved indirect jump might land, each of which must start a block.
    pub(super) fn labels(&self) -> Vec<Addr> {
        if !self.has_unproved_jump() {
            return Vec::new();
        }
        let is_label = |it: &&Reference| match it.how {
            How::Word { ordinary } => ordinary,
            How::Taken(usage) => usage == Usage::Kept && self.is_own(it),
            How::Maybe => !self.program.image.has_relocations,
            _ => false,
        };
        let referenced = self.inner_references().filter(is_label);
        let mut labels: Vec<_> =
            referenced.map(|it| it.target).filter(|&target| self.listing.is_boundary(target)).collect();
        labels.extend(self.unproved_table_targets());
        labels
    }

    /// The likely cases of jump tables that were not proved. Each data address that the unit takes, other than a proved
    /// table's, is read as a table of 32-bit offsets from itself, for as long as the entries lead into the unit.
    pub(super) fn unproved_table_targets(&self) -> Vec<Addr> {
        let reached = self.listing.insns.iter().zip(&self.listing.states).filter(|(_, state)| state.reached);
        let mut bases: Vec<_> =
            reached.filter(|(insn, _)| insn.operand == Operand::Address).map(|(insn, _)| insn.target).collect();
        bases.sort_unstable();
        bases.dedup();
        for table in self.jumps.values().filter_map(Jump::table) {
            bases.retain(|&base| base != table.dispatch.table);
        }
        let image = self.program.image;
        let cases = bases.into_iter().filter(|base| !self.program.functions.span.contains(base)).flat_map(|base| {
            (0..(self.program.survey.next_base(base) - base) / 4)
                .map_while(move |index| Some(base.offset((image.word(base + index * 4, 4)? as i32).into())))
                .take_while(|&target| self.listing.contains(target) || self.listing.contains(target.offset(-1)))
        });
        cases.filter(|&target| self.listing.is_boundary(target)).collect()
    }

    /// Whether an indirect jump might enter the old code at an address that is not a known label.
    pub(super) fn has_unknown_labels(&self) -> bool {
        // A label that code takes, and no data holds, may be the base of label arithmetic. It could be spilled to
        // memory before the addition, where the survey cannot follow it.
        let is_stored =
            |label| self.program.survey.references_at(label).iter().any(|it| matches!(it.how, How::Word { .. }));
        let anchors = self.references.iter().any(|it| it.how == How::Taken(Usage::Arithmetic) && self.is_own(it))
            || self
                .inner_references()
                .any(|it| it.how == How::Taken(Usage::Kept) && self.is_own(it) && !is_stored(it.target));
        let takes_label =
            self.inner_references().any(|it| matches!(it.how, How::Taken(_) | How::Word { .. } | How::Maybe));
        let has_unreached = !self.jumps.is_empty() && self.listing.has_unreached();
        self.jumps.values().any(|jump| match jump {
            Jump::Table(table) => table.may_leave() && has_unreached,
            Jump::Plain => anchors || (takes_label && has_unreached),
            Jump::Computed | Jump::Refuted => anchors || takes_label || has_unreached,
        })
    }

    /// Whether pointers to the entry can take its new address. They cannot if the program may find something, such as
    /// data in the body, at an offset from the entry.
    pub(super) fn entry_follows(&self) -> bool {
        let is_offset =
            |it: &Reference| matches!(it.how, How::Word { .. } | How::Taken(_)) && !self.listing.is_reached(it.target);
        !self.listing.has_unreached() && !self.inner_references().any(is_offset)
    }

    /// Whether all references to the unit's labels can be redirected to the new code. Either all are or none is, since
    /// a program may compare or subtract labels.
    pub(super) fn labels_follow(&self) -> bool {
        let anchored_here =
            self.jumps.values().filter_map(Jump::table).any(|table| self.listing.contains(table.dispatch.anchor));
        let follows = |it: &Reference| match it.how {
            _ if !self.listing.is_reached(it.target) => true,
            How::Word { .. } => it.len > 0,
            How::Taken(usage) => usage == Usage::Kept && it.len > 0 && self.frame.is_some(),
            How::Maybe | How::Unexplained | How::Export => false,
            _ => true,
        };
        self.program.image.shows_addresses()
            && self.has_unproved_jump()
            && !anchored_here
            && !self.has_unknown_labels()
            && self.inner_references().all(follows)
    }
}

impl Lifted for Lifter<'_> {
    fn contains(&self, address: Addr) -> bool {
        self.listing.contains(address)
    }

    fn is_reached(&self, address: Addr) -> bool {
        self.listing.is_reached(address)
    }

    fn is_code(&self, address: Addr) -> bool {
        self.listing.is_code(address)
    }

    fn follows_call(&self, address: Addr) -> bool {
        self.listing.before(address).is_some_and(Insn::is_call)
    }

    fn has_unproved_jump(&self) -> bool {
        self.jumps.values().any(|jump| jump.table().is_none())
    }

    fn is_in_table(&self, place: Addr) -> bool {
        let mut tables = self.jumps.values().filter_map(Jump::table);
        tables.any(|it| place - it.dispatch.table < u64::from(it.len) * u64::from(it.dispatch.entry.bits / 8))
    }

    fn is_anchor(&self, label: Addr) -> bool {
        self.jumps.values().filter_map(Jump::table).any(|table| table.dispatch.anchor == label)
    }

    fn references(&self) -> &[Reference] {
        &self.references
    }
}
