//! Finds where old code can be patched with a jump to new code.
//!
//! Old code must stay runnable, so a patch may cover only bytes that nothing else lands on. If the entry is the only
//! way in, the patch itself makes the old body dead, and the body's own jumps do not count.

use super::Lifter;
use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Cfg, EntryKind, Port, Table};
use crate::program::survey::How;
use crate::program::survey::pinning::lifted::Lifted as _;

/// No jump needs more.
const MOST_ROOM: u64 = 16;

impl Lifter<'_> {
    pub(super) fn ports(&self, cfg: &Cfg) -> Vec<Port> {
        let program = self.program;
        let entry = program.entry(self.unit);
        // A lone cold part's landing pads are listed by its parent, and so are not known here.
        let is_function = self.frame.as_ref().is_none_or(|frame| frame.is_fresh_at(entry))
            || program.survey.behaviour(program.survey.units.leader(self.unit)).is_called;
        if !is_function {
            return Vec::new();
        }
        let unknown_labels = self.has_unknown_labels();
        let body_may_run = unknown_labels || self.has_other_ways_in(cfg) || cfg.tables.iter().any(Table::may_leave);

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
            Some(Port { block, skip: pad.map_or(0, |pad| pad.len), room: (end - start).min(MOST_ROOM) as u8 })
        });
        ports.collect()
    }

    fn has_other_ways_in(&self, cfg: &Cfg) -> bool {
        let entered_inside = cfg.blocks[1..].iter().any(|block| block.entry_kind == EntryKind::Open)
            || self.inner_references().any(|it| matches!(it.how, How::Maybe | How::TableEntry | How::Taken(_)));
        let jumps_inside = self.has_unproved_jump() && !cfg.tables.is_empty();
        self.listing.has_unreached() || entered_inside || jumps_inside
    }

    /// Old blocks can be run at will if control arrives only at their starts, and none jumps into the entry's port.
    pub(super) fn old_body_from(&self, cfg: &Cfg) -> Option<Addr> {
        let [port @ Port { block: Cfg::ENTRY, .. }] = cfg.ports[..] else { return None };
        let start = cfg.block(Cfg::ENTRY).start + port.skip.into();
        let end = start + port.room.min(self.program.port_size()?).into();
        let is_traced = self.references.iter().any(|it| it.is_listed());
        let is_plain =
            !(is_traced || self.listing.has_overlaps() || self.has_unknown_labels() || self.has_other_ways_in(cfg));
        (is_plain && end <= self.unentered_end(self.listing.find(start)?, true)).then_some(end.max(start + 1))
    }

    /// The end of the run of code and padding from `first` that no jump of the old body lands in.
    fn unentered_end(&self, first: usize, body_may_run: bool) -> Addr {
        let listing = &self.listing;
        let start = listing.insns[first].addr;
        let Some(id) = self.program.functions.around(start) else { return start };
        let function = self.program.functions.get(id);
        let mut index = first;
        loop {
            let insn = &listing.insns[index];
            // A jump past a prefix lands inside an instruction.
            let inside = (1..insn.len.into())
                .map(|offset| insn.addr + offset)
                .find(|&at| body_may_run && listing.is_reached(at));
            let next = listing.after(index).filter(|_| insn.end() < function.end);
            match next {
                _ if inside.is_some() => return inside.unwrap_or(start),
                None if self.program.survey.behaviour(id).is_padded && insn.end() == function.end => {
                    return function.limit;
                }
                Some(next) if insn.end() - start < MOST_ROOM => {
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
