//! Pads before hot code, where the padding never runs, so that the code spans fewer cache lines.
//!
//! A processor fetches at most one line in a cycle, so running on into the next line costs about what a taken branch
//! does. Blocks that fall into each other form a *run*, which can be moved to the start of a line by padding before it.

use super::BytePrice;
use crate::base::BlockId;
use crate::ir::cfg::{Arrangement, Cfg, Dest, Exit};
use crate::ir::code::{Boundary, CACHE_LINE};

const LINE: usize = CACHE_LINE as usize;

/// Adds boundaries in the first fragment, and says how much padding its entry is worth.
pub fn pad_lines(cfg: &Cfg, arrangement: &mut Arrangement, price: BytePrice) {
    let hot = &arrangement.order[..arrangement.first_len()];
    for run in hot.chunk_by(|&from, &to| fall_throughs(cfg, from, to).is_some()) {
        let count = run.iter().map(|&id| cfg.block(id).count).max().unwrap_or(0);
        if run[0] == Cfg::ENTRY {
            arrangement.entry_padding = Some(most_padding(cfg, run, count, price));
        // A boundary inside a function aligns its entry too, so only the hottest code is worth one.
        } else if price.is_resident(count / 2)
            && !cfg.block(run[0]).exclusive
            && let most_padding @ 1.. = most_padding(cfg, run, count, price)
        {
            arrangement.boundaries.push((run[0], Boundary { log2: LINE.ilog2() as u8, most_padding }));
        }
    }
    // The sort is stable, so a boundary that a block had already is the one that stays.
    arrangement.boundaries.sort_by_key(|&(id, _)| id);
    arrangement.boundaries.dedup_by_key(|&mut (id, _)| id);
}

/// How often control runs from one block into another that follows it, if it can.
fn fall_throughs(cfg: &Cfg, from: BlockId, to: BlockId) -> Option<u64> {
    let block = cfg.block(from);
    let is_direct = matches!(block.exit, Exit::FallThrough | Exit::Jump | Exit::Branch);
    cfg.edges(block).iter().find(|edge| is_direct && edge.to == Dest::Block(to)).map(|edge| edge.count)
}

/// The limit on a run's padding that gains the most, supposing that it is as likely to need one amount as another.
/// `count` is that of its hottest block.
fn most_padding(cfg: &Cfg, run: &[BlockId], count: u64, price: BytePrice) -> u8 {
    // For each distance from the run's start, how often control runs on to a byte that is so far from it, or whole lines
    // further. Those are the crossings if the run starts that many bytes before the end of a line.
    let (mut crossings, mut offset) = ([0.0; LINE], 0);
    for (index, &id) in run.iter().enumerate() {
        let block = cfg.block(id);
        let arrivals = index.checked_sub(1).and_then(|before| fall_throughs(cfg, run[before], id)).unwrap_or(0);
        for byte in 0..block.size() as usize {
            crossings[(offset + byte) % LINE] += if byte == 0 { arrivals } else { block.count } as f64;
        }
        offset += block.size() as usize;
    }
    let (mut gain, mut best_gain, mut best) = (0.0, 0.0, 0);
    for padding in 1..LINE {
        gain += crossings[padding] - crossings[0] - price.of(padding as u64, count);
        if gain > best_gain {
            (best_gain, best) = (gain, padding as u8);
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::cfg::testing::Builder;

    fn padded(cfg: &Cfg) -> Arrangement {
        let mut arrangement = Arrangement::whole(cfg.input_order());
        pad_lines(cfg, &mut arrangement, BytePrice::new([cfg].into_iter()));
        arrangement
    }

    #[test]
    fn a_hot_block_gets_the_padding_that_keeps_it_within_a_line_if_nothing_falls_into_it() {
        let cfg = Builder::at(0).block(8, 900, &[(2, 900)]).block(8, 0, &[]).block(40, 900, &[]).finish();
        let arrangement = padded(&cfg);
        assert_eq!(
            arrangement.boundaries,
            [(BlockId(2), Boundary { log2: 6, most_padding: cfg.blocks[2].size() as u8 - 1 })]
        );
        assert_eq!(arrangement.entry_padding, Some(cfg.blocks[0].size() as u8 - 1));

        let cfg = Builder::at(0).block(8, 900, &[(2, 900)]).block(8, 0, &[(2, 0)]).block(40, 900, &[]).finish();
        assert_eq!(padded(&cfg).boundary(BlockId(2)), None);
    }
}
