//! The second step of the extended-TSP order: merges the chains of executed blocks greedily, best gain first.
//!
//! A merge keeps one chain, Y, whole, and may cut the other, X, into X1 and X2; see [`MergeOrder`]. A link is the set
//! of jumps between two chains. Scoring each candidate from scratch would take the number of cuts times the number of
//! jumps. Three facts make it much cheaper:
//!
//! - A jump inside X changes length only if it spans the cut, and then by an amount that is the same for every cut: the
//!   size of Y if Y goes between the halves, and the size of X if the halves trade places. So one running sum over X
//!   scores all cuts, and the sum for trading places holds for any Y.
//! - No merge gains more than if every jump between X and Y fell through. A link waits in the queue at that upper
//!   bound, and is scored exactly only when it reaches the top. Most are outdated by another merge before then.
//! - BlockChains stay under [`MAX_CHAIN`] blocks, which limits how often a link is outdated.

use smallvec::SmallVec;

use super::cfg::{BlockGraph, ENTRY};
use super::score::Worth;
use crate::optimize::order::links::{Edges, Links};
use crate::optimize::order::runs::Runs;
use crate::optimize::order::tournament::Tournament;
use crate::optimize::order::{EPSILON, Weight};

/// Two chains merge here only if they have fewer blocks than this together. A larger value finds slightly better orders
/// for huge functions, and takes longer.
const MAX_CHAIN: usize = 512;
/// A chain of up to this many blocks may be cut anywhere. A longer one is cut only where that gains a fall-through into
/// or out of Y, which saves time.
const MAX_CUT_ANYWHERE: usize = 128;
/// Two chains do not merge if one has over this many times the executions per byte of the other, because that would
/// spread the hot code out.
const MAX_DENSITY_RATIO: f64 = 100.0;
/// After a merge, only this many of the new chain's links go back in the queue, the most promising first. An
/// interpreter's dispatch block may have thousands of neighbours, and far fewer than this can lie within a short jump
/// of it.
const MAX_OFFERS: usize = 64;

/// Merges the executed runs for as long as that raises the score.
pub(super) fn merge(cfg: &BlockGraph, runs: &mut Runs) {
    let mut chains = BlockChains::new(cfg, runs);
    let mut links = Links::new(chains.chains.len(), chains.edges.iter().map(|edge| chains.ends(edge)));
    let mut queue = Tournament::new(links.id_limit() as usize);
    let mut offers: Vec<Offer> = (0..links.id_limit())
        .map(|link| {
            let edges = links.get(link).edges.iter().map(|&edge| &chains.edges[edge as usize]);
            Offer { at_most: edges.map(|edge| edge.worth.fall_through).sum(), scored: None }
        })
        .collect();
    for (offer, link) in offers.iter().zip(0..) {
        queue.set(link, chains.bound(links.get(link).ends, offer));
    }

    let mut scratch = Scratch::default();
    let mut bounds: Vec<(f64, u32)> = Vec::new();
    while let Some(link) = queue.best() {
        let Some(merge) = offers[link as usize].scored else {
            let merge = chains.best_merge(links.get(link).ends, &links.get(link).edges, &mut scratch);
            offers[link as usize].scored = Some(merge);
            queue.set(link, merge.gain);
            continue;
        };
        queue.remove(link);
        let between = links.merge(link, merge.x, |absorbed, heir| {
            queue.remove(absorbed);
            offers[heir as usize].at_most += offers[absorbed as usize].at_most;
        });
        chains.apply(merge, &between);

        bounds.clear();
        for &link in links.of_merged(merge.x) {
            let offer = &mut offers[link as usize];
            offer.scored = None;
            bounds.push((chains.bound(links.get(link).ends, offer), link));
        }
        if bounds.len() > MAX_OFFERS {
            bounds.select_nth_unstable_by(MAX_OFFERS, |a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        }
        for (rank, &(bound, link)) in bounds.iter().enumerate() {
            queue.set(link, if rank < MAX_OFFERS { bound } else { 0.0 });
        }
    }

    // No cut separates welded blocks, so each chain is a sequence of whole runs.
    for chain in &chains.chains {
        if let Some((&first, rest)) = chain.blocks.split_first() {
            for &block in rest {
                if runs.is_first(block) {
                    runs.join(first, block);
                }
            }
        }
    }
}

/// What is known so far of the gain from merging the two chains of a link.
struct Offer {
    /// The score if all the link's jumps fell through.
    at_most: f64,
    scored: Option<BlockMerge>,
}

/// The order of Y and the two parts of X.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum MergeOrder {
    /// `X1 Y X2`. With the cut at the end of X, this is plain `X Y`.
    Between,
    /// `Y X2 X1`.
    Before,
    /// `X2 X1 Y`.
    After,
}

