//! With `-use-old-text`, lists everything that still leads into old code: the references that cannot be changed, the
//! links of new code that have no new target, and calls that may return into the next function.

use rayon::prelude::*;

use super::patcher::Patcher;
use super::reuse::{Kept, Reuse};
use crate::base::{Addr, FuncId, UnitId};
use crate::ir::code::Target;
use crate::optimize::Moved;
use crate::optimize::lower::{ELSEWHERE, TableCopy};
use crate::place::AddressMap;
use crate::program::survey::{How, Reference, RunsInto, Usage, runs_into};

/// A reason to keep old code.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub address: Addr,
    /// What must be kept of the unit, if `address` is its entry. Any other address needs all of it.
    pub kept: Kept,
    /// If the reason lies in old code that cannot run at present, it counts only once that unit is kept whole.
    pub only_if_kept: Option<UnitId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// New code has no addresses yet, and is taken to be [`ELSEWHERE`] bytes from whatever refers to it.
    BeforePlacement,
    Placed,
}

pub(super) struct Needs<'a> {
    pub reuse: &'a Reuse<'a>,
    pub map: &'a AddressMap<'a>,
    pub patcher: &'a Patcher<'a>,
    pub stage: Stage,
}

impl Need {
    pub fn new(address: Addr, kept: Kept) -> Self {
        Self { address, kept, only_if_kept: None }
    }
}

