//! One round of relaxation: finds the links that do not reach their targets, and gives them longer forms.
//!
//! A link's form depends on addresses, and addresses on forms. Every link starts short and only ever grows, so the
//! rounds end, and they end on addresses against which every link has been checked. Lowering has already sized the
//! links within each fragment, which leaves one round to run on most programs.

use rayon::prelude::*;

use super::{AddressMap, Linker};
use crate::base::UnitId;
use crate::ir::code::{Code, Link, Target};
use crate::ir::{LinkKind, Obstacle, Pin, Reg};
use crate::lift::scratch::{self, Arrival};
use crate::program::Program;

/// For each moved unit, the links that need a longer form.
pub(super) struct Growth(Vec<Vec<LongerForm>>);

struct LongerForm {
    link: usize,
    size: u8,
    /// The register that the form jumps through, if it needs one.
    scratch: Option<Reg>,
}

/// Also returns the units that have a link or a jump table for which no form reaches.
pub(super) fn check_links(linker: Linker<'_>) -> (Growth, Vec<(UnitId, Pin)>) {
    let moved = linker.map.moved();
    let checked: Vec<_> = (0..moved.len()).into_par_iter().map(|owner| longer_forms(linker, owner)).collect();
    let mut pins = Vec::new();
    for (moved, forms) in moved.iter().zip(&checked) {
        if forms.is_none() {
            pins.push((moved.unit, Obstacle::OutOfReach.at(linker.map.program.entry(moved.unit))));
        }
    }
    (Growth(checked.into_iter().map(Option::unwrap_or_default).collect()), pins)
}

impl Growth {
    /// Returns whether any link has grown, in which case all addresses must be assigned again.
    pub fn apply(self, map: &mut AddressMap<'_>) -> bool {
        let has_any = self.0.iter().any(|forms| !forms.is_empty());
        let units = map.moved_mut().par_iter_mut().zip(self.0);
        units.filter(|(_, forms)| !forms.is_empty()).for_each(|(moved, forms)| {
            let code = &mut moved.lowered.code;
            for form in forms {
                code.links[form.link].size = form.size;
                code.links[form.link].scratch = form.scratch;
            }
            code.settle();
        });
        has_any
    }
}

/// `None` if something in the unit cannot reach its target in any form that it can still take.
fn longer_forms(linker: Linker<'_>, owner: usize) -> Option<Vec<LongerForm>> {
    let lowered = &linker.map.moved()[owner].lowered;
    let (code, mut forms) = (&lowered.code, Vec::new());
    for (index, link, site) in code.fragments.iter().flat_map(|fragment| code.links_of(fragment)) {
        if matches!(link.kind, LinkKind::Padding(_)) {
            continue;
        }
        let (encoded, scratch) = match linker.encode(owner, &link, site) {
            Some(encoded) => (encoded, link.scratch),
            None => {
                let mut far = link;
                far.scratch = find_scratch(linker.map.program, code, &link);
                (linker.encode(owner, &far, site)?, far.scratch)
            }
        };
        if encoded.size() > link.size || scratch != link.scratch {
            if code.is_sealed() {
                return None;
            }
            forms.push(LongerForm { link: index, size: encoded.size(), scratch });
        }
    }
    lowered.tables.iter().all(|table| linker.table_bytes(owner, table).is_some()).then_some(forms)
}

/// Few links need a register, so the search for one waits until a link is found not to reach.
fn find_scratch(program: Program<'_>, code: &Code, link: &Link) -> Option<Reg> {
    let (address, arrival) = match link.target {
        Target::Code(address) if link.kind == LinkKind::Call => (address, Arrival::Call),
        Target::Code(address) => (address, Arrival::TailCall),
        Target::Label(label) => (code.origin_of(label)?, Arrival::Within),
        _ => (code.origin_at(link.at)?, Arrival::Within),
    };
    scratch::free_at(program, address, arrival)
}
