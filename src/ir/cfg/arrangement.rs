//! How a graph's blocks are to be laid out.

use crate::base::BlockId;
use crate::ir::code::{Boundary, Temperature};

/// The order of a unit's blocks, and where it is cut into fragments.
#[derive(Debug, Clone)]
pub struct Arrangement {
    pub order: Vec<BlockId>,
    /// Where each fragment after the first starts, in rising order. The first fragment is hot.
    pub cuts: Vec<Cut>,
    /// The blocks that start on a boundary, by id.
    pub boundaries: Vec<(BlockId, Boundary)>,
    /// The cold blocks that get no copy, and run where they are.
    pub left: Vec<BlockId>,
    /// The most padding that it is worth to start the first fragment on a cache line, if a pass has worked that out.
    pub entry_padding: Option<u8>,
    /// Whether the first code that was added to the entry block is a check, which the unit's own edges go past.
    pub skips_entry_check: bool,
}

/// The start of a fragment.
#[derive(Debug, Clone, Copy)]
pub struct Cut {
    /// The position of its first block in the order.
    pub at: usize,
    pub temperature: Temperature,
}

impl Cut {
    pub fn cold(at: usize) -> Self {
        Self { at, temperature: Temperature::Cold }
    }
}

impl Arrangement {
    pub fn whole(order: Vec<BlockId>) -> Self {
        Self {
            order,
            cuts: Vec::new(),
            boundaries: Vec::new(),
            left: Vec::new(),
            entry_padding: None,
            skips_entry_check: false,
        }
    }

    /// How many blocks the first fragment has.
    pub fn first_len(&self) -> usize {
        self.cuts.first().map_or(self.order.len(), |cut| cut.at)
    }

    pub fn temperature(&self, fragment: usize) -> Temperature {
        fragment.checked_sub(1).map_or(Temperature::Hot, |cut| self.cuts[cut].temperature)
    }

    pub fn boundary(&self, id: BlockId) -> Option<Boundary> {
        self.boundaries.binary_search_by_key(&id, |it| it.0).ok().map(|index| self.boundaries[index].1)
    }

    pub fn fragments(&self) -> impl Iterator<Item = &[BlockId]> {
        let ends = self.cuts.iter().map(|cut| cut.at).chain([self.order.len()]);
        ends.scan(0, |start, end| Some(&self.order[std::mem::replace(start, end)..end]))
    }
}
