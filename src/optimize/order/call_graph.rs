//! The call graph that the function orders work on, with one edge for each caller and callee.

use super::{Call, Node, Weight};

/// All the executed calls from one function to another.
#[derive(Clone, Copy)]
pub(super) struct CallEdge {
    pub caller: u32,
    pub callee: u32,
    pub count: f64,
    /// The mean offset of the call sites, weighted by their counts.
    pub offset: f64,
}

pub(super) struct CallGraph {
    /// Each function's size and count. A count is raised to the number of calls into or out of the function, so that
    /// one which is entered once and then loops over calls is hot.
    pub functions: Vec<Weight>,
    /// Sorted by caller. Recursion is left out, since no order changes its distance.
    pub edges: Vec<CallEdge>,
    pub calls_in: Vec<f64>,
}

impl CallGraph {
    pub fn new(functions: &[Node], calls: &[Call]) -> Self {
        let mut functions: Vec<Weight> = functions.iter().map(Weight::from).collect();
        let usable = |call: &&Call| {
            call.count > 0 && call.caller != call.callee && (call.caller.max(call.callee) as usize) < functions.len()
        };
        let mut calls: Vec<Call> = calls.iter().filter(usable).copied().collect();
        calls.sort_unstable_by_key(|call| (call.caller, call.callee, call.offset, call.count));

        let mut calls_in = vec![0.0; functions.len()];
        let mut calls_out = vec![0.0; functions.len()];
        let mut edges = Vec::with_capacity(calls.len());
        for sites in calls.chunk_by(|a, b| (a.caller, a.callee) == (b.caller, b.callee)) {
            let Call { caller, callee, .. } = sites[0];
            // A function's size may be only that of its hot blocks, while offsets are within the whole function, so
            // offsets are clamped.
            let size = functions[caller as usize].size;
            let count: f64 = sites.iter().map(|site| site.count as f64).sum();
            let moment: f64 = sites.iter().map(|site| site.count as f64 * size.min(site.offset as f64)).sum();
            calls_out[caller as usize] += count;
            calls_in[callee as usize] += count;
            edges.push(CallEdge { caller, callee, count, offset: (moment / count).round() });
        }
        for (id, function) in functions.iter_mut().enumerate() {
            function.count = function.count.max(calls_in[id]).max(calls_out[id]);
        }
        Self { functions, edges, calls_in }
    }
}
