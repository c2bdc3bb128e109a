//! Weighs the references to a unit: which are labels of its computed gotos, and which keep it from moving.

use super::Lifter;
use super::tables::Jump;
use crate::arch::{Insn, Kind, Operand};
use crate::elf::Evidence;
use crate::ir::cfg::{Cfg, Dest, Exit};
use crate::ir::{Addr, Obstacle, Pin};
use crate::survey::{How, Reference, Usage};

impl Lifter<'_> {
    /// The references to anything but the entry.
    pub(super) fn inner_references(&self) -> impl Iterator<Item = &Reference> {
        let entry = self.program.entry(self.unit);
        self.references.iter().filter(move |it| it.target != entry && self.listing.contains(it.target))
    }

    /// Where an unproved jump might land, and a block should therefore start.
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

    /// The cases of the tables of distances that the unit takes the address of, but that no proof has claimed.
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

    /// Whether old code might be entered at a place that nothing here knows of.
    pub(super) fn has_unknown_labels(&self) -> bool {
        // A label that only code takes may reach an addition through memory, out of the survey's sight.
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

    /// Whether nothing is found by an offset from the entry's address, such as data in the body.
    pub(super) fn entry_follows(&self) -> bool {
        let is_offset =
            |it: &Reference| matches!(it.how, How::Word { .. } | How::Taken(_)) && !self.listing.is_reached(it.target);
        !self.listing.has_unreached() && !self.inner_references().any(is_offset)
    }

    /// Whether the unit's labels can all take their new addresses.
    pub(super) fn labels_follow(&self) -> bool {
        let image = self.program.image;
        // In position-independent code the loader's relocations list every stored label.
        let all_known = image.has_relocations || image.is_position_independent();
        let anchored_here =
            self.jumps.values().filter_map(Jump::table).any(|table| self.listing.contains(table.dispatch.anchor));
        let follows = |it: &Reference| match it.how {
            _ if !self.listing.is_reached(it.target) => true,
            How::Word { .. } => it.len > 0,
            How::Taken(usage) => usage == Usage::Kept && it.len > 0 && self.frame.is_some(),
            How::Maybe | How::Unexplained | How::Export => false,
            _ => true,
        };
        all_known
            && self.has_unproved_jump()
            && !anchored_here
            && !self.has_unknown_labels()
            && self.inner_references().all(follows)
    }

    /// Finds anything that makes the unit's own address matter to it.
    pub(super) fn check(&self, cfg: &Cfg) -> Result<(), Pin> {
        let entry = self.program.entry(self.unit);
        self.check_is_code(cfg)?;
        for call in cfg.sites.iter().map(|site| site.insn).filter(|insn| insn.kind == Kind::Call) {
            if call.target != entry && self.listing.contains(call.target) {
                return Err(Obstacle::CallsOwnBody.at(call.addr));
            } else if self.program.callee(call.target).splits_stack {
                return Err(Obstacle::SplitStack.at(call.addr));
            }
        }
        self.check_ranges(cfg)?;
        let (has_gotos, tables) = (self.has_unproved_jump(), || self.jumps.values().filter_map(Jump::table));
        let is_in_table = |site: Addr| {
            tables().any(|it| site - it.dispatch.table < u64::from(it.len) * u64::from(it.dispatch.entry.bits / 8))
        };
        let is_anchor = |label: Addr| tables().any(|it| it.dispatch.anchor == label);
        let is_return_address = |label: Addr| self.listing.before(label).is_some_and(Insn::is_call);
        let pad_start = |target: Addr| target - entry < cfg.blocks[0].prefix.into();
        for it in &self.references {
            let obstacle = match it.how {
                How::Pins(why) if self.listing.is_code(it.target) => why,
                _ if !self.listing.is_reached(it.target) => continue,
                How::Taken(Usage::Dereferenced) => Obstacle::ReadAsData,
                How::TracingPad if !pad_start(it.target) => Obstacle::TracingPad,
                _ if it.target == entry => continue,
                // Speculative load hardening compares each return address with such a label.
                How::Taken(_) | How::Word { .. } | How::Maybe
                    if self.is_own(it)
                        && is_return_address(it.target)
                        && !is_anchor(it.target)
                        && !is_in_table(it.site) =>
                {
                    Obstacle::InteriorReference
                }
                How::Word { ordinary: true } if has_gotos || is_in_table(it.site) => continue,
                // This keeps its value: it is a base for finding other things, or an anchor in old code.
                How::Taken(Usage::Arithmetic) if self.is_own(it) => continue,
                How::Taken(Usage::Kept) if self.is_own(it) && (has_gotos || is_anchor(it.target)) => continue,
                How::Word { .. } | How::Taken(_) | How::Export | How::Unexplained => Obstacle::InteriorReference,
                _ => continue,
            };
            return Err(obstacle.at(it.target));
        }
        Ok(())
    }

    /// Code that runs on into a plain label whose address is taken may be a range that a signal handler tests for.
    fn check_ranges(&self, cfg: &Cfg) -> Result<(), Pin> {
        let (functions, survey) = (self.program.functions, self.program.survey);
        for block in cfg
            .blocks
            .iter()
            .filter(|block| matches!(block.exit, Exit::FallThrough | Exit::Branch) && !block.last.is_call())
        {
            let end = block.end();
            let is_label =
                functions.starting_at(end).is_some_and(|next| functions.get(next).evidence == Evidence::Label);
            if is_label
                && !self.listing.contains(end)
                && survey.references_at(end).iter().any(|it| !it.is_transfer() && !self.is_own(it))
            {
                return Err(Obstacle::InteriorReference.at(end));
            }
        }
        Ok(())
    }

    /// Assembly puts data under labels, and even under function symbols.
    fn check_is_code(&self, cfg: &Cfg) -> Result<(), Pin> {
        let leader = self.program.survey.units.leader(self.unit);
        let function = self.program.functions.get(leader);
        let is_entered = self.program.survey.behaviour(leader).is_called
            || self.program.survey.references_at(function.start).iter().any(|it| it.is_transfer() && it.len > 0);
        let runs_off = cfg.blocks.iter().any(|block| {
            let leaves = matches!(cfg.edges(block).last().map(|edge| edge.to), Some(Dest::Outside(_)));
            matches!(block.exit, Exit::FallThrough | Exit::Branch)
                && leaves
                && cfg.calls(block).next().is_none()
                && block.last.kind != Kind::Breakpoint
        });
        let strays = cfg
            .sites
            .iter()
            .any(|site| site.insn.kind == Kind::Call && self.program.functions.around(site.insn.target).is_none());
        let looks_whole = function.evidence == Evidence::Symbol && !runs_off && !strays;
        if function.fde.is_some() || is_entered || looks_whole {
            Ok(())
        } else {
            Err(Obstacle::MayBeData.at(function.start))
        }
    }
}
