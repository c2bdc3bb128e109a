//! The greedy merging of executed chains.
//!
//! A merge keeps one chain, Y, whole, and may cut the other, X, in two; see [`Shape`]. Scoring each candidate from
//! scratch would take the number of cuts times the number of jumps. Three facts make it much cheaper:
//!
//! - A jump inside X changes length only if it spans the cut, and then by an amount that is the same for every cut:
//!   the size of Y if Y goes between, and the size of X if the halves trade places. One running sum over X therefore
//!   prices all cuts, and the sum for trading places holds for any Y.
//! - No merge gains more than if every jump between X and Y fell through. A link waits in the queue at that bound and
//!   is scored only on reaching the top, so most are outdated by another merge before they cost anything.
//! - Chains stay under [`MAX_CHAIN`] blocks, which limits how often a link is outdated.

use smallvec::SmallVec;

use super::cfg::{Cfg, ENTRY};
use super::score::Worth;
use crate::optimize::order::links::{Edges, Links};
use crate::optimize::order::runs::Runs;
use crate::optimize::order::tournament::Tournament;
use crate::optimize::order::{EPSILON, Weight};

const MAX_CHAIN: usize = 512;
/// A longer chain is cut only where Y would gain a fall-through.
const MAX_CUT_ANYWHERE: usize = 128;
/// Merging a hot chain with a far cooler one would spread the hot code out.
const MAX_DENSITY_RATIO: f64 = 100.0;
/// Only this many of a merged chain's links go back in the queue, the most promising ones. Far fewer neighbours fit
/// within a short jump of an interpreter's dispatch block, and it may have thousands.
const MAX_OFFERS: usize = 64;

/// Merges the executed runs for as long as that raises the score.
pub(super) fn merge(cfg: &Cfg, runs: &mut Runs) {
    let mut chains = Chains::new(cfg, runs);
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

    // No cut parts a weld, so each chain is a sequence of whole runs.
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

/// What is known of merging the two ends of a link.
struct Offer {
    /// The score if all the link's jumps fell through.
    at_most: f64,
    scored: Option<Merge>,
}

/// The order of Y and the two parts of X.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// `X1 Y X2`. With the cut at the end of X, this is plain `X Y`.
    Between,
    /// `Y X2 X1`.
    Before,
    /// `X2 X1 Y`.
    After,
}

#[derive(Debug, Clone, Copy)]
struct Merge {
    x: u32,
    y: u32,
    /// The number of blocks in X1.
    cut: usize,
    shape: Shape,
    gain: f64,
}

/// An executed jump between two different blocks.
struct Edge {
    from: u32,
    to: u32,
    worth: Worth,
}

struct Chain {
    /// Empty once the chain has been merged into another.
    blocks: SmallVec<[u32; 4]>,
    inner: Edges,
    weight: Weight,
    /// The most that trading the chain's parts gains at any cut, or zero.
    best_trade: f64,
}

/// Where a block is, and what a cut just before it would do.
#[derive(Clone, Copy, Default)]
struct Place {
    chain: u32,
    index: u32,
    start: f64,
    end: f64,
    welded: bool,
    /// The score of the fall-through into the block, or zero.
    fall_in: f64,
    /// The change in the chain's own score if the parts trade places.
    trade: f64,
}

/// A jump between X and Y.
struct Crossing {
    /// The position of its block in X.
    index: usize,
    /// Its gap if X and Y began at one address.
    gap: f64,
    /// How the gap grows as Y moves up: 1 for a jump into Y, and -1 for one out of it.
    direction: f64,
    worth: Worth,
}

/// Buffers that are reused, so that scoring does not allocate.
#[derive(Default)]
struct Scratch {
    crossings: Vec<Crossing>,
    cuts: Vec<(usize, Shape)>,
    spread: Vec<f64>,
}

struct Chains {
    edges: Vec<Edge>,
    chains: Vec<Chain>,
    /// Meaningful for the blocks of `chains` only.
    places: Vec<Place>,
    trades: Vec<f64>,
}

impl Chains {
    fn new(cfg: &Cfg, runs: &Runs) -> Self {
        let mut places = vec![Place::default(); cfg.blocks.len()];
        let mut chains = Vec::new();
        for (run, chain) in runs.runs().filter(|&run| runs.weight(run).count > 0.0).zip(0..) {
            let mut end = 0.0;
            for (block, index) in runs.nodes(run).zip(0..) {
                let start = end;
                end += cfg.blocks[block as usize].size;
                places[block as usize] = Place { chain, index, start, end, welded: index > 0, ..Place::default() };
            }
            let blocks = runs.nodes(run).collect();
            chains.push(Chain { blocks, inner: Edges::new(), weight: runs.weight(run), best_trade: 0.0 });
        }
        let mut edges = Vec::new();
        for jump in cfg.jumps.iter().filter(|jump| jump.count > 0 && jump.from != jump.to) {
            let chain = places[jump.from as usize].chain;
            if chain == places[jump.to as usize].chain {
                chains[chain as usize].inner.push(edges.len() as u32);
            }
            let worth = Worth::new(jump.count, cfg.jumps_from(jump.from).len() > 1);
            edges.push(Edge { from: jump.from, to: jump.to, worth });
        }
        // A run has only welds inside it, so there are no cuts to price yet.
        Self { edges, chains, places, trades: Vec::new() }
    }

