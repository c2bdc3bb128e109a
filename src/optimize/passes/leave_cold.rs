//! Saves the copy of cold blocks, by running them where they are.
//!
//! New code branches to such a block's old address. Wherever that leads on to a block that has moved, a port brings
//! control back, so a block can be left only if each of its successors is left too, or has room for a port. Where old
//! and new code may be too far apart for a direct jump, each block that control crosses to also needs a dead register.

use crate::base::{BlockId, OutAddr, UnitId};
use crate::ir::cfg::{Arrangement, Block, Cfg, Dest, EntryKind, Exit, Port, Provenance};
use crate::ir::{Encoding, LinkKind};
use crate::lift::scratch::{self, Arrival};
use crate::options::{HugePages, Options, SplitStrategy};
use crate::program::Program;
use crate::program::hot_bounds::Bounds;

/// Cold blocks stay at their old address only if a unit has this many bytes of them. For fewer, the extra jumps cost more
/// than the copy.
const LEAST_BYTES: u64 = 128;
/// If less code than this moves in all, the copies of its cold blocks add too little to the file to be worth saving.
const LEAST_MOVED: u64 = 256 << 10;
/// From this much moved code on, hot code may be aligned for huge pages even if no option asks for that.
const LEAST_ALIGNED: u64 = 1 << 20;
/// The most padding that any alignment puts before new code.
const MOST_PADDING: u64 = 32 << 20;

/// Says that cold blocks may stay at their old addresses, and guesses where the new code that they lead to will be.
///
/// Too near a guess costs only speed. Placement makes a unit again in one piece if its jumps do not reach, and where a
/// port is left out, the old code runs on.
#[derive(Clone, Copy)]
pub struct ColdInPlace {
    new_code_start: OutAddr,
    new_code_size: u64,
}

/// A jump between a unit's old code and its new code.
#[derive(Clone, Copy)]
struct Crossing {
    size: u8,
    needs_scratch: bool,
}

impl ColdInPlace {
    /// Unless the options say otherwise, cold blocks are copied if the output has source lines. Left where they are, they
    /// would lie below their function's entry, and gdb moves a breakpoint on such a line up to the entry.
    pub fn choose(program: Program<'_>, selected: &[UnitId], options: &Options) -> Option<Self> {
        let (how, image) = (options.split?, program.image);
        let moved: u64 = selected.iter().map(|&unit| program.size(unit)).sum();
        let keeps_lines = image.has_lines && options.debug_info.is_some();
        let may_leave = matches!(how.strategy, SplitStrategy::Profile | SplitStrategy::CallDistance)
            && !options.reuses_old_text()
            && !how.copies_cold.unwrap_or(keeps_lines || moved < LEAST_MOVED);
        may_leave.then(|| {
            let padding = if moved >= LEAST_ALIGNED || asks_for_alignment(program, options) { MOST_PADDING } else { 0 };
            let before = padding + if options.placement.hot_at_end { moved } else { 0 };
            Self { new_code_start: image.end().in_output() + before, new_code_size: moved }
        })
    }

    /// Improves the guess, from the graphs of all units that have a profile.
    pub fn knowing<'a>(self, graphs: impl Iterator<Item = &'a Cfg>) -> Self {
        let hot: u64 = graphs.flat_map(|cfg| &cfg.blocks).filter(|block| block.count > 0).map(Block::size).sum();
        // Longer branches, padding and the cold blocks that are copied after all add less than half.
        Self { new_code_size: hot + hot / 2, ..self }
    }
}

fn asks_for_alignment(program: Program<'_>, options: &Options) -> bool {
    let placement = &options.placement;
    placement.align_text.is_some()
        || placement.hot_text == Some(true)
        || placement.huge_pages == HugePages::AtStartUp
        || Bounds::find(program.image, options).is_some_and(|bounds| bounds.are_used())
}

impl Crossing {
    /// The shortest jump that reaches this far, if any does.
    fn over(program: Program<'_>, distance: u64) -> Option<Self> {
        let (arch, features) = (program.arch, program.image.features);
        let (kind, template) = (LinkKind::Jump, arch.jump());
        let is_far = distance > arch.reach(kind, template).without_scratch;
        let Some(far) = arch.capabilities().far_jumps.as_ref().filter(|_| is_far) else {
            return Some(Self { size: arch.facts().long_jump_size, needs_scratch: false });
        };
        let (site, target) = (OutAddr(0), OutAddr(distance - distance % u64::from(arch.facts().code_alignment)));
        let scratch = far.scratch.first().copied();
        let jump = arch.encode(&Encoding { kind, template, site, target, at_least: 0, scratch, features })?;
        Some(Self { size: jump.size(), needs_scratch: true })
    }
}

