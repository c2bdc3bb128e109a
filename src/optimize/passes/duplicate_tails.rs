//! Copies the code that a hot jump leads to, so that control can fall into it.
//!
//! Only one of a block's predecessors can lie before it, and each of the others takes a branch. A copy of the block, and
//! of the likeliest path on from it, removes that branch if the path ends where a branch is taken anyway: at a return, at
//! an interpreter's dispatch, or at the end of a loop. So this runs once the blocks have an order, which shows the
//! branches that are taken.

use std::cmp::Reverse;

use super::BytePrice;
use crate::base::BlockId;
use crate::ir::cfg::{Block, Cfg, Dest, Exit};

/// The most blocks, and the most bytes, that are copied for one jump.
const MOST_BLOCKS: usize = 8;
const MOST_BYTES: u64 = 96;

struct Duplicator<'a> {
    cfg: &'a mut Cfg,
    /// For each block, the one that follows it in the order.
    next: Vec<Option<BlockId>>,
    price: BytePrice,
    may_copy: &'a dyn Fn(&Block) -> bool,
}

/// One step of a path.
#[derive(Clone, Copy)]
struct Step {
    /// Which of the previous block's edges it takes.
    edge: usize,
    to: BlockId,
}

/// Puts the copies into `order`, and returns how many paths were copied. `may_copy` says whether the rest of the file
/// allows a block to be in two places.
pub fn duplicate_tails(
    cfg: &mut Cfg,
    order: &mut Vec<BlockId>,
    price: BytePrice,
    may_copy: &dyn Fn(&Block) -> bool,
) -> u64 {
    let mut sources: Vec<_> = order.iter().copied().filter(|&id| price.is_hot(cfg.block(id).count)).collect();
    if sources.is_empty() {
        return 0;
    }
    sources.sort_by_key(|&id| Reverse(cfg.block(id).count));
    let mut next = vec![None; cfg.blocks.len()];
    order.windows(2).for_each(|pair| next[pair[0].index()] = Some(pair[1]));

    let (mut duplicator, mut paths) = (Duplicator { cfg, next, price, may_copy }, 0);
    for source in sources {
        let path = duplicator.best_path(source);
        paths += u64::from(!path.is_empty());
        duplicator.copy(source, &path);
    }
    *order = std::iter::successors(Some(Cfg::ENTRY), |id| duplicator.next[id.index()]).collect();
    paths
}