    fn place(&self, block: u32) -> &Place {
        &self.places[block as usize]
    }

    fn ends(&self, edge: &Edge) -> [u32; 2] {
        [self.place(edge.from).chain, self.place(edge.to).chain]
    }

    /// No less than the gain of any merge of two chains, and zero if they may not merge.
    fn bound(&self, ends: [u32; 2], offer: &Offer) -> f64 {
        let [a, b] = ends.map(|chain| &self.chains[chain as usize]);
        // The two densities, each multiplied by both sizes.
        let (heat_a, heat_b) = (a.weight.count * b.weight.size, b.weight.count * a.weight.size);
        let alike = heat_a.max(heat_b) <= MAX_DENSITY_RATIO * heat_a.min(heat_b);
        let fit = a.blocks.len() + b.blocks.len() < MAX_CHAIN;
        if alike && fit { offer.at_most + a.best_trade.max(b.best_trade) } else { 0.0 }
    }

    fn best_merge(&self, [a, b]: [u32; 2], between: &[u32], scratch: &mut Scratch) -> Merge {
        // A tie keeps the chains in their old order.
        let head = |chain: u32| self.chains[chain as usize].blocks[0];
        let (a, b) = if head(a) < head(b) { (a, b) } else { (b, a) };
        let mut best = Merge { x: a, y: b, cut: 0, shape: Shape::Between, gain: 0.0 };
        for (x, y) in [(a, b), (b, a)] {
            self.list_fall_through_cuts(x, y, between, &mut scratch.cuts);
            self.improve(&mut best, x, y, between, scratch);
        }
        // At any other cut, the jumps between the chains are at best short ones. That is seldom enough to win.
        let all_short: f64 = between.iter().map(|&edge| self.edges[edge as usize].worth.short).sum();
        for (x, y) in [(a, b), (b, a)] {
            let chain = &self.chains[x as usize];
            if chain.blocks.len() <= MAX_CUT_ANYWHERE && all_short + chain.best_trade > best.gain {
                for (&block, cut) in chain.blocks.iter().zip(0..).skip(1) {
                    if self.place(block).fall_in == 0.0 {
                        scratch.cuts.extend([Shape::Between, Shape::Before, Shape::After].map(|shape| (cut, shape)));
                    }
                }
                self.improve(&mut best, x, y, between, scratch);
            }
        }
        best
    }

    /// Lists plain `X Y`, and each cut of `x` that would let a jump fall into `y` or out of it.
    fn list_fall_through_cuts(&self, x: u32, y: u32, between: &[u32], cuts: &mut Vec<(usize, Shape)>) {
        let (x_len, y_blocks) = (self.chains[x as usize].blocks.len(), &self.chains[y as usize].blocks[..]);
        cuts.push((x_len, Shape::Between));
        for edge in between.iter().map(|&edge| &self.edges[edge as usize]) {
            let (after, before) = (self.place(edge.from).index as usize + 1, self.place(edge.to).index as usize);
            if y_blocks.first() == Some(&edge.to) && after < x_len {
                cuts.extend([(after, Shape::Between), (after, Shape::After)]);
            }
            if y_blocks.last() == Some(&edge.from) && before > 0 {
                cuts.extend([(before, Shape::Between), (before, Shape::Before)]);
            }
        }
    }