/// Takes what it can out of the cold fragment.
pub fn leave_cold(program: Program<'_>, cfg: &mut Cfg, arrangement: &mut Arrangement, how: ColdInPlace) {
    let cut = arrangement.cuts.first().map(|cut| cut.at);
    let (Some(unentered), Some(cut), [entry_port]) = (&cfg.unentered, cut, &cfg.ports[..]) else { return };
    let lowest = cfg.blocks.iter().map(|block| block.start).fold(unentered.start, Ord::min);
    let Some(crossing) = Crossing::over(program, (how.new_code_start + how.new_code_size) - lowest.in_output()) else {
        return;
    };
    let size = |blocks: &mut dyn Iterator<Item = BlockId>| blocks.map(|id| cfg.block(id).size()).sum::<u64>();
    let entry_room = entry_port.room.min(crossing.size);
    let cold = &arrangement.order[cut..];
    if u64::from(entry_room) > unentered.end - unentered.start || size(&mut cold.iter().copied()) < LEAST_BYTES {
        return;
    }
    // Whether the old code at a block's address is that block's, and is clear of the jump that is written at the entry.
    let patched = cfg.block(Cfg::ENTRY).start..unentered.start + entry_room.max(1).into();
    let is_intact = |id: BlockId| {
        let block = cfg.block(id);
        cfg.provenance(block) == Provenance::Lifted && !patched.contains(&block.start)
    };
    let can_cross_to = |id: BlockId| {
        !crossing.needs_scratch || scratch::free_at(program, cfg.block(id).start, Arrival::Within).is_some()
    };
    let can_have_port = |id: BlockId| {
        let block = cfg.block(id);
        is_intact(id) && block.prefix == 0 && block.end() - block.start >= crossing.size.into() && can_cross_to(id)
    };
    let mut is_left = vec![false; cfg.blocks.len()];
    cold.iter().for_each(|&id| is_left[id.index()] = is_intact(id));
    copy_what_cannot_cross(cfg, &mut is_left, can_cross_to, can_have_port);
    let left = || cfg.ids().filter(|id| is_left[id.index()]);
    if size(&mut left()) < LEAST_BYTES {
        return;
    }

    let mut rejoined: Vec<_> = left().flat_map(|id| successors(cfg, id)).filter(|to| !is_left[to.index()]).collect();
    rejoined.sort_unstable();
    rejoined.dedup();
    arrangement.left = left().collect();
    arrangement.order.retain(|id| !is_left[id.index()]);
    arrangement.boundaries.retain(|(id, _)| !is_left[id.index()]);
    arrangement.cuts.pop_if(|cut| cut.at == arrangement.order.len());
    // The old body runs now, so a longer jump at its entry could overwrite something that it needs.
    cfg.ports[0].room = entry_room;
    cfg.ports.extend(rejoined.into_iter().map(|block| Port { block, skip: 0, room: crossing.size }));
    arrangement.left.iter().for_each(|id| cfg.blocks[id.index()].entry_kind = EntryKind::None);
    for edge in &mut cfg.edges {
        if let Some(to) = edge.to.block().filter(|to| is_left[to.index()]) {
            edge.to = Dest::Outside(cfg.blocks[to.index()].start);
        }
    }
}

fn successors(cfg: &Cfg, id: BlockId) -> impl Iterator<Item = BlockId> {
    cfg.edges(cfg.block(id)).iter().filter_map(|edge| edge.to.block())
}

/// Takes blocks out of `is_left` until control can follow every edge between one that is left and one that is copied.
fn copy_what_cannot_cross(
    cfg: &Cfg,
    is_left: &mut [bool],
    can_cross_to: impl Fn(BlockId) -> bool,
    can_have_port: impl Fn(BlockId) -> bool,
) {
    let (left, mut copied): (Vec<_>, Vec<_>) = cfg.ids().partition(|id| is_left[id.index()]);
    let mut arrivals: Vec<_> = left.iter().flat_map(|&id| successors(cfg, id).map(move |to| (to, id))).collect();
    arrivals.sort_unstable();
    while let Some(id) = copied.pop() {
        let rest = &arrivals[arrivals.partition_point(|&(to, _)| to < id)..];
        let before = rest.iter().take_while(|&&(to, _)| to == id).map(|&(_, from)| from);
        if before.clone().any(|from| is_left[from.index()]) && !can_have_port(id) {
            copied.extend(before.filter(|from| std::mem::take(&mut is_left[from.index()])));
        }
        // The entries of a table's copy reach old code without a register.
        if !matches!(cfg.block(id).exit, Exit::Table(_)) {
            for to in successors(cfg, id) {
                if is_left[to.index()] && !can_cross_to(to) {
                    is_left[to.index()] = false;
                    copied.push(to);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::cfg::testing::Builder;

    /// Which of the cold blocks 1, 2 and 3 stay, in a chain that leaves block 0 and rejoins the hot code at block 4.
    fn left(without_scratch: &[u32], without_port: &[u32]) -> Vec<u32> {
        let chain = Builder::at(0).block(8, 5, &[(4, 5), (1, 0)]).block(8, 0, &[(2, 0)]).block(8, 0, &[(3, 0)]);
        let cfg = chain.block(8, 0, &[(4, 0)]).block(8, 5, &[]).finish();
        let mut is_left = [false, true, true, true, false];
        let (can_cross_to, can_have_port) =
            (|id: BlockId| !without_scratch.contains(&id.0), |id: BlockId| !without_port.contains(&id.0));
        copy_what_cannot_cross(&cfg, &mut is_left, can_cross_to, can_have_port);
        (0..5).filter(|&id| is_left[id as usize]).collect()
    }

    #[test]
    fn a_block_is_copied_if_new_code_cannot_jump_to_it() {
        assert_eq!(left(&[2], &[]), [1, 2, 3]);
        assert_eq!(left(&[1], &[]), [2, 3]);
        assert_eq!(left(&[1, 2], &[]), [3]);
    }

    #[test]
    fn a_block_is_copied_if_control_cannot_come_back_from_it() {
        assert_eq!(left(&[], &[3]), [1, 2, 3]);
        assert_eq!(left(&[], &[4]), [1, 2]);
        assert_eq!(left(&[], &[3, 4]), [1]);
    }
}