#[derive(Debug, Clone, Copy)]
struct BlockMerge {
    x: u32,
    y: u32,
    /// The number of blocks in X1.
    cut: usize,
    order: MergeOrder,
    gain: f64,
}

/// An executed jump between two different blocks.
struct ExecutedJump {
    from: u32,
    to: u32,
    worth: Worth,
}

struct BlockChain {
    /// Empty once the chain has been merged into another.
    blocks: SmallVec<[u32; 4]>,
    inner: Edges,
    weight: Weight,
    /// The most that swapping the chain's two halves gains at any cut, or zero if it never gains.
    best_trade: f64,
}

/// Where a block lies in its chain, and what a cut just before it would do to the score.
#[derive(Clone, Copy, Default)]
struct BlockPosition {
    chain: u32,
    index: u32,
    start: f64,
    end: f64,
    /// Whether the block must stay directly after the one before it.
    welded: bool,
    /// The score of the fall-through into the block, or zero.
    fall_in: f64,
    /// The change in the chain's own score if it is cut here and the halves trade places.
    trade: f64,
}

/// A jump between X and Y.
struct Crossing {
    /// The position in X of the jump's end that lies in X.
    index: usize,
    /// The bytes from the end of the jump's source to its target, if X and Y started at the same address.
    gap: f64,
    /// How the gap changes as Y moves to higher addresses: 1 for a jump into Y, and -1 for one out of it.
    direction: f64,
    worth: Worth,
}

/// Buffers that are reused, so that scoring does not allocate.
#[derive(Default)]
struct Scratch {
    crossings: Vec<Crossing>,
    cuts: Vec<(usize, MergeOrder)>,
    spread: Vec<f64>,
}

struct BlockChains {
    edges: Vec<ExecutedJump>,
    chains: Vec<BlockChain>,
    /// By block. Meaningful only for blocks that are in `chains`.
    positions: Vec<BlockPosition>,
    trades: Vec<f64>,
}

impl BlockChains {
    fn new(cfg: &BlockGraph, runs: &Runs) -> Self {
        let mut positions = vec![BlockPosition::default(); cfg.blocks.len()];
        let mut chains = Vec::new();
        for (run, chain) in runs.runs().filter(|&run| runs.weight(run).count > 0.0).zip(0..) {
            let mut end = 0.0;
            for (block, index) in runs.nodes(run).zip(0..) {
                let start = end;
                end += cfg.blocks[block as usize].size;
                positions[block as usize] =
                    BlockPosition { chain, index, start, end, welded: index > 0, ..BlockPosition::default() };
            }
            let blocks = runs.nodes(run).collect();
            chains.push(BlockChain { blocks, inner: Edges::new(), weight: runs.weight(run), best_trade: 0.0 });
        }
        let mut edges = Vec::new();
        for jump in cfg.jumps.iter().filter(|jump| jump.count > 0 && jump.from != jump.to) {
            let chain = positions[jump.from as usize].chain;
            if chain == positions[jump.to as usize].chain {
                chains[chain as usize].inner.push(edges.len() as u32);
            }
            let worth = Worth::new(jump.count, cfg.jumps_from(jump.from).len() > 1);
            edges.push(ExecutedJump { from: jump.from, to: jump.to, worth });
        }
        // All of a run's blocks are welded, so there are no cuts to score yet.
        Self { edges, chains, positions, trades: Vec::new() }
    }