    /// Uses up the listed cuts, and replaces `best` with any that gains more, parts no weld and keeps the entry first.
    fn improve(&self, best: &mut Merge, x: u32, y: u32, between: &[u32], scratch: &mut Scratch) {
        let Scratch { crossings, cuts, spread } = scratch;
        let (chain, other) = (&self.chains[x as usize], &self.chains[y as usize]);
        let (x_size, y_size) = (chain.weight.size, other.weight.size);
        let required = match (chain.blocks[0], other.blocks[0]) {
            (ENTRY, _) => Some(Shape::Between),
            (_, ENTRY) => Some(Shape::Before),
            _ => None,
        };
        crossings.clear();
        crossings.extend(between.iter().map(|&edge| self.crossing(x, edge)));
        spread.clear();
        for (cut, shape) in cuts.drain(..) {
            let next = chain.blocks.get(cut).map(|&block| self.place(block));
            if next.is_some_and(|next| next.welded) || required.is_some_and(|required| shape != required) {
                continue;
            }
            let at = next.map_or(x_size, |next| next.start);
            // How far Y moves against X1, and against X2.
            let (past_x1, past_x2) = match shape {
                Shape::Between => (at, at - y_size),
                Shape::Before => (at - y_size - x_size, at - y_size),
                Shape::After => (at, at + x_size),
            };
            let score = |jump: &Crossing| {
                jump.worth.at(jump.gap + jump.direction * if jump.index < cut { past_x1 } else { past_x2 })
            };
            let mut gain: f64 = crossings.iter().map(score).sum();
            match (next, shape) {
                (None, _) => {}
                (Some(next), Shape::Before | Shape::After) => gain += next.trade,
                (Some(next), Shape::Between) => {
                    // Spreading X out only loses, and a broken fall-through alone rules most cuts out.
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
                *best = Merge { x, y, cut, shape, gain };
            }
        }
    }

    fn crossing(&self, x: u32, edge: u32) -> Crossing {
        let edge = &self.edges[edge as usize];
        let (from, to) = (self.place(edge.from), self.place(edge.to));
        let (index, direction) = if from.chain == x { (from.index, 1.0) } else { (to.index, -1.0) };
        Crossing { index: index as usize, gap: to.start - from.end, direction, worth: edge.worth }
    }

    /// For each cut, the change in the chain's own score if the part after it moves up by `shift` bytes.
    fn price_cuts(&self, chain: &Chain, shift: f64, prices: &mut Vec<f64>) {
        prices.clear();
        prices.resize(chain.blocks.len() + 1, 0.0);
        for edge in chain.inner.iter().map(|&edge| &self.edges[edge as usize]) {
            let (from, to) = (self.place(edge.from), self.place(edge.to));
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

    /// Leaves the merged chain in the place of X.
    fn apply(&mut self, Merge { x, y, cut, shape, .. }: Merge, between: &[u32]) {
        let other = &mut self.chains[y as usize];
        let (blocks, inner, weight) =
            (std::mem::take(&mut other.blocks), std::mem::take(&mut other.inner), other.weight);
        let chain = &mut self.chains[x as usize];
        if shape != Shape::Between {
            chain.blocks.rotate_left(cut);
        }
        let at = match shape {
            Shape::Between => cut,
            Shape::Before => 0,
            Shape::After => chain.blocks.len(),
        };
        chain.blocks.insert_from_slice(at, &blocks);
        chain.inner.extend_from_slice(&inner);
        chain.inner.extend_from_slice(between);
        chain.weight = chain.weight + weight;
        self.survey(x);
    }

    /// Brings the places of a chain's blocks up to date.
    fn survey(&mut self, id: u32) {
        let chain = &self.chains[id as usize];
        let mut start = 0.0;
        for (&block, index) in chain.blocks.iter().zip(0..) {
            let place = &mut self.places[block as usize];
            let end = start + (place.end - place.start);
            *place = Place { chain: id, index, start, end, fall_in: 0.0, ..*place };
            start = end;
        }
        for edge in chain.inner.iter().map(|&edge| &self.edges[edge as usize]) {
            if self.place(edge.from).index + 1 == self.place(edge.to).index {
                self.places[edge.to as usize].fall_in = edge.worth.fall_through;
            }
        }
        if chain.blocks[0] == ENTRY {
            // The entry stays first, so these parts never trade places.
            self.chains[id as usize].best_trade = 0.0;
            return;
        }
        let mut trades = std::mem::take(&mut self.trades);
        self.price_cuts(chain, -chain.weight.size, &mut trades);
        let mut best_trade = 0.0f64;
        for (&block, &trade) in chain.blocks.iter().zip(&trades) {
            let place = &mut self.places[block as usize];
            place.trade = trade;
            if !place.welded {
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
    fn total_score(cfg: &Cfg, chains: &Chains) -> f64 {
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
        let mut shapes = Vec::new();
        for _ in 0..150 {
            let (mut blocks, mut jumps) = wild_graph(&mut rng);
            if blocks.is_empty() {
                continue;
            }
            blocks.iter_mut().for_each(|block| (block.size, block.count) = (block.size % 128, block.count % 128));
            jumps.iter_mut().for_each(|jump| jump.count %= 128);
            let cfg = Cfg::new(&blocks, &jumps);
            let mut runs = Runs::new(cfg.blocks.clone());
            super::super::weld(&cfg, &mut runs);
            let mut chains = Chains::new(&cfg, &runs);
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
                    shapes.push(merge.shape);
                }
            }
        }
        assert!([Shape::Between, Shape::Before, Shape::After].iter().all(|shape| shapes.contains(shape)));
    }
}
