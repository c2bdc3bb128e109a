//! What the passes make of a unit, and hand on to placement.

use std::ops::Range;

use super::instrument::Counting;
use super::lower::Lowered;
use super::passes::{CallGraphNode, Twin};
use crate::base::{Addr, UnitId};
use crate::ir::cfg::Cfg;
use crate::ir::code::Label;
use crate::program::Program;

/// A unit that moves.
pub struct Moved {
    pub unit: UnitId,
    pub lowered: Lowered,
    /// Present if it is instrumented.
    pub counting: Option<Counting>,
    /// Present if it has a profile.
    pub node: Option<CallGraphNode>,
    /// The identical units that use its copy.
    pub twins: Vec<Twin>,
}

impl Moved {
    /// Leads the entries of identical units to this copy.
    pub fn adopt(&mut self, program: Program<'_>, twins: &[Twin]) {
        let Lowered { entrances, ports, .. } = &mut self.lowered;
        entrances.extend(twins.iter().map(|twin| (program.entry(twin.unit), Label(Cfg::ENTRY.0))));
        entrances.sort_unstable_by_key(|&(address, _)| address);
        ports.extend(twins.iter().flat_map(|twin| twin.ports.iter().cloned()));
        self.twins = twins.to_vec();
    }

    /// The unit itself, and its twins.
    pub fn units(&self) -> impl Iterator<Item = UnitId> {
        std::iter::once(self.unit).chain(self.twins.iter().map(|twin| twin.unit))
    }

    /// Where each fragment is.
    pub fn ranges(&self) -> impl Iterator<Item = Range<Addr>> {
        let code = &self.lowered.code;
        code.fragments.iter().map(|fragment| fragment.address..fragment.address + code.size(fragment))
    }
}
