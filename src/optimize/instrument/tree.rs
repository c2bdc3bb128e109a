//! Chooses the arcs to count: those off a spanning tree that holds the costliest.

use super::flow::{Counter, ELSEWHERE, Flow};

pub struct Tree {
    /// The arcs that get a counter.
    pub counted: Vec<usize>,
    /// The rest, leaves first, each with whether its target is the end that has no other unknown arc by then.
    pub inferred: Vec<(usize, bool)>,
}

/// A `conservative` tree infers only what cannot be counted.
pub fn span(flow: &Flow, conservative: bool) -> Tree {
    let mut by_cost: Vec<_> =
        flow.arcs.iter().zip(0_u32..).map(|(arc, index)| u64::from(!arc.cost) << 32 | u64::from(index)).collect();
    by_cost.sort_unstable();
    let mut sets: Vec<u32> = (0..flow.nodes).collect();
    // For each node, how many tree arcs touch it, and the xor of their indices: for a leaf, that is its one arc.
    let mut touching = vec![(0_u32, 0_usize); flow.nodes as usize];
    let mut in_tree = vec![false; flow.arcs.len()];
    for index in by_cost.into_iter().map(|key| key as u32 as usize) {
        let arc = &flow.arcs[index];
        let (from, to) = (root(&mut sets, arc.from), root(&mut sets, arc.to));
        if from != to && (!conservative || matches!(arc.counter, Counter::Impossible)) {
            sets[from.max(to) as usize] = from.min(to);
            in_tree[index] = true;
            for node in [arc.from, arc.to] {
                let (degree, arcs) = &mut touching[node as usize];
                (*degree, *arcs) = (*degree + 1, *arcs ^ index);
            }
        }
    }

    let mut inferred = Vec::with_capacity(flow.nodes as usize);
    for mut leaf in 1..flow.nodes {
        while leaf != ELSEWHERE && touching[leaf as usize].0 == 1 {
            let index = touching[leaf as usize].1;
            let arc = &flow.arcs[index];
            inferred.push((index, arc.to == leaf));
            touching[leaf as usize].0 = 0;
            leaf ^= arc.from ^ arc.to;
            let (degree, arcs) = &mut touching[leaf as usize];
            (*degree, *arcs) = (*degree - 1, *arcs ^ index);
        }
    }
    Tree { counted: (0..flow.arcs.len()).filter(|&index| !in_tree[index]).collect(), inferred }
}

fn root(sets: &mut [u32], mut node: u32) -> u32 {
    while sets[node as usize] != node {
        sets[node as usize] = sets[sets[node as usize] as usize];
        node = sets[node as usize];
    }
    node
}

#[cfg(test)]
mod tests {
    use super::super::flow::{Arc, Meaning};
    use super::*;
    use crate::base::BlockId;
    use crate::ir::RegSet;

    #[test]
    fn the_counted_arcs_determine_any_flow() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            // Closed walks from node 0 make a flow that is conserved.
            let nodes = rng.u32(2..30);
            let mut counts = std::collections::BTreeMap::<(u32, u32), i64>::new();
            for _ in 0..rng.u32(1..10) {
                let stops: Vec<_> = (0..rng.u32(1..20)).map(|_| rng.u32(1..nodes)).collect();
                let (walk, times) = ([&[0], &stops[..], &[0]].concat(), rng.i64(0..100));
                walk.windows(2).for_each(|step| *counts.entry((step[0], step[1])).or_default() += times);
            }
            let counter = Counter::OnEdge { block: BlockId(0), edge: 0, free: RegSet::NONE };
            let arcs = counts.keys().map(|&(from, to)| Arc {
                from,
                to,
                meaning: Meaning::Nothing,
                counter,
                cost: rng.u32(..9),
            });
            let flow = Flow { nodes, arcs: arcs.collect() };
            let truth: Vec<_> = counts.into_values().collect();

            let tree = span(&flow, false);
            assert_eq!(tree.counted.len() + tree.inferred.len(), truth.len());
            let mut surplus = vec![0; nodes as usize];
            for (index, to_is_leaf) in
                tree.counted.iter().map(|&index| (index, None)).chain(tree.inferred.iter().map(|it| (it.0, Some(it.1))))
            {
                let (from, to) = (flow.arcs[index].from as usize, flow.arcs[index].to as usize);
                let count =
                    to_is_leaf.map_or(truth[index], |to_is_leaf| if to_is_leaf { -surplus[to] } else { surplus[from] });
                assert_eq!(count, truth[index]);
                surplus[from] -= count;
                surplus[to] += count;
            }
        }
    }
}
