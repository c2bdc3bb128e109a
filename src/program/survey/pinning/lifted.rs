//! The rules that need a unit's control-flow graph, which lifting applies to each unit that it is asked to move.

use crate::base::{Addr, UnitId};
use crate::ir::cfg::{Cfg, Dest, Exit};
use crate::ir::{Kind, Obstacle, Pin};
use crate::program::elf::{Evidence, Functions};
use crate::program::survey::{How, Reference, Survey, Usage};

/// What lifting has learnt of a unit, besides its graph.
pub trait Lifted {
    /// Whether the address lies in one of the unit's functions.
    fn contains(&self, address: Addr) -> bool;
    /// Whether a reachable instruction starts here.
    fn is_reached(&self, address: Addr) -> bool;
    /// Whether this byte is part of a reachable instruction.
    fn is_code(&self, address: Addr) -> bool;
    fn follows_call(&self, address: Addr) -> bool;
    /// Whether it has an indirect jump that is not a switch with a proved table.
    fn has_unproved_jump(&self) -> bool;
    /// Whether the word at this place is an entry of one of its proved tables.
    fn is_in_table(&self, place: Addr) -> bool;
    /// Whether the entries of one of its proved tables are distances from this label.
    fn is_anchor(&self, label: Addr) -> bool;
    /// The references to all of its functions.
    fn references(&self) -> &[Reference];
}

struct Rules<'a, L> {
    functions: &'a Functions,
    survey: &'a Survey,
    unit: UnitId,
    cfg: &'a Cfg,
    lifted: &'a L,
}

pub fn check(functions: &Functions, survey: &Survey, unit: UnitId, cfg: &Cfg, lifted: &impl Lifted) -> Result<(), Pin> {
    let rules = Rules { functions, survey, unit, cfg, lifted };
    rules.is_code()?;
    rules.calls()?;
    rules.runs_into_label()?;
    lifted.references().iter().try_for_each(|reference| match rules.obstacle_from(reference) {
        Some(obstacle) => Err(obstacle.at(reference.target)),
        None => Ok(()),
    })
}

impl<L: Lifted> Rules<'_, L> {
    fn entry(&self) -> Addr {
        self.cfg.block(Cfg::ENTRY).start
    }

    /// Assembly puts data under labels, and even under function symbols.
    fn is_code(&self) -> Result<(), Pin> {
        let (cfg, leader) = (self.cfg, self.survey.units.leader(self.unit));
        let function = self.functions.get(leader);
        let is_entered = || {
            self.survey.behaviour(leader).is_called
                || self.survey.references_at(function.start).iter().any(|it| it.is_transfer() && it.len > 0)
        };
        let runs_off_end = || {
            cfg.blocks.iter().any(|block| {
                let leaves = matches!(cfg.edges(block).last().map(|edge| edge.to), Some(Dest::Outside(_)));
                matches!(block.exit, Exit::FallThrough | Exit::Branch)
                    && leaves
                    && cfg.calls(block).next().is_none()
                    && block.last.kind != Kind::Breakpoint
            })
        };
        let calls_nowhere = || {
            cfg.sites
                .iter()
                .any(|site| site.insn.kind == Kind::Call && self.functions.around(site.insn.target).is_none())
        };
        let looks_whole = || function.evidence == Evidence::Symbol && !runs_off_end() && !calls_nowhere();
        if function.fde.is_some() || is_entered() || looks_whole() {
            Ok(())
        } else {
            Err(Obstacle::MayBeData.at(function.start))
        }
    }

    /// Some calls are made for the sake of their return address.
    fn calls(&self) -> Result<(), Pin> {
        for call in self.cfg.sites.iter().map(|site| site.insn).filter(|insn| insn.kind == Kind::Call) {
            let callee = self.survey.callee(self.functions, call.target);
            if call.target != self.entry() && self.lifted.contains(call.target) {
                return Err(Obstacle::CallsOwnBody.at(call.addr));
            } else if callee.splits_stack {
                return Err(Obstacle::SplitStack.at(call.addr));
            } else if callee.reads_return_site {
                return Err(Obstacle::DataAfterCall.at(call.addr));
            }
        }
        Ok(())
    }

    /// Code that runs on into a plain label whose address is taken may be a range that a signal handler tests for.
    fn runs_into_label(&self) -> Result<(), Pin> {
        for block in &self.cfg.blocks {
            let end = block.end();
            let runs_on = matches!(block.exit, Exit::FallThrough | Exit::Branch) && !block.last.is_call();
            let is_label = || {
                self.functions.starting_at(end).is_some_and(|next| self.functions.get(next).evidence == Evidence::Label)
            };
            let is_taken =
                || self.survey.references_at(end).iter().any(|it| !it.is_transfer() && !self.lifted.contains(it.site));
            if runs_on && !self.lifted.contains(end) && is_label() && is_taken() {
                return Err(Obstacle::InteriorReference.at(end));
            }
        }
        Ok(())
    }

    fn obstacle_from(&self, reference: &Reference) -> Option<Obstacle> {
        let (lifted, &Reference { target, site, how, .. }) = (self.lifted, reference);
        let is_own = lifted.contains(site);
        match how {
            How::Pins(why) if lifted.is_code(target) => Some(why),
            _ if !lifted.is_reached(target) => None,
            How::Taken(Usage::Dereferenced) => Some(Obstacle::ReadAsData),
            How::Listed(table)
                if table.obstacle_outside_prefix().is_some()
                    && target - self.entry() >= self.cfg.block(Cfg::ENTRY).prefix.into() =>
            {
                table.obstacle_outside_prefix()
            }
            _ if target == self.entry() => None,
            // Speculative load hardening compares each return address with such a label.
            How::Taken(_) | How::Word { .. } | How::Maybe
                if is_own && lifted.follows_call(target) && !lifted.is_anchor(target) && !lifted.is_in_table(site) =>
            {
                Some(Obstacle::InteriorReference)
            }
            // The label of a computed goto, or a case of a switch.
            How::Word { ordinary: true } if lifted.has_unproved_jump() || lifted.is_in_table(site) => None,
            How::Taken(Usage::Kept) if is_own && (lifted.has_unproved_jump() || lifted.is_anchor(target)) => None,
            // This keeps its value: it is a base for finding other things, or an anchor in old code.
            How::Taken(Usage::Arithmetic) if is_own => None,
            How::Word { .. } | How::Taken(_) | How::Export | How::Unexplained => Some(Obstacle::InteriorReference),
            _ => None,
        }
    }
}
