//! Saves the copy of cold blocks, by running them where they are.
//!
//! New code branches to such a block's old address. Wherever that leads on to a block that has moved, a port brings
//! control back, so a block can be left only if each of its successors is left too, or has room for a port.

use crate::base::{BlockId, UnitId};
use crate::ir::cfg::{Arrangement, Cfg, Dest, EntryKind, Port, Provenance};
use crate::options::{Options, SplitStrategy};
use crate::program::Program;

/// Cold blocks stay at their old address only if a unit has this many bytes of them. For fewer, the extra jumps cost more
/// than the copy.
const LEAST_BYTES: u64 = 128;
/// If less code than this moves in all, the copies of its cold blocks add too little to the file to be worth saving.
const LEAST_MOVED: u64 = 256 << 10;

/// Unless the options say otherwise, cold blocks are copied if the output has source lines. Left where they are, they
/// would lie below their function's entry, and gdb moves a breakpoint on such a line up to the entry.
pub fn may_leave_cold(program: Program<'_>, selected: &[UnitId], options: &Options) -> bool {
    let Some(how) = options.split else { return false };
    let moves_little = || selected.iter().map(|&unit| program.size(unit)).sum::<u64>() < LEAST_MOVED;
    let has_lines = [".debug_line", ".zdebug_line"].iter().any(|name| program.image.section(name).is_some());
    let keeps_lines = has_lines && options.debug_info.is_some();
    let copies = how.copies_cold.unwrap_or_else(|| keeps_lines || moves_little());
    matches!(how.strategy, SplitStrategy::Profile | SplitStrategy::CallDistance)
        && !options.reuses_old_text()
        && !copies
}

/// Takes what it can out of the cold fragment. A port needs `port_size` bytes.
pub fn leave_cold(cfg: &mut Cfg, arrangement: &mut Arrangement, port_size: u8) {
    let cut = arrangement.cuts.first().map(|cut| cut.at);
    let (Some(from), Some(cut)) = (cfg.old_body_from, cut) else { return };
    let size = |blocks: &mut dyn Iterator<Item = BlockId>| blocks.map(|id| cfg.block(id).size()).sum::<u64>();
    if size(&mut arrangement.order[cut..].iter().copied()) < LEAST_BYTES {
        return;
    }
    // Whether the old code at a block's address is that block's, and is clear of the jump that is written at the entry.
    let is_intact = |id: BlockId| {
        let block = cfg.block(id);
        cfg.provenance(block) == Provenance::Lifted && !(cfg.block(Cfg::ENTRY).start..from).contains(&block.start)
    };
    let mut is_left = vec![false; cfg.blocks.len()];
    arrangement.order[cut..].iter().for_each(|&id| is_left[id.index()] = is_intact(id));

    let has_room = |id: BlockId| {
        let block = cfg.block(id);
        is_intact(id) && block.prefix == 0 && block.end() - block.start >= port_size.into()
    };
    let successors = |id: BlockId| cfg.edges(cfg.block(id)).iter().filter_map(|edge| edge.to.block());
    let cold = arrangement.order[cut..].iter();
    let mut arrivals: Vec<_> =
        cold.flat_map(|&id| successors(id).filter(|&to| !has_room(to)).map(move |to| (to, id))).collect();
    arrivals.sort_unstable();
    let mut copied: Vec<_> = arrivals.iter().map(|&(to, _)| to).filter(|to| !is_left[to.index()]).collect();
    copied.dedup();
    while let Some(id) = copied.pop() {
        let rest = &arrivals[arrivals.partition_point(|&(to, _)| to < id)..];
        let before = rest.iter().take_while(|&&(to, _)| to == id).map(|&(_, from)| from);
        copied.extend(before.filter(|from| std::mem::take(&mut is_left[from.index()])));
    }
    let left = || cfg.ids().filter(|id| is_left[id.index()]);
    if size(&mut left()) < LEAST_BYTES {
        return;
    }

    let mut rejoined: Vec<_> = left().flat_map(successors).filter(|to| !is_left[to.index()]).collect();
    rejoined.sort_unstable();
    rejoined.dedup();
    arrangement.left = left().collect();
    arrangement.order.retain(|id| !is_left[id.index()]);
    arrangement.boundaries.retain(|(id, _)| !is_left[id.index()]);
    arrangement.cuts.pop_if(|cut| cut.at == arrangement.order.len());
    cfg.ports.extend(rejoined.into_iter().map(|block| Port { block, skip: 0, room: port_size }));
    arrangement.left.iter().for_each(|id| cfg.blocks[id.index()].entry_kind = EntryKind::None);
    for edge in &mut cfg.edges {
        if let Some(to) = edge.to.block().filter(|to| is_left[to.index()]) {
            edge.to = Dest::Outside(cfg.blocks[to.index()].start);
        }
    }
}
