//! The graph that the block order works on, with parallel edges merged and the edges indexed by block.

use crate::optimize::order::{Jump, Node, Weight};

pub(super) const ENTRY: u32 = 0;

#[derive(Clone, Copy)]
enum Predecessors {
    None,
    One(u32),
    Many,
}

pub(super) struct BlockGraph {
    /// Each block's size and count. A count is raised to that of any of the block's edges, and the entry's to 1.
    pub blocks: Vec<Weight>,
    /// Sorted, with one jump for each pair of blocks.
    pub jumps: Vec<Jump>,
    /// The index in `jumps` of each block's first jump, and then the length of `jumps`.
    starts: Vec<u32>,
    /// Each block's predecessors, not counting the block itself.
    predecessors: Vec<Predecessors>,
}

impl BlockGraph {
    /// `blocks` must not be empty.
    pub fn new(blocks: &[Node], jumps: &[Jump]) -> Self {
        let mut jumps = jumps.to_vec();
        jumps.retain(|jump| (jump.from.max(jump.to) as usize) < blocks.len());
        jumps.sort_by_key(|jump| (jump.from, jump.to));
        jumps.dedup_by(|repeat, kept| {
            let same = (repeat.from, repeat.to) == (kept.from, kept.to);
            if same {
                kept.count = kept.count.saturating_add(repeat.count);
            }
            same
        });

        let mut blocks: Vec<Weight> = blocks.iter().map(Weight::from).collect();
        let mut starts = vec![0; blocks.len() + 1];
        let mut predecessors = vec![Predecessors::None; blocks.len()];
        let mut raise = |block: u32, count: u64| {
            let block = &mut blocks[block as usize];
            block.count = block.count.max(count as f64);
        };
        raise(ENTRY, 1);
        for jump in &jumps {
            starts[jump.from as usize + 1] += 1;
            if jump.from != jump.to {
                raise(jump.from, jump.count);
                raise(jump.to, jump.count);
                let known = &mut predecessors[jump.to as usize];
                *known = match known {
                    Predecessors::None => Predecessors::One(jump.from),
                    _ => Predecessors::Many,
                };
            }
        }
        for block in 1..starts.len() {
            starts[block] += starts[block - 1];
        }
        Self { blocks, jumps, starts, predecessors }
    }

    pub fn jumps_from(&self, block: u32) -> &[Jump] {
        &self.jumps[self.starts[block as usize] as usize..self.starts[block as usize + 1] as usize]
    }

    pub fn only_predecessor(&self, block: u32) -> Option<u32> {
        match self.predecessors[block as usize] {
            Predecessors::One(only) => Some(only),
            Predecessors::None | Predecessors::Many => None,
        }
    }

    /// The only predecessor of `block`, if `block` is also its only successor. Self-loops do not count.
    pub fn welded_to(&self, block: u32) -> Option<u32> {
        let before = self.only_predecessor(block).filter(|_| block != ENTRY)?;
        let jumps = self.jumps_from(before);
        (jumps.len() <= 2 && jumps.iter().all(|jump| jump.to == block || jump.to == before)).then_some(before)
    }
}
