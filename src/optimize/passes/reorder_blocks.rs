//! Orders the blocks of one unit.

use fastrand::Rng;

use crate::base::BlockId;
use crate::ir::cfg::Cfg;
use crate::optimize::order;
use crate::optimize::order::{Jump, Node};
use crate::options::BlockOrder;
use crate::profile::Detail;

pub fn reorder_blocks(cfg: &Cfg, detail: Detail, wanted: BlockOrder, rng: &mut Rng) -> Vec<BlockId> {
    let order = choose(cfg, detail, wanted, rng);
    if cfg.blocks.iter().any(|block| block.exclusive) { keep_exclusive_loops(cfg, &order) } else { order }
}

/// Such a loop is only promised to finish in its original shape. It goes, whole, where its first block would.
fn keep_exclusive_loops(cfg: &Cfg, order: &[BlockId]) -> Vec<BlockId> {
    let (mut placed, mut kept) = (vec![false; order.len()], Vec::with_capacity(order.len()));
    for &id in order {
        let is_exclusive = |index: &usize| cfg.block(id).exclusive && cfg.blocks[*index].exclusive;
        if !placed[id.index()] {
            let first = (0..id.index()).rev().take_while(is_exclusive).last().unwrap_or(id.index());
            let last = (id.index()..order.len()).take_while(is_exclusive).last().unwrap_or(id.index());
            placed[first..=last].fill(true);
            kept.extend((first..=last).map(BlockId::new));
        }
    }
    kept
}

fn choose(cfg: &Cfg, detail: Detail, wanted: BlockOrder, rng: &mut Rng) -> Vec<BlockId> {
    let algorithm = match wanted {
        BlockOrder::Reverse => {
            let mut order = cfg.input_order();
            order[1..].reverse();
            return order;
        }
        BlockOrder::Random => {
            let mut order: Vec<_> = cfg.ids().collect();
            rng.shuffle(&mut order[1..]);
            return order;
        }
        _ if detail == Detail::Nothing || cfg.blocks.len() <= 2 => return cfg.input_order(),
        BlockOrder::None => return cfg.input_order(),
        BlockOrder::ExtTsp => order::ext_tsp,
        BlockOrder::Greedy => order::greedy,
        BlockOrder::GreedyForward => order::greedy_forward,
    };
    let nodes: Vec<_> = cfg.blocks.iter().map(|block| Node { size: block.size(), count: block.count }).collect();
    let direct = cfg.ids().flat_map(|id| cfg.edges(cfg.block(id)).iter().map(move |edge| (id, *edge)));
    let jumps = direct.chain(cfg.implicit.iter().copied());
    let jumps: Vec<_> = jumps
        .filter_map(|(from, edge)| Some(Jump { from: from.0, to: edge.to.block()?.0, count: edge.count }))
        .collect();
    algorithm(&nodes, &jumps).into_iter().map(BlockId).collect()
}
