//! Call-chain clustering (C3, or hfsort): takes the functions from the densest down, and appends each one's cluster to
//! that of its most frequent caller. Density is executions per byte.

use super::call_graph::{CallEdge, CallGraph};
use super::runs::Runs;
use super::{Call, Node};

/// A function joins its most frequent caller only if that makes at least this share of its calls.
const MIN_SHARE: f64 = 0.1;
/// No cluster grows beyond this many bytes, past which its functions would no longer be near each other.
const MAX_CLUSTER_SIZE: f64 = (1 << 20) as f64;
/// A caller's cluster takes in a callee's only if its density falls by no more than this factor.
const MAX_DILUTION: f64 = 8.0;

/// Orders functions by call-chain clustering. Those that never ran come last, in their old order.
pub fn c3(functions: &[Node], calls: &[Call]) -> Vec<u32> {
    let CallGraph { functions, edges, calls_in } = CallGraph::new(functions, calls);

    let mut likeliest: Vec<Option<&CallEdge>> = vec![None; functions.len()];
    for edge in &edges {
        let best = &mut likeliest[edge.callee as usize];
        if best.is_none_or(|best| edge.count > best.count) {
            *best = Some(edge);
        }
    }
    let mut claims: Vec<&CallEdge> = likeliest.into_iter().flatten().collect();
    claims.retain(|edge| edge.count >= MIN_SHARE * calls_in[edge.callee as usize]);
    let density = |edge: &CallEdge| functions[edge.callee as usize].density();
    claims.sort_by(|a, b| density(b).total_cmp(&density(a)));

    let mut clusters = Runs::new(functions);
    for edge in claims {
        let (caller, callee) = (clusters.run_of(edge.caller), clusters.run_of(edge.callee));
        let merged = clusters.weight(caller) + clusters.weight(callee);
        let diluted = clusters.weight(caller).density() > MAX_DILUTION * merged.density();
        if caller != callee && merged.size <= MAX_CLUSTER_SIZE && !diluted {
            clusters.join(caller, callee);
        }
    }
    clusters.densest_first(None)
}

#[cfg(test)]
mod tests {
    use super::super::testing::{assert_permutation, calls, nodes, wild_call_graph};
    use super::*;

    #[test]
    fn a_function_follows_its_likeliest_caller_over_all_call_sites() {
        let functions = nodes(&[(64, 0), (64, 100), (64, 50), (64, 60), (64, 0)]);
        let calls = calls(&[(2, 1, 40), (3, 1, 30), (3, 1, 30)]);
        assert_eq!(c3(&functions, &calls), [3, 1, 2, 0, 4]);
    }

    #[test]
    fn a_large_cool_callee_does_not_dilute_a_hot_caller() {
        let functions = nodes(&[(16, 1000), (4096, 1), (64, 100)]);
        assert_eq!(c3(&functions, &calls(&[(0, 1, 1)])), [0, 2, 1]);
    }

    #[test]
    fn any_graph_gives_a_permutation_whatever_the_order_of_its_calls() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let (functions, mut calls) = wild_call_graph(&mut rng);
            let order = c3(&functions, &calls);
            assert_permutation(&order, functions.len());
            rng.shuffle(&mut calls);
            assert_eq!(c3(&functions, &calls), order);
        }
    }
}
