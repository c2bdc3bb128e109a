//! What the passes make of a unit, and hand on to placement.

use std::ops::Range;

use super::instrument::Counting;
use super::lower::Lowered;
use super::passes::Duplicate;
use crate::base::{OutAddr, UnitId};
use crate::ir::cfg::Cfg;
use crate::ir::code::Label;
use crate::program::Program;

/// A unit that moves.
pub struct Moved {
    pub unit: UnitId,
    pub lowered: Lowered,
    /// Present if it is instrumented.
    pub counting: Option<Counting>,
    /// The identical units that use its copy.
    pub duplicates: Vec<Duplicate>,
}

impl Moved {
    /// Leads the entries of identical units to this copy.
    pub fn adopt(&mut self, program: Program<'_>, duplicates: &[Duplicate]) {
        let Lowered { entry_points, ports, .. } = &mut self.lowered;
        entry_points.extend(duplicates.iter().map(|duplicate| (program.entry(duplicate.unit), Label(Cfg::ENTRY.0))));
        entry_points.sort_unstable_by_key(|&(address, _)| address);
        ports.extend(duplicates.iter().flat_map(|duplicate| duplicate.ports.iter().cloned()));
        self.duplicates = duplicates.to_vec();
    }

    /// The unit itself, and its duplicates.
    pub fn units(&self) -> impl Iterator<Item = UnitId> {
        std::iter::once(self.unit).chain(self.duplicates.iter().map(|duplicate| duplicate.unit))
    }

    /// The first instruction that every call runs, where debuggers must take the function to start. Direct calls in an
    /// instrumented program skip the check that comes before it.
    pub fn start(&self) -> OutAddr {
        self.lowered.code.fragments[0].address + self.counting.as_ref().map_or(0, Counting::skip).into()
    }

    /// Where each fragment is.
    pub fn ranges(&self) -> impl Iterator<Item = Range<OutAddr>> {
        let code = &self.lowered.code;
        code.fragments.iter().map(|fragment| fragment.address..fragment.address + code.size(fragment))
    }
}