impl Duplicator<'_> {
    /// A block's most often taken direct edge, with its count.
    fn likeliest(&self, id: BlockId) -> Option<(Step, u64)> {
        let block = self.cfg.block(id);
        let is_direct = matches!(block.exit, Exit::FallThrough | Exit::Jump | Exit::Branch) && !block.exclusive;
        let edges = if is_direct { self.cfg.edges(block) } else { &[] };
        let (index, edge) = edges.iter().enumerate().max_by_key(|(_, edge)| edge.count)?;
        Some((Step { edge: index, to: edge.to.block()? }, edge.count))
    }

    /// How many jumps and branches are taken at the end of a block, if `next` follows it.
    fn taken(&self, id: BlockId, next: Option<BlockId>) -> f64 {
        let (branch, jump) = self.cfg.jumps(id, next);
        branch.map_or(0.0, |it| it.edge.count as f64) + jump.map_or(0.0, |it| it.count as f64)
    }

    /// The blocks that it pays best to copy after `source`. They are the start of the likeliest path from it.
    fn best_path(&self, source: BlockId) -> Vec<Step> {
        let (mut path, mut best_len, mut best_gain) = (Vec::<Step>::new(), 0, 0.0);
        let follower = self.next[source.index()];
        // `share` is the part of the last block's runs that would use its copy. `gain` counts up to that block's end.
        let (mut last, mut share, mut gain, mut bytes) = (source, 1.0, 0.0, 0);
        while let Some((step @ Step { to: id, .. }, count)) = self.likeliest(last).filter(|_| path.len() < MOST_BLOCKS)
        {
            let (block, flow) = (self.cfg.block(id), share * count as f64);
            bytes += block.size();
            let is_new =
                ![Some(Cfg::ENTRY), Some(source), follower].contains(&Some(id)) && path.iter().all(|it| it.to != id);
            let may_copy = || !block.exclusive && (self.may_copy)(block);
            if !(is_new && self.price.is_hot(flow as u64) && bytes <= MOST_BYTES && may_copy()) {
                break;
            }
            gain += share * (self.taken(last, self.next[last.index()]) - self.taken(last, Some(id)));
            gain -= self.price.of(block.size(), flow as u64);
            (last, share) = (id, (flow / block.count as f64).min(1.0));
            path.push(step);
            let total = gain + share * (self.taken(id, self.next[id.index()]) - self.taken(id, follower));
            if total > best_gain {
                (best_len, best_gain) = (path.len(), total);
            }
        }
        path.truncate(best_len);
        path
    }

    /// Leads `source` to a copy of a path. The copies take their share of the counts, supposing that where a block's
    /// runs go does not depend on where they came from.
    fn copy(&mut self, source: BlockId, path: &[Step]) {
        let (cfg, mut last) = (&mut *self.cfg, source);
        for &Step { edge, to: original } in path {
            let (copy, into) = (cfg.clone_block(original), cfg.block(last).edges.start as usize + edge);
            let total = cfg.block(original).count.max(1);
            let flow = cfg.edges[into].count.clamp(1, total);
            cfg.edges[into].to = Dest::Block(copy);
            cfg.blocks[copy.index()].count = flow;
            cfg.blocks[original.index()].count = total - flow;
            for (old, new) in cfg.block(original).edges.clone().zip(cfg.block(copy).edges.clone()) {
                let count = &mut cfg.edges[old as usize].count;
                let moved = (u128::from(*count) * u128::from(flow) / u128::from(total)) as u64;
                *count -= moved;
                cfg.edges[new as usize].count = moved;
            }
            let follower = self.next[last.index()].replace(copy);
            self.next.push(follower);
            last = copy;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::cfg::testing::{Builder, describe};

    fn duplicate(cfg: &mut Cfg, may_copy: &dyn Fn(&Block) -> bool) -> Vec<u32> {
        let (mut order, price) = (cfg.input_order(), BytePrice::new([&*cfg].into_iter()));
        duplicate_tails(cfg, &mut order, price, may_copy);
        order.iter().map(|id| id.0).collect()
    }

    /// Both arms lead to a block that returns, and only the second falls into it.
    fn diamond(tail_len: u32) -> Cfg {
        let head = Builder::at(0).block(8, 100, &[(2, 40), (1, 60)]);
        head.block(8, 60, &[(3, 60)]).block(8, 40, &[(3, 40)]).block(tail_len, 100, &[]).finish()
    }

    #[test]
    fn a_short_tail_is_copied_for_the_arm_that_jumped_to_it() {
        let mut cfg = diamond(8);
        assert_eq!(duplicate(&mut cfg, &|_| true), [0, 1, 4, 2, 3]);
        assert!(describe(&cfg, 1).ends_with("B4*60"));
        assert_eq!([3, 4].map(|id| cfg.blocks[id].count), [40, 60]);
    }

    #[test]
    fn a_tail_that_is_long_or_must_be_in_one_place_is_not() {
        assert_eq!(duplicate(&mut diamond(200), &|_| true), [0, 1, 2, 3]);
        assert_eq!(duplicate(&mut diamond(8), &|_| false), [0, 1, 2, 3]);
    }

    #[test]
    fn in_random_graphs_each_edge_still_leads_to_the_same_code_and_no_count_is_lost() {
        let (mut rng, mut copies) = (fastrand::Rng::with_seed(15), 0);
        for _ in 0..500 {
            let (blocks, mut builder) = (rng.u32(2..12), Builder::at(0));
            for _ in 0..blocks {
                let edges: Vec<_> = (0..rng.u32(..3)).map(|_| (rng.u32(..blocks), rng.u64(..1000))).collect();
                builder = builder.block(rng.u32(1..10) * 4, 1 + edges.iter().map(|it| it.1).sum::<u64>(), &edges);
            }
            let mut cfg = builder.finish();
            let successors =
                |cfg: &Cfg, block: &Block| cfg.edges(block).iter().map(|it| cfg.address(it.to)).collect::<Vec<_>>();
            let before: Vec<_> = cfg.blocks.iter().map(|it| (it.start, successors(&cfg, it), it.count)).collect();
            let mut order = duplicate(&mut cfg, &|_| true);
            order.sort_unstable();
            assert!(order.iter().copied().eq(0..cfg.blocks.len() as u32));
            copies += order.len() - before.len();
            for (start, expected, count) in before {
                let copies = || cfg.blocks.iter().filter(|block| block.start == start);
                assert!(copies().all(|block| successors(&cfg, block) == expected));
                assert!(copies().map(|block| block.count).sum::<u64>() >= count);
            }
        }
        assert!(copies > 100);
    }
}