    fn position(&self, block: u32) -> &BlockPosition {
        &self.positions[block as usize]
    }

    fn ends(&self, edge: &ExecutedJump) -> [u32; 2] {
        [self.position(edge.from).chain, self.position(edge.to).chain]
    }

    /// An upper bound on the gain of any merge of two chains, or zero if they may not merge.
    fn bound(&self, ends: [u32; 2], offer: &Offer) -> f64 {
        let [a, b] = ends.map(|chain| &self.chains[chain as usize]);
        // The two densities, each multiplied by both sizes.
        let (heat_a, heat_b) = (a.weight.count * b.weight.size, b.weight.count * a.weight.size);
        let alike = heat_a.max(heat_b) <= MAX_DENSITY_RATIO * heat_a.min(heat_b);
        let fit = a.blocks.len() + b.blocks.len() < MAX_CHAIN;
        if alike && fit { offer.at_most + a.best_trade.max(b.best_trade) } else { 0.0 }
    }

    fn best_merge(&self, [a, b]: [u32; 2], between: &[u32], scratch: &mut Scratch) -> BlockMerge {
        // A tie keeps the chains in their old order.
        let head = |chain: u32| self.chains[chain as usize].blocks[0];
        let (a, b) = if head(a) < head(b) { (a, b) } else { (b, a) };
        let mut best = BlockMerge { x: a, y: b, cut: 0, order: MergeOrder::Between, gain: 0.0 };
        for (x, y) in [(a, b), (b, a)] {
            self.list_fall_through_cuts(x, y, between, &mut scratch.cuts);
            self.improve(&mut best, x, y, between, scratch);
        }
        // At any other cut no jump between the chains falls through, so at best all are short. Try those cuts only if
        // that could still win, which is seldom.
        let all_short: f64 = between.iter().map(|&edge| self.edges[edge as usize].worth.short).sum();
        for (x, y) in [(a, b), (b, a)] {
            let chain = &self.chains[x as usize];
            if chain.blocks.len() <= MAX_CUT_ANYWHERE && all_short + chain.best_trade > best.gain {
                for (&block, cut) in chain.blocks.iter().zip(0..).skip(1) {
                    if self.position(block).fall_in == 0.0 {
                        scratch.cuts.extend(
                            [MergeOrder::Between, MergeOrder::Before, MergeOrder::After].map(|order| (cut, order)),
                        );
                    }
                }
                self.improve(&mut best, x, y, between, scratch);
            }
        }
        best
    }

    /// Lists plain `X Y`, and each cut of `x` that would let a jump fall into `y` or out of it.
    fn list_fall_through_cuts(&self, x: u32, y: u32, between: &[u32], cuts: &mut Vec<(usize, MergeOrder)>) {
        let (x_len, y_blocks) = (self.chains[x as usize].blocks.len(), &self.chains[y as usize].blocks[..]);
        cuts.push((x_len, MergeOrder::Between));
        for edge in between.iter().map(|&edge| &self.edges[edge as usize]) {
            let (after, before) = (self.position(edge.from).index as usize + 1, self.position(edge.to).index as usize);
            if y_blocks.first() == Some(&edge.to) && after < x_len {
                cuts.extend([(after, MergeOrder::Between), (after, MergeOrder::After)]);
            }
            if y_blocks.last() == Some(&edge.from) && before > 0 {
                cuts.extend([(before, MergeOrder::Between), (before, MergeOrder::Before)]);
            }
        }
    }

