//! Orders blocks and functions so that code which runs together lies together.
//!
//! These are plain graph algorithms that know nothing of machine code. An id is an index into the slice of nodes, and
//! each algorithm returns a permutation of the ids. An edge to a node that does not exist is ignored. Arithmetic is in
//! `f64`, so no count or size can overflow. Ties go to the lower id, so the same graph always gives the same order.

mod c3;
mod call_graph;
mod cdsort;
mod ext_tsp;
mod greedy;
mod links;
mod pettis_hansen;
mod runs;
#[cfg(test)]
mod testing;
mod tournament;

pub use c3::c3;
pub use cdsort::cdsort;
pub use ext_tsp::ext_tsp;
pub use greedy::{greedy, greedy_forward};
pub use pettis_hansen::pettis_hansen;

/// A gain no larger than this is rounding noise, and counts as none.
const EPSILON: f64 = 1e-8;

/// A block or a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Node {
    /// Its length in bytes.
    pub size: u64,
    /// How often it ran.
    pub count: u64,
}

/// An edge of a control-flow graph.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Jump {
    /// The block that control leaves.
    pub from: u32,
    /// The block that control enters.
    pub to: u32,
    /// How often that happened, which may be never.
    pub count: u64,
}

/// A call site. Several may join the same two functions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Call {
    /// The function that holds the call.
    pub caller: u32,
    /// The function that is called.
    pub callee: u32,
    /// How often the call ran.
    pub count: u64,
    /// The bytes from the start of the caller to the call.
    pub offset: u64,
}

/// The size and count of a node, or their sums over a chain of nodes.
#[derive(Debug, Clone, Copy)]
struct Weight {
    size: f64,
    count: f64,
}

impl Weight {
    fn density(self) -> f64 {
        self.count / self.size
    }
}

impl From<&Node> for Weight {
    /// An empty node counts as one byte, so that every density is finite.
    fn from(node: &Node) -> Self {
        Self { size: node.size.max(1) as f64, count: node.count as f64 }
    }
}

impl std::ops::Add for Weight {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { size: self.size + other.size, count: self.count + other.count }
    }
}
