//! Puts the fragments in order, and gives each an address for the sizes that its links have so far.

use std::ops::Range;

use super::{Demand, Layout, Temperature};
use crate::base::Addr;
use crate::optimize::lower::Lowered;
use crate::optimize::{FragmentId, FragmentOrder};
use crate::options::Options;

const NUDGE_LIMIT: u64 = 32;

/// What stays the same from one round of relaxation to the next.
pub(super) struct Plan<'a> {
    /// The fragments of each temperature, in order.
    pub groups: FragmentOrder,
    /// What each unit's entry must be a multiple of.
    pub alignments: Vec<u32>,
    pub demand: Demand,
    pub options: &'a Options,
}

impl Layout<'_> {
    pub(super) fn size_of(&self, (owner, fragment): FragmentId) -> u64 {
        let code = &self.moved[owner as usize].lowered.code;
        code.size(&code.fragments[fragment as usize])
    }

    pub(super) fn assign_addresses(&mut self, plan: &Plan<'_>) {
        let mut temperatures = [Temperature::Hot, Temperature::Warm, Temperature::Cold];
        if plan.options.placement.hot_at_end {
            temperatures.reverse();
        }
        let placed = std::mem::take(&mut self.order);
        let groups = self.pack_old_text(plan, &placed);
        let mut next = self.regions.code.start;
        for temperature in temperatures {
            let start = self.regions.start_of(temperature, next);
            next = start;
            for &id in &groups[temperature as usize] {
                let range = self.fit(id, next, plan);
                self.put(id, range.start);
                next = range.end;
            }
            self.regions.set(temperature, start..next);
        }
        self.regions.follow(next, &plan.demand);
    }

    /// Where a fragment would lie if it came after `next`.
    pub(super) fn fit(&self, id @ (owner, fragment): FragmentId, next: Addr, plan: &Plan<'_>) -> Range<Addr> {
        let (arch, options, size) = (self.program.arch, plan.options, self.size_of(id));
        let Lowered { code, fragile, .. } = &self.moved[owner as usize].lowered;
        let placed = &code.fragments[fragment as usize];
        let needed = if fragment == 0 { plan.alignments[owner as usize] } else { arch.facts().code_alignment };
        let alignment = u64::from(needed).max(placed.alignment);
        let mut start = next.align_up(alignment);
        // Starting on a cache line is worth some padding, but never more than the code itself takes.
        let preferred = next.align_up(options.align_functions.into());
        let is_hot = fragment == 0 && placed.temperature == Temperature::Hot;
        if is_hot && preferred - next <= size.min(options.align_functions_max_bytes.into()) {
            start = start.max(preferred);
        }
        // Nudging a fragment is free, and settles at once. Padding a link would move all later ones into trouble.
        let offsets = fragile
            .iter()
            .filter(|link| placed.links.contains(link))
            .map(|&link| code.link_address(placed, link as usize) - placed.address);
        if let Some(erratum) = arch.capabilities().erratum {
            let mut nudges = (0..NUDGE_LIMIT).map(|nudge| start + nudge * alignment);
            start = nudges
                .find(|&start| !offsets.clone().any(|offset| erratum.is_hazardous(start + offset)))
                .unwrap_or(start);
        }
        start..start + size
    }

    pub(super) fn put(&mut self, id @ (owner, fragment): FragmentId, start: Addr) {
        let moved = &mut self.moved[owner as usize];
        moved.lowered.code.fragments[fragment as usize].address = start;
        if fragment == 0 {
            let leader = self.program.survey.units.leader(moved.unit);
            self.entries[leader.index()] = Some((self.program.entry(moved.unit), start));
        }
        self.order.push(id);
    }
}
