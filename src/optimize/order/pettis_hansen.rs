//! Pettis and Hansen's function order: the two chains with the most calls between them merge, until none are left.
//!
//! The shorter chain always moves into the longer, so each function and each edge moves a logarithmic number of times.

use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;

use super::call_graph::CallGraph;
use super::{Call, Node, Weight};

/// All the calls between two chains, in either direction.
#[derive(Clone, Copy)]
struct Bond {
    count: u64,
    /// The count and the two functions of the heaviest edge among them.
    heaviest: (u64, [u32; 2]),
}

struct FunctionChain {
    functions: VecDeque<u32>,
    /// The range of the chain's bytes, in coordinates of its own, so that it can grow at either end.
    extent: Range<f64>,
    weight: Weight,
    bonds: BTreeMap<u32, Bond>,
}

/// Adds to the bond between two chains, and gives its new count.
fn bind(chains: &mut [FunctionChain], [a, b]: [u32; 2], added: Bond) -> u64 {
    let bond = chains[a as usize].bonds.get(&b).map_or(added, |old| Bond {
        count: old.count.saturating_add(added.count),
        heaviest: old.heaviest.max(added.heaviest),
    });
    chains[a as usize].bonds.insert(b, bond);
    chains[b as usize].bonds.insert(a, bond);
    bond.count
}

pub fn pettis_hansen(functions: &[Node], calls: &[Call]) -> Vec<u32> {
    let CallGraph { functions, edges, .. } = CallGraph::new(functions, calls);
    let alone = |(&weight, id): (&Weight, u32)| FunctionChain {
        functions: [id].into(),
        extent: 0.0..weight.size,
        weight,
        bonds: BTreeMap::new(),
    };
    let mut chains: Vec<_> = functions.iter().zip(0..).map(alone).collect();
    // Each function's chain, and the position of its middle in that chain's coordinates.
    let mut places: Vec<(u32, f64)> = functions.iter().zip(0..).map(|(it, id)| (id, it.size / 2.0)).collect();
    let mut queue = BinaryHeap::new();
    for edge in edges {
        let (count, ends) = (edge.count as u64, [edge.caller, edge.callee]);
        queue.push((bind(&mut chains, ends, Bond { count, heaviest: (count, ends) }), ends));
    }
    while let Some((count, [a, b])) = queue.pop() {
        let Some(&bond) = chains[a as usize].bonds.get(&b).filter(|bond| bond.count == count) else { continue };
        let len = |chain: u32| chains[chain as usize].functions.len();
        let (long, short) = if len(a) >= len(b) { (a, b) } else { (b, a) };
        let is_near_start = |chain: u32| {
            let [first, second] = bond.heaviest.1.map(|id| places[id as usize]);
            let (middle, extent) = (if first.0 == chain { first.1 } else { second.1 }, &chains[chain as usize].extent);
            middle - extent.start < extent.end - middle
        };
        let (at_front, is_reversed) = (is_near_start(long), !is_near_start(short));
        let mut moving = Vec::from(std::mem::take(&mut chains[short as usize].functions));
        if is_reversed {
            moving.reverse();
        }
        let chain = &mut chains[long as usize];
        for id in moving {
            let weight = functions[id as usize];
            chain.weight = chain.weight + weight;
            places[id as usize] = if at_front {
                chain.functions.push_front(id);
                chain.extent.start -= weight.size;
                (long, chain.extent.start + weight.size / 2.0)
            } else {
                chain.functions.push_back(id);
                chain.extent.end += weight.size;
                (long, chain.extent.end - weight.size / 2.0)
            };
        }
        for (other, bond) in std::mem::take(&mut chains[short as usize].bonds) {
            chains[other as usize].bonds.remove(&short);
            if other != long {
                queue.push((bind(&mut chains, [long, other], bond), [long, other]));
            }
        }
    }
    chains.sort_by(|a, b| b.weight.density().total_cmp(&a.weight.density()));
    chains.into_iter().flat_map(|chain| chain.functions).collect()
}

#[cfg(test)]
mod tests {
    use super::super::testing::{assert_permutation, calls, nodes, wild_call_graph};
    use super::*;

    #[test]
    fn chains_turn_so_that_the_functions_which_join_them_are_close() {
        let calls = calls(&[(0, 1, 100), (2, 3, 90), (0, 3, 50)]);
        assert_eq!(pettis_hansen(&nodes(&[(64, 1); 5]), &calls), [2, 3, 0, 1, 4]);
    }

    #[test]
    fn any_graph_gives_a_permutation() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let (functions, calls) = wild_call_graph(&mut rng);
            assert_permutation(&pettis_hansen(&functions, &calls), functions.len());
        }
    }
}
