//! What an output's map says of where an address came from, for readers other than the verifier.

use anyhow::{Result, ensure};

use super::map::{Map, holding};
use super::reuse::NOWHERE;
use crate::base::{Addr, OutAddr};

pub struct Origins(Map);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The byte is a copy of the one at this address, or has not moved.
    Byte(Addr),
    /// It is part of new code that stands for the instruction at this address.
    Instruction(Addr),
    /// It is padding, or stands for nothing in the original.
    Nothing,
}

impl Origins {
    /// `map` is the section's contents, and `file_size` the size of the file that holds it.
    pub fn parse(map: &[u8], file_size: usize) -> Result<Self> {
        let map = Map::parse(map, file_size)?;
        ensure!(!map.is_instrumented, "it is instrumented, and does not record where its code came from");
        Ok(Self(map))
    }

    pub fn original_id(&self) -> Option<&[u8]> {
        Some(&self.0.original_id[..]).filter(|id| !id.is_empty())
    }

    pub fn of(&self, address: OutAddr) -> Origin {
        let (map, address) = (&self.0, Addr(address.0));
        match map.fragment_at(address).map(|fragment| map.run_in(fragment, address)) {
            Some(run) if run.origin == NOWHERE || map.reuse.trap == Some(address) => Origin::Nothing,
            Some(run) if run.is_copy => Origin::Byte(run.origin_of(address)),
            Some(run) => Origin::Instruction(run.origin),
            None if map.reuse.holds(address) || map.parts()[1].contains(&address) => Origin::Nothing,
            None => Origin::Byte(address),
        }
    }

    /// Whether the output still has the original's instruction at this address, but perhaps for its operand.
    pub fn is_intact(&self, address: Addr) -> bool {
        !self.0.reuse.holds(address) && holding(&self.0.ports, address).is_none()
    }
}
