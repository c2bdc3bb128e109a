//! Graphs for the tests of this module.

use fastrand::Rng;

use super::{Call, Jump, Node};

/// From `(size, count)`.
pub fn nodes(nodes: &[(u64, u64)]) -> Vec<Node> {
    nodes.iter().map(|&(size, count)| Node { size, count }).collect()
}

/// From `(from, to, count)`.
pub fn jumps(jumps: &[(u32, u32, u64)]) -> Vec<Jump> {
    jumps.iter().map(|&(from, to, count)| Jump { from, to, count }).collect()
}

/// From `(caller, callee, count)`.
pub fn calls(calls: &[(u32, u32, u64)]) -> Vec<Call> {
    calls.iter().map(|&(caller, callee, count)| Call { caller, callee, count, offset: 0 }).collect()
}

/// A graph with self-loops, repeated edges, dangling ids, inconsistent counts and, at times, huge numbers.
pub fn wild_graph(rng: &mut Rng) -> (Vec<Node>, Vec<Jump>) {
    let huge = rng.bool();
    let number = |rng: &mut Rng| match rng.u8(..8) {
        0 | 1 => 0,
        2 if huge => u64::MAX,
        _ => rng.u64(..100),
    };
    let len = rng.u32(..60);
    let nodes = (0..len).map(|_| Node { size: number(rng), count: number(rng) }).collect();
    let jumps = (0..rng.u32(..=3 * len))
        .map(|_| Jump { from: rng.u32(..=len), to: rng.u32(..=len), count: number(rng) })
        .collect();
    (nodes, jumps)
}

pub fn wild_call_graph(rng: &mut Rng) -> (Vec<Node>, Vec<Call>) {
    let (nodes, jumps) = wild_graph(rng);
    let call = |jump: Jump| {
        let offset = rng.u64(..) >> rng.u32(..64);
        Call { caller: jump.from, callee: jump.to, count: jump.count, offset }
    };
    (nodes, jumps.into_iter().map(call).collect())
}

#[track_caller]
pub fn assert_permutation(order: &[u32], len: usize) {
    let mut sorted = order.to_vec();
    sorted.sort_unstable();
    assert!(sorted.into_iter().eq(0..len as u32), "{order:?} is not a permutation of {len} ids");
}
