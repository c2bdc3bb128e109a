//! Finds a unit's ports: the places where its old code can be patched with a jump to its new code.
//!
//! Old code must stay runnable, so a patch may cover only bytes that no other jump or pointer lands on. If the entry is
//! the only way into the unit, the patch there makes the rest of the old body dead, and the targets of the body's own
//! jumps no longer count.

use std::ops::Range;

use super::Lifter;
use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Cfg, EntryKind, Port, Table};
use crate::program::survey::How;
use crate::program::survey::pinning::lifted::Lifted as _;

/// The most bytes that a port needs on any target. The search for patchable bytes stops here.
const LONGEST_PORT: u64 = 16;

impl Lifter<'_> {
    pub(super) fn ports(&self, cfg: &Cfg) -> Vec<Port> {
        let program = self.program;
        let entry = program.entry(self.unit);
        // A cold part whose parent was not found gets no ports. Its landing pads are listed in the parent's exception
        // table, so they are unknown here, and a patch might cover one.
        let is_function = self.frame.as_ref().is_none_or(|frame| frame.is_fresh_at(entry))
            || program.survey.behaviour(program.survey.units.leader(self.unit)).is_called;
        if !is_function {
            return Vec::new();
        }
        let unknown_labels = self.has_unknown_labels();
        let body_may_run = unknown_labels || self.has_other_ways_in(cfg) || cfg.tables.iter().any(Table::may_leave);

        // The addresses that something may still land on, which a patch must stop short of.
        let mut taken: Vec<_> = self.references.iter().filter(|it| !it.is_listed()).collect();
        taken.retain(|it| body_may_run || !matches!(it.how, How::Word { .. }) || !self.listing.is_reached(it.target));
        let mut taken: Vec<_> = taken.into_iter().map(|it| it.target).collect();
        taken.extend(cfg.edges.iter().filter(|edge| edge.to.block().is_none()).map(|edge| cfg.address(edge.to)));
        taken.sort_unstable();

        let is_redirected = |start: Addr| {
            let references = program.survey.references_at(start);
            cfg.labels_follow
                && !references.is_empty()
                && references.iter().all(|it| matches!(it.how, How::Word { .. } | How::Taken(_)))
        };
        let wanted = |&id: &BlockId| {
            let block = cfg.block(id);
            id == Cfg::ENTRY || (block.entry_kind == EntryKind::Open && !unknown_labels && !is_redirected(block.start))
        };
        let ports = cfg.ids().filter(wanted).filter_map(|block| {
            let first = self.listing.find(cfg.block(block).start)?;
            let pad = Some(&self.listing.insns[first]).filter(|insn| insn.is_landing_pad());
            let first = if pad.is_some() { self.listing.after(first)? } else { first };
            let start = self.listing.insns[first].addr;
            if pad.is_some() && self.listing.states[first].starts_block {
                return None;
            }
            let end =
                if unknown_labels { self.listing.insns[first].end() } else { self.unentered_end(first, body_may_run) };
            let next_taken = taken.get(taken.partition_point(|&address| address <= cfg.block(block).start));
            let end = next_taken.map_or(end, |&next| next.clamp(start, end));
            Some(Port { block, skip: pad.map_or(0, |pad| pad.len), room: (end - start).min(LONGEST_PORT) as u8 })
        });
        ports.collect()
    }

    /// Whether control may get into the old body other than through the entry.
    fn has_other_ways_in(&self, cfg: &Cfg) -> bool {
        let entered_inside = cfg.blocks[1..].iter().any(|block| block.entry_kind == EntryKind::Open)
            || self.inner_references().any(|it| matches!(it.how, How::Maybe | How::TableEntry | How::Taken(_)));
        let jumps_inside = self.has_unproved_jump() && !cfg.tables.is_empty();
        self.listing.has_unreached() || entered_inside || jumps_inside
    }

    /// The bytes that the entry's port may cover, if new code is to jump to old blocks in place of copying them. That is
    /// safe only if control arrives in the old body at known block starts alone, and no old jump lands within the port.
    pub(super) fn unentered(&self, cfg: &Cfg) -> Option<Range<Addr>> {
        let [port @ Port { block: Cfg::ENTRY, .. }] = cfg.ports[..] else { return None };
        let start = cfg.block(Cfg::ENTRY).start + port.skip.into();
        let is_traced = self.references.iter().any(|it| it.is_listed());
        let is_plain =
            !(is_traced || self.listing.has_overlaps() || self.has_unknown_labels() || self.has_other_ways_in(cfg));
        is_plain.then_some(start..self.unentered_end(self.listing.find(start)?, true))
    }

    /// The end of the run of code and padding that starts with instruction `first`, and that no jump of the old body
    /// lands in. If the old body cannot run, its jumps are ignored.
    fn unentered_end(&self, first: usize, body_may_run: bool) -> Addr {
        let listing = &self.listing;
        let start = listing.insns[first].addr;
        let Some(id) = self.program.functions.around(start) else { return start };
        let function = self.program.functions.get(id);
        let mut index = first;
        loop {
            let insn = &listing.insns[index];
            // A jump that skips a prefix, such as `lock`, lands inside an instruction.
            let inside = (1..insn.len.into())
                .map(|offset| insn.addr + offset)
                .find(|&at| body_may_run && listing.is_reached(at));
            let next = listing.after(index).filter(|_| insn.end() < function.end);
            match next {
                _ if inside.is_some() => return inside.unwrap_or(start),
                None if self.program.survey.behaviour(id).is_padded && insn.end() == function.end => {
                    return function.limit;
                }
                Some(next) if insn.end() - start < LONGEST_PORT => {
                    let state = listing.states[next];
                    let is_free = if state.reached {
                        !(body_may_run && state.is_target)
                    } else {
                        listing.is_padding(&listing.insns[next])
                    };
                    if !is_free {
                        return insn.end();
                    }
                    index = next;
                }
                _ => return insn.end(),
            }
        }
    }
}
