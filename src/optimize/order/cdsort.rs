//! Cache-directed sort: merges chains of functions, best first, while that is expected to save misses.
//!
//! Putting two chains side by side has two effects. The calls between them get shorter, from the span of all hot code
//! down to their distance in the merged chain. And the two now share pages, which in a small model of a cache changes
//! how likely each is to have been evicted by the time it runs again. The sum of the two, per byte of the smaller
//! chain, is the gain of the merge; dividing by size lets small functions settle next to their callers first.
//!
//! A merge changes only the gains of the merged chain's links. A chain holds at most [`MAX_CHAIN`] functions, so no
//! edge is rescored more than twice that many times.

use smallvec::{SmallVec, smallvec};

use super::call_graph::{CallEdge, CallGraph};
use super::links::Links;
use super::runs::Runs;
use super::tournament::Tournament;
use super::{Call, EPSILON, Node, Weight};

/// The most functions in one chain. A larger value allows better orders and takes longer.
const MAX_CHAIN: usize = 128;
/// The model cache has this many entries, each of [`CACHE_ENTRY_SIZE`] bytes. A larger cache misses less, so call
/// distance decides more of the order.
const CACHE_ENTRIES: i32 = 16;
const CACHE_ENTRY_SIZE: f64 = 2048.0;
/// The weight of a saved cache miss, relative to the score for call distance.
const MISS_WEIGHT: f64 = 0.25;

/// Orders functions by cache-directed sort. Those that never ran come last, in their old order.
pub fn cdsort(functions: &[Node], calls: &[Call]) -> Vec<u32> {
    let graph = CallGraph::new(functions, calls);
    let mut links = Links::new(functions.len(), graph.edges.iter().map(|edge| [edge.caller, edge.callee]));
    let mut chains = Chains::new(&graph, functions.iter().map(|function| function.count as f64).sum());
    let mut queue = Tournament::new(links.id_limit() as usize);
    for link in 0..links.id_limit() {
        queue.set(link, chains.best_merge(&links, link).gain);
    }

    let mut runs = Runs::new(graph.functions.clone());
    while let Some(link) = queue.best() {
        let Concatenation { front, back, .. } = chains.best_merge(&links, link);
        queue.remove(link);
        runs.join(front, back);
        chains.join(front, back);
        links.merge(link, front, |absorbed, _| queue.remove(absorbed));
        for &link in links.of_merged(front) {
            queue.set(link, chains.best_merge(&links, link).gain);
        }
    }
    runs.densest_first(None)
}

/// The score of one call over `distance` bytes: the inverse fourth root of the distance.
fn nearness(distance: f64) -> f64 {
    distance.abs().max(0.1).sqrt().sqrt().recip()
}

struct Concatenation {
    front: u32,
    back: u32,
    gain: f64,
}

/// A chain, which is named by its first function.
struct Chain {
    weight: Weight,
    misses: f64,
    functions: SmallVec<[u32; 4]>,
}

#[derive(Clone, Copy)]
struct FunctionPosition {
    chain: u32,
    offset: f64,
}

struct Chains<'a> {
    edges: &'a [CallEdge],
    chains: Vec<Chain>,
    positions: Vec<FunctionPosition>,
    cache: Cache,
    /// The score of a call between chains that have not merged, which is assumed to span all hot code.
    far: f64,
}

impl<'a> Chains<'a> {
    fn new(graph: &'a CallGraph, total_count: f64) -> Self {
        let cache = Cache { entry_share: CACHE_ENTRY_SIZE / total_count.max(1.0) };
        let functions = || graph.functions.iter().zip(0..);
        let hot_size = graph.functions.iter().filter(|function| function.count > 0.0).map(|function| function.size);
        Self {
            edges: &graph.edges,
            chains: functions()
                .map(|(&weight, id)| Chain { weight, misses: cache.misses(weight), functions: smallvec![id] })
                .collect(),
            positions: functions().map(|(_, chain)| FunctionPosition { chain, offset: 0.0 }).collect(),
            cache,
            far: nearness(hot_size.sum()),
        }
    }

