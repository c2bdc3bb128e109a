//! Chains that only ever grow by joining end to end, each join in near-constant time.

use super::Weight;

/// A partition of the nodes into sequences. A run is named by its first node.
pub(super) struct Runs {
    next: Vec<Option<u32>>,
    /// A union-find link: an earlier node of the same run, or the node itself if it is first.
    earlier: Vec<u32>,
    /// Each run's last node. Like `weight`, it is valid only at the index of the run's first node.
    last: Vec<u32>,
    weight: Vec<Weight>,
}

impl Runs {
    /// Starts with each node in a run of its own.
    pub fn new(weight: Vec<Weight>) -> Self {
        let ids: Vec<u32> = (0..weight.len() as u32).collect();
        Self { next: vec![None; ids.len()], earlier: ids.clone(), last: ids, weight }
    }

    /// The run that holds `node`.
    pub fn run_of(&mut self, mut node: u32) -> u32 {
        while !self.is_first(node) {
            // Halve the path, so that the next search is shorter.
            let skip = self.earlier[self.earlier[node as usize] as usize];
            self.earlier[node as usize] = skip;
            node = skip;
        }
        node
    }

    pub fn is_first(&self, node: u32) -> bool {
        self.earlier[node as usize] == node
    }

    pub fn is_last(&self, node: u32) -> bool {
        self.next[node as usize].is_none()
    }

    pub fn weight(&self, run: u32) -> Weight {
        self.weight[run as usize]
    }

    /// Puts the run `back` after the run `front`.
    pub fn join(&mut self, front: u32, back: u32) {
        debug_assert!(front != back && self.is_first(front) && self.is_first(back));
        self.next[self.last[front as usize] as usize] = Some(back);
        self.earlier[back as usize] = front;
        self.last[front as usize] = self.last[back as usize];
        self.weight[front as usize] = self.weight(front) + self.weight(back);
    }

    pub fn runs(&self) -> impl Iterator<Item = u32> {
        (0..self.next.len() as u32).filter(|&node| self.is_first(node))
    }

    pub fn nodes(&self, run: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(run), |&node| self.next[node as usize])
    }

    /// All nodes in their final order: the run `leader`, if given, and then the others by falling executions per byte.
    pub fn densest_first(&self, leader: Option<u32>) -> Vec<u32> {
        let mut others: Vec<(f64, u32)> =
            self.runs().filter(|&run| Some(run) != leader).map(|run| (self.weight(run).density(), run)).collect();
        others.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut order = Vec::with_capacity(self.next.len());
        for run in leader.into_iter().chain(others.into_iter().map(|(_, run)| run)) {
            order.extend(self.nodes(run));
        }
        order
    }
}