    /// Scores and removes the cuts in `scratch.cuts`. One replaces `best` if it gains more, separates no welded blocks
    /// and keeps the entry first.
    fn improve(&self, best: &mut BlockMerge, x: u32, y: u32, between: &[u32], scratch: &mut Scratch) {
        let Scratch { crossings, cuts, spread } = scratch;
        let (chain, other) = (&self.chains[x as usize], &self.chains[y as usize]);
        let (x_size, y_size) = (chain.weight.size, other.weight.size);
        let required = match (chain.blocks[0], other.blocks[0]) {
            (ENTRY, _) => Some(MergeOrder::Between),
            (_, ENTRY) => Some(MergeOrder::Before),
            _ => None,
        };
        crossings.clear();
        crossings.extend(between.iter().map(|&edge| self.crossing(x, edge)));
        spread.clear();
        for (cut, order) in cuts.drain(..) {
            let next = chain.blocks.get(cut).map(|&block| self.position(block));
            if next.is_some_and(|next| next.welded) || required.is_some_and(|required| order != required) {
                continue;
            }
            let at = next.map_or(x_size, |next| next.start);
            // The shift of Y relative to X1, and relative to X2.
            let (past_x1, past_x2) = match order {
                MergeOrder::Between => (at, at - y_size),
                MergeOrder::Before => (at - y_size - x_size, at - y_size),
                MergeOrder::After => (at, at + x_size),
            };
            let score = |jump: &Crossing| {
                jump.worth.at(jump.gap + jump.direction * if jump.index < cut { past_x1 } else { past_x2 })
            };
            let mut gain: f64 = crossings.iter().map(score).sum();
            match (next, order) {
                (None, _) => {}
                (Some(next), MergeOrder::Before | MergeOrder::After) => gain += next.trade,
                (Some(next), MergeOrder::Between) => {
                    // Putting Y inside X can only lower X's own score. The loss of the fall-through at the cut is
                    // enough to rule most cuts out, before the exact loss is computed.
                    if gain - Worth::least_loss(next.fall_in) <= best.gain {
                        continue;
                    }
                    if spread.is_empty() {
                        self.price_cuts(chain, y_size, spread);
                    }
                    gain += spread[cut];
                }
            }
            if gain > best.gain + EPSILON {
                *best = BlockMerge { x, y, cut, order, gain };
            }
        }
    }

    fn crossing(&self, x: u32, edge: u32) -> Crossing {
        let edge = &self.edges[edge as usize];
        let (from, to) = (self.position(edge.from), self.position(edge.to));
        let (index, direction) = if from.chain == x { (from.index, 1.0) } else { (to.index, -1.0) };
        Crossing { index: index as usize, gap: to.start - from.end, direction, worth: edge.worth }
    }

    /// For each cut, the change in the chain's own score if the part after it moves up by `shift` bytes.
    fn price_cuts(&self, chain: &BlockChain, shift: f64, prices: &mut Vec<f64>) {
        prices.clear();
        prices.resize(chain.blocks.len() + 1, 0.0);
        for edge in chain.inner.iter().map(|&edge| &self.edges[edge as usize]) {
            let (from, to) = (self.position(edge.from), self.position(edge.to));
            let gap = to.start - from.end;
            let moved = if from.index < to.index { gap + shift } else { gap - shift };
            let change = edge.worth.at(moved) - edge.worth.at(gap);
            prices[from.index.min(to.index) as usize + 1] += change;
            prices[from.index.max(to.index) as usize + 1] -= change;
        }
        let mut sum = 0.0;
        for price in prices {
            sum += *price;
            *price = sum;
        }
    }

    /// Carries out a merge. The merged chain takes the id of X.
    fn apply(&mut self, BlockMerge { x, y, cut, order, .. }: BlockMerge, between: &[u32]) {
        let other = &mut self.chains[y as usize];
        let (blocks, inner, weight) =
            (std::mem::take(&mut other.blocks), std::mem::take(&mut other.inner), other.weight);
        let chain = &mut self.chains[x as usize];
        if order != MergeOrder::Between {
            chain.blocks.rotate_left(cut);
        }
        let at = match order {
            MergeOrder::Between => cut,
            MergeOrder::Before => 0,
            MergeOrder::After => chain.blocks.len(),
        };
        chain.blocks.insert_from_slice(at, &blocks);
        chain.inner.extend_from_slice(&inner);
        chain.inner.extend_from_slice(between);
        chain.weight = chain.weight + weight;
        self.update_positions(x);
    }

