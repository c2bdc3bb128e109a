//! Orders the blocks of one unit.

use crate::ir::BlockId;
use crate::ir::cfg::Cfg;
use crate::options::BlockOrder;
use crate::order::{self, Jump, Node};
use crate::profile::Detail;

pub fn reorder_blocks(cfg: &Cfg, detail: Detail, wanted: BlockOrder) -> Vec<BlockId> {
    match wanted {
        BlockOrder::Reverse => cfg.ids().take(1).chain(cfg.ids().rev().take(cfg.blocks.len() - 1)).collect(),
        BlockOrder::ExtTsp if detail != Detail::Nothing && cfg.blocks.len() > 2 => {
            let nodes: Vec<_> =
                cfg.blocks.iter().map(|block| Node { size: block.size(), count: block.count }).collect();
            let direct = cfg.ids().flat_map(|id| cfg.edges(cfg.block(id)).iter().map(move |edge| (id, *edge)));
            let jumps = direct.chain(cfg.computed.iter().copied());
            let jumps: Vec<_> = jumps
                .filter_map(|(from, edge)| Some(Jump { from: from.0, to: edge.to.block()?.0, count: edge.count }))
                .collect();
            order::ext_tsp(&nodes, &jumps).into_iter().map(BlockId).collect()
        }
        BlockOrder::ExtTsp | BlockOrder::None => cfg.ids().collect(),
    }
}