impl Needs<'_> {
    pub fn collect(&self) -> Vec<Need> {
        let program = self.map.program;
        let listed = program.survey.all_references().par_iter().chain(&program.survey.calls);
        let listed = listed.filter(|it| self.may_matter(it.target)).filter_map(|it| self.of_reference(it));
        let unlisted = program.survey.unlisted.par_iter().map(|it| Need {
            address: it.target,
            kept: if it.is_transfer() { Kept::EntryPort } else { Kept::Everything },
            only_if_kept: self.reuse.dead_unit_at(it.site),
        });
        let links =
            self.map.moved().par_iter().flat_map_iter(|it| targets(it).filter_map(move |to| self.of_link(it, to)));
        let ends =
            (0..program.functions.len()).into_par_iter().filter_map(|index| self.of_last_call(FuncId::new(index)));
        listed.chain(unlisted.chain(links).chain(ends).filter(|need| self.may_matter(need.address))).collect()
    }

    /// Whether arriving at this address can lead into code that is not kept whole.
    fn may_matter(&self, address: Addr) -> bool {
        self.reuse.kept_at(address) != Kept::Everything || self.runs_into_function(address)
    }

    fn runs_into_function(&self, address: Addr) -> bool {
        matches!(runs_into(self.map.program, address), Some(RunsInto::Function(_)))
    }

    /// `None` if the reference does not lead to its old target in the output.
    fn of_reference(&self, reference: &Reference) -> Option<Need> {
        let &Reference { site, target, how, .. } = reference;
        let target_unit = self.map.program.unit_at(target);
        let own_copy = || self.map.moved_at(target).filter(|moved| Some(moved.unit) == target_unit);
        let kept = match how {
            How::Call | How::Jump | How::Branch if self.can_patch_transfer(reference) => return None,
            How::Listed(table) if !table.keeps_old_code() => return None,
            How::Word { .. } if own_copy().is_some_and(|moved| self.is_in_copied_table(moved, reference)) => {
                return None;
            }
            How::Word { .. } | How::Taken(Usage::Kept) | How::Export if !self.keeps_value(target) => return None,
            How::Word { .. } | How::Taken(Usage::Kept) | How::Export => Kept::EntryPort,
            How::Call | How::Jump | How::Branch | How::TableEntry | How::Maybe => Kept::EntryPort,
            How::Taken(_) | How::GoOffset | How::Listed(_) | How::Unexplained | How::Pins(_) => Kept::Everything,
        };
        // Most references are copied to new code along with their instruction, and so count even if the old one is
        // dead. Jumps, calls and a unit's use of its own jump tables are not: the new code has its own.
        let site_unit = self.reuse.dead_unit_at(site);
        let is_only_in_old_code = match how {
            How::Call | How::Jump | How::Branch => true,
            How::TableEntry => site_unit == target_unit,
            How::Taken(_) => site_unit == target_unit && own_copy().is_some_and(|moved| is_anchor(moved, target)),
            _ => false,
        };
        Some(Need { address: target, kept, only_if_kept: site_unit.filter(|_| is_only_in_old_code) })
    }

    /// Whether a call or a jump in old code will be patched to go to the new copy of its target.
    fn can_patch_transfer(&self, reference: &Reference) -> bool {
        let Some(placed) = self.map.entry_point(reference.target) else { return false };
        let new = if self.stage == Stage::Placed { placed } else { reference.site.in_output() + ELSEWHERE };
        // A jump to code that is kept whole may be left as it is, and from padding it would run into the next function.
        self.patcher.retarget(reference, new).is_some() && !self.runs_into_function(reference.target)
    }

    fn of_link(&self, moved: &Moved, target: Target) -> Option<Need> {
        let address = match target {
            Target::Code(address) => self.destination_in_old_code(address)?,
            Target::Pointer(address) if !is_anchor(moved, address) && self.keeps_value(address) => address,
            _ => return None,
        };
        Some(Need::new(address, Kept::EntryPort))
    }

    /// If old code ends in a call and that call returns, it runs into whatever follows.
    fn of_last_call(&self, function: FuncId) -> Option<Need> {
        let program = self.map.program;
        let (end, unit) = (program.functions.get(function).end, program.survey.units.of(function));
        if program.survey.behaviour(function).last_call.is_none() || runs_into(program, end) == Some(RunsInto::Trap) {
            return None;
        }
        let only_if_kept = (self.reuse.kept(unit) != Kept::Everything).then_some(unit);
        Some(Need { address: end, kept: Kept::EntryPort, only_if_kept })
    }

    /// Where a jump from new code to `address` arrives, if that is in old code.
    fn destination_in_old_code(&self, address: Addr) -> Option<Addr> {
        if self.map.entry_point(address).is_some() {
            return None;
        }
        match self.map.bypasses.get(&address) {
            None => Some(address),
            Some(&RunsInto::Function(next)) => self.map.entry_point(next).is_none().then_some(next),
            Some(RunsInto::Trap) => None,
        }
    }

    /// Whether pointers to this address still lead there. A copy that happens to land on its old address counts too,
    /// because nothing would patch the pointers to it.
    fn keeps_value(&self, address: Addr) -> bool {
        self.map.redirection(address).is_none_or(|new| self.stage == Stage::Placed && new == address.in_output())
    }

    /// Whether a stored address is an entry of a jump table that only the unit's old code reads. If a jump with no
    /// proved table could read it too, its target has been made an entry point.
    fn is_in_copied_table(&self, moved: &Moved, word: &Reference) -> bool {
        let survey = self.map.program.survey;
        let holds_word = |table: &TableCopy| {
            let start = table.dispatch.table;
            let bytes = start..start + table.targets.len() as u64 * u64::from(table.dispatch.entry.bits / 8);
            bytes.contains(&word.site) && survey.referrers(bytes).all(|it| survey.units.of(it) == moved.unit)
        };
        self.map.entry_point(word.target).is_none() && moved.lowered.tables.iter().any(holds_word)
    }
}

/// Everything that a unit's new code and its jump tables refer to.
pub(super) fn targets(moved: &Moved) -> impl Iterator<Item = Target> {
    let in_tables = moved.lowered.tables.iter().flat_map(|table| table.targets.iter().copied());
    let code = &moved.lowered.code;
    code.fragments.iter().flat_map(|fragment| code.links_of(fragment)).map(|(_, link, _)| link.target).chain(in_tables)
}

/// Whether the unit uses this address as the base that a jump table's entries are added to. It is then only a number.
fn is_anchor(moved: &Moved, address: Addr) -> bool {
    moved.lowered.tables.iter().any(|table| table.dispatch.anchor == address)
}