    /// Recomputes the positions of a chain's blocks, and the scores of its cuts.
    fn update_positions(&mut self, id: u32) {
        let chain = &self.chains[id as usize];
        let mut start = 0.0;
        for (&block, index) in chain.blocks.iter().zip(0..) {
            let position = &mut self.positions[block as usize];
            let end = start + (position.end - position.start);
            *position = BlockPosition { chain: id, index, start, end, fall_in: 0.0, ..*position };
            start = end;
        }
        for edge in chain.inner.iter().map(|&edge| &self.edges[edge as usize]) {
            if self.position(edge.from).index + 1 == self.position(edge.to).index {
                self.positions[edge.to as usize].fall_in = edge.worth.fall_through;
            }
        }
        if chain.blocks[0] == ENTRY {
            // The entry must stay first, so the halves of its chain never trade places.
            self.chains[id as usize].best_trade = 0.0;
            return;
        }
        let mut trades = std::mem::take(&mut self.trades);
        self.price_cuts(chain, -chain.weight.size, &mut trades);
        let mut best_trade = 0.0f64;
        for (&block, &trade) in chain.blocks.iter().zip(&trades) {
            let position = &mut self.positions[block as usize];
            position.trade = trade;
            if !position.welded {
                best_trade = best_trade.max(trade);
            }
        }
        self.chains[id as usize].best_trade = best_trade;
        self.trades = trades;
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::testing::wild_graph;
    use super::*;

    /// The score of all chains, from nothing but their block lists.
    fn total_score(cfg: &BlockGraph, chains: &BlockChains) -> f64 {
        let mut score = 0.0;
        for chain in &chains.chains {
            let start = |block: u32| {
                let index = chain.blocks.iter().position(|&other| other == block)?;
                Some(chain.blocks[..index].iter().map(|&block| cfg.blocks[block as usize].size).sum::<f64>())
            };
            for edge in &chains.edges {
                if let (Some(from), Some(to)) = (start(edge.from), start(edge.to)) {
                    score += edge.worth.at(to - from - cfg.blocks[edge.from as usize].size);
                }
            }
        }
        score
    }

    #[test]
    fn a_merge_gains_what_was_predicted_and_no_more_than_its_bound() {
        let mut rng = fastrand::Rng::with_seed(6);
        let mut orders = Vec::new();
        for _ in 0..150 {
            let (mut blocks, mut jumps) = wild_graph(&mut rng);
            if blocks.is_empty() {
                continue;
            }
            blocks.iter_mut().for_each(|block| (block.size, block.count) = (block.size % 128, block.count % 128));
            jumps.iter_mut().for_each(|jump| jump.count %= 128);
            let cfg = BlockGraph::new(&blocks, &jumps);
            let mut runs = Runs::new(cfg.blocks.clone());
            super::super::weld(&cfg, &mut runs);
            let mut chains = BlockChains::new(&cfg, &runs);
            let mut links = Links::new(chains.chains.len(), chains.edges.iter().map(|edge| chains.ends(edge)));
            for id in 0..links.id_limit() {
                let link = links.get(id);
                let at_most = link.edges.iter().map(|&edge| chains.edges[edge as usize].worth.fall_through).sum();
                if link.edges.is_empty() {
                    continue;
                }
                let bound = chains.bound(link.ends, &Offer { at_most, scored: None });
                let merge = chains.best_merge(link.ends, &link.edges, &mut Scratch::default());
                if bound > 0.0 && merge.gain > 0.0 {
                    let before = total_score(&cfg, &chains);
                    chains.apply(merge, &links.merge(id, merge.x, |_, _| {}));
                    assert!((total_score(&cfg, &chains) - before - merge.gain).abs() < 1e-6, "{merge:?}");
                    assert!(merge.gain < bound + 1e-6, "{merge:?} beats {bound}");
                    orders.push(merge.order);
                }
            }
        }
        assert!(
            [MergeOrder::Between, MergeOrder::Before, MergeOrder::After].iter().all(|order| orders.contains(order))
        );
    }
}