    fn best_merge(&self, links: &Links, link: u32) -> Concatenation {
        let link = links.get(link);
        let [a, b] = link.ends;
        let (low_id, high_id) = (a.min(b), a.max(b));
        let (low, high) = (&self.chains[low_id as usize], &self.chains[high_id as usize]);
        if low.functions.len() + high.functions.len() > MAX_CHAIN {
            return Concatenation { front: low_id, back: high_id, gain: 0.0 };
        }

        let (mut in_order, mut swapped) = (0.0, 0.0);
        for &edge in &link.edges {
            let edge = &self.edges[edge as usize];
            let (caller, callee) = (self.positions[edge.caller as usize], self.positions[edge.callee as usize]);
            let forward = callee.offset - (caller.offset + edge.offset);
            // How far the call's end in `high` would lie beyond its end in `low`, if both chains started at one
            // address.
            let span = if caller.chain == low_id { forward } else { -forward };
            in_order += edge.count * (nearness(span + low.weight.size) - self.far);
            swapped += edge.count * (nearness(span - high.weight.size) - self.far);
        }
        let saved = MISS_WEIGHT * (low.misses + high.misses - self.cache.misses(low.weight + high.weight));
        let per_byte = low.weight.size.min(high.weight.size).recip();
        let (in_order, swapped) = ((in_order + saved) * per_byte, (swapped + saved) * per_byte);
        if swapped > in_order + EPSILON {
            Concatenation { front: high_id, back: low_id, gain: swapped }
        } else {
            Concatenation { front: low_id, back: high_id, gain: in_order }
        }
    }

    fn join(&mut self, front: u32, back: u32) {
        let moved = std::mem::take(&mut self.chains[back as usize].functions);
        let added = self.chains[back as usize].weight;
        let chain = &mut self.chains[front as usize];
        for &function in &moved {
            let position = &mut self.positions[function as usize];
            *position = FunctionPosition { chain: front, offset: chain.weight.size + position.offset };
        }
        chain.functions.extend_from_slice(&moved);
        chain.weight = chain.weight + added;
        chain.misses = self.cache.misses(chain.weight);
    }
}

#[derive(Clone, Copy)]
struct Cache {
    /// Multiplied by a chain's density, this gives the share of all executions that fall in one cache entry of that
    /// chain.
    entry_share: f64,
}

impl Cache {
    /// A chain's expected misses. An execution misses if none of the last [`CACHE_ENTRIES`] fell in the entry that it
    /// needs.
    fn misses(self, chain: Weight) -> f64 {
        chain.count * (1.0 - self.entry_share * chain.density()).max(0.0).powi(CACHE_ENTRIES)
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{assert_permutation, calls, nodes, wild_call_graph};
    use super::*;

    #[test]
    fn callers_and_callees_become_neighbours_and_cold_code_goes_last() {
        let functions = nodes(&[(100, 0), (100, 10), (100, 1000), (100, 10), (100, 1000), (100, 0)]);
        assert_eq!(cdsort(&functions, &calls(&[(3, 1, 10), (4, 2, 1000)])), [2, 4, 1, 3, 0, 5]);
    }

    #[test]
    fn a_callee_goes_on_the_side_nearer_to_the_call() {
        let functions = nodes(&[(4000, 10), (20, 10), (100_000, 1)]);
        let order = |offset| cdsort(&functions, &[Call { caller: 0, callee: 1, count: 10, offset }]);
        assert_eq!(order(10), [1, 0, 2]);
        assert_eq!(order(3990), [0, 1, 2]);
    }

    #[test]
    fn any_graph_gives_a_permutation_whatever_the_order_of_its_calls() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let (functions, mut calls) = wild_call_graph(&mut rng);
            let order = cdsort(&functions, &calls);
            assert_permutation(&order, functions.len());
            rng.shuffle(&mut calls);
            assert_eq!(cdsort(&functions, &calls), order);
        }
    }
}
