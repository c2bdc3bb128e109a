//! Gives each fragment an address, for the sizes that its links have so far.

use std::ops::Range;

use rayon::prelude::*;

use super::old_code::entry_alignment;
use super::packing::Packer;
use super::regions::Demand;
use super::{AddressMap, Regions};
use crate::base::OutAddr;
use crate::ir::code::{CACHE_LINE, Temperature};
use crate::optimize::lower::Lowered;
use crate::optimize::{FragmentId, FragmentOrder};
use crate::options::{JumpTables, Options};

/// How many starts are tried for a fragment, to keep its fragile links off the addresses that a CPU erratum affects.
const MOST_STARTS_TRIED: u64 = 32;
/// Each copy of a jump table starts on a multiple of the widest entry.
const TABLE_ALIGNMENT: u64 = 8;

pub(super) struct Placer<'a> {
    pub regions: Regions,
    order: FragmentOrder,
    alignments: Alignments<'a>,
    demand: Demand,
    packer: Packer,
}

/// The rules for where a fragment may start.
pub(super) struct Alignments<'a> {
    /// For each moved unit, what its entry must be a multiple of.
    entries: Vec<u32>,
    options: &'a Options,
}

impl<'a> Placer<'a> {
    pub fn new(
        map: &AddressMap<'_>,
        order: FragmentOrder,
        regions: Regions,
        demand: Demand,
        options: &'a Options,
    ) -> Self {
        // A copy that stands for several identical units must suit them all.
        let entries =
            map.moved().par_iter().map(|moved| moved.units().map(|unit| entry_alignment(map, unit)).fold(1, u32::max));
        let alignments = Alignments { entries: entries.collect(), options };
        Self { packer: Packer::new(regions.keeps_hot_apart), regions, order, alignments, demand }
    }

    /// `free` lists the old code that may be overwritten. What does not fit there goes in the new segment.
    pub fn assign_addresses(&mut self, map: &mut AddressMap<'_>, free: Vec<Range<OutAddr>>) {
        let previous = map.take_order();
        let mut unplaced = self.order.clone();
        self.packer.fill(map, &self.alignments, free, &previous, &mut unplaced);

        let mut temperatures = [Temperature::Hot, Temperature::Warm, Temperature::Cold];
        if self.alignments.options.placement.hot_at_end {
            temperatures.reverse();
        }
        let mut next = self.regions.code.start;
        for temperature in temperatures {
            let start = self.regions.start_of(temperature, next);
            next = start;
            for &id in &unplaced[temperature as usize] {
                let range = self.alignments.fit(map, id, next);
                map.put(id, range.start);
                next = range.end;
            }
            self.regions.set(temperature, start..next);
        }
        self.regions.place_rest(next, &self.demand);
    }
}

impl Alignments<'_> {
    /// Where a fragment and its trailer would lie if the code before it ended at `next`.
    pub fn fit(&self, map: &AddressMap<'_>, id @ (owner, index): FragmentId, next: OutAddr) -> Range<OutAddr> {
        let (arch, fragment, size) = (map.program.arch, map.fragment(id), map.size_of(id));
        let Lowered { code, fragile, .. } = &map.moved()[owner as usize].lowered;
        let is_entry = index == 0;
        let needed = if is_entry { self.entries[owner as usize] } else { arch.facts().code_alignment };
        let alignment = u64::from(needed).max(fragment.alignment);
        let mut start = next.align_up(alignment);

        // Starting a hot function on a cache line is worth some padding, but never more than the code itself takes.
        let preferred = next.align_up(self.options.align_functions.into());
        let worth =
            fragment.entry_padding.filter(|_| self.options.align_functions == CACHE_LINE).map_or(size, u64::from);
        let most_padding = worth.min(self.options.align_functions_max_bytes.into());
        if is_entry && fragment.temperature == Temperature::Hot && preferred - next <= most_padding {
            start = start.max(preferred);
        }

        let size = size + u64::from(fragment.trailer);
        let Some(erratum) = arch.capabilities().erratum else { return start..start + size };

        // The whole fragment moves to avoid a hazardous address. Padding one link could move a later one onto another.
        let offsets = fragile
            .iter()
            .filter(|link| fragment.links.contains(link))
            .map(|&link| code.link_address(fragment, link as usize) - fragment.address);
        let is_safe = |start: &OutAddr| !offsets.clone().any(|offset| erratum.is_hazardous(*start + offset));
        let start = (0..MOST_STARTS_TRIED).map(|step| start + step * alignment).find(is_safe).unwrap_or(start);
        start..start + size
    }
}

/// Gives each copy of a jump table its offset among them all, and returns their total size.
pub(super) fn place_jump_tables(map: &mut AddressMap<'_>, how: JumpTables) -> u64 {
    let entry_fragments = map.order().iter().filter(|&&(_, index)| index == 0);
    let mut owners: Vec<_> = entry_fragments.map(|&(owner, _)| owner as usize).collect();
    if how == JumpTables::InOrder {
        owners.sort_unstable();
    }
    let mut end = 0;
    for goes_first in [true, false] {
        for &owner in &owners {
            for table in &mut map.moved_mut()[owner].lowered.tables {
                if goes_first == (table.is_used || how != JumpTables::ByUse) {
                    table.offset = end;
                    end = (end + u64::from(table.len) * table.dispatch.copy_width()).next_multiple_of(TABLE_ALIGNMENT);
                }
            }
        }
    }
    end
}
