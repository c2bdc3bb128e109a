//! With `-use-old-text`, finds the old code that nothing can reach any more, so that new code can go over it.
//!
//! This gives up the rule that old code stays runnable, one unit at a time, and only where every way in is accounted
//! for. It works like a linker's garbage collection. At first nothing is kept of a moved unit. Whatever still leads
//! into old code (`needs.rs`) then keeps some of it, and old code that is kept may lead into more.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Stub;
use super::needs::{Need, Needs, Stage, targets};
use super::patcher::Patcher;
use crate::base::{Addr, FuncId, OutAddr, RangeSet, UnitId};
use crate::ir::code::Target;
use crate::optimize::Moved;
use crate::optimize::lower::Port;
use crate::place::AddressMap;
use crate::program::Program;
use crate::program::survey::{RunsInto, runs_into};

/// How much of a unit's old code is kept. It only ever rises.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kept {
    Nothing,
    /// Only a jump from its old entry to the new one.
    EntryPort,
    /// All of it, and it can still run.
    Everything,
}

pub(super) struct Reuse<'a> {
    program: Program<'a>,
    /// For each unit.
    kept: Vec<Kept>,
}

impl<'a> Reuse<'a> {
    /// `None` if the file has no static relocations, without which some references are unknown.
    pub fn plan(map: &mut AddressMap<'a>, patcher: &Patcher<'_>) -> Option<Self> {
        let program = map.program;
        // Go's runtime takes all that lies in its text for its own functions.
        let can_reuse = program.image.has_relocations && program.image.go.module().is_none();
        let text = program.image.section(".text").filter(|_| can_reuse)?.range();
        let can_overwrite = |&part: &FuncId| text.contains(&extent(program, part).start) && has_own_fde(program, part);
        let mut kept = vec![Kept::Everything; program.survey.units.len()];
        for moved in map.moved() {
            let duplicates = moved.duplicates.iter().filter(|it| it.never_leads_to_old_code).map(|it| it.unit);
            for unit in duplicates.chain(moved.lowered.never_leads_to_old_code.then_some(moved.unit)) {
                // A unit with no port at its entry may be the cold part of another, whose exception table leads into
                // it.
                if entry_port(map, unit).is_some() && program.survey.units.parts(unit).iter().all(can_overwrite) {
                    kept[unit.index()] = Kept::Nothing;
                }
            }
        }
        let bypasses = map.moved().par_iter().flat_map_iter(targets).filter_map(|target| match target {
            Target::Code(address) if map.entry_point(address).is_none() => {
                Some((address, runs_into(program, address)?))
            }
            _ => None,
        });
        map.bypasses = bypasses.collect();

        let mut reuse = Self { program, kept };
        reuse.keep_what_is_needed(map, patcher, Stage::BeforePlacement);
        Some(reuse)
    }

    /// Checks the plan against real addresses, and returns whether more old code has to be kept.
    pub fn revise(&mut self, map: &mut AddressMap<'_>, patcher: &Patcher<'_>) -> bool {
        self.keep_what_is_needed(map, patcher, Stage::Placed)
    }

    pub fn kept(&self, unit: UnitId) -> Kept {
        self.kept[unit.index()]
    }

    pub fn kept_at(&self, address: Addr) -> Kept {
        self.program.unit_at(address).map_or(Kept::Everything, |unit| self.kept(unit))
    }

    /// The unit of the instruction at `site`, if that instruction can no longer run there.
    pub fn dead_unit_at(&self, site: Addr) -> Option<UnitId> {
        let function = self.program.functions.around(site)?;
        let unit = self.program.survey.units.of(function);
        (self.kept(unit) != Kept::Everything && site < self.program.functions.get(function).end).then_some(unit)
    }

    /// Collects the needs once, and follows them with a work list. Returns whether anything more is kept.
    fn keep_what_is_needed(&mut self, map: &mut AddressMap<'_>, patcher: &Patcher<'_>, stage: Stage) -> bool {
        let program = self.program;
        let (mut pending, mut waiting) = (Vec::new(), FxHashMap::<UnitId, Vec<Need>>::default());
        for need in (Needs { reuse: self, map, patcher, stage }).collect() {
            match need.only_if_kept {
                Some(unit) => waiting.entry(unit).or_default().push(need),
                None => pending.push(need),
            }
        }

        let units = (0..self.kept.len()).map(UnitId::new);
        let mut unchecked_ports: Vec<_> = units.filter(|&unit| self.kept(unit) == Kept::EntryPort).collect();
        let mut has_changed = false;
        loop {
            while let Some(Need { address, kept, .. }) = pending.pop() {
                if let Some(RunsInto::Function(next)) = runs_into(program, address) {
                    pending.push(Need::new(next, Kept::EntryPort));
                }
                let Some(unit) = program.unit_at(address) else { continue };
                let kept = if address == program.entry(unit) { kept } else { Kept::Everything };
                if kept <= self.kept(unit) {
                    continue;
                }
                self.kept[unit.index()] = kept;
                has_changed = true;
                if kept == Kept::EntryPort {
                    unchecked_ports.push(unit);
                } else {
                    pending.extend(waiting.remove(&unit).unwrap_or_default());
                }
            }
            // If no jump reaches from a unit's old entry to its new one, the old code has to run instead.
            let ports = std::mem::take(&mut unchecked_ports).into_par_iter();
            let failed =
                ports.filter(|&unit| self.kept(unit) == Kept::EntryPort && !port_reaches(map, patcher, unit, stage));
            pending = failed.map(|unit| Need::new(program.entry(unit), Kept::Everything)).collect();
            if pending.is_empty() {
                break;
            }
        }

        // New code that runs into a function which is kept whole can go on doing so.
        let is_kept_function =
            |address| program.functions.starting_at(address).is_some() && self.kept_at(address) == Kept::Everything;
        map.bypasses.retain(|&address, _| !is_kept_function(address));
        has_changed
    }

    /// Where new code may go. The size of a port's jump is not known yet, so each port keeps all its bytes, unless the
    /// target has one form of jump that reaches everything.
    pub fn free_spans(&self, map: &AddressMap<'_>) -> Vec<Range<OutAddr>> {
        let jump_size = self.program.port_size();
        let free = self.unkept(|unit| {
            let (_, port) = entry_port(map, unit)?;
            Some(jump_size.map_or(port.bytes.end, |size| port.bytes.end.min(port.bytes.start + size.into())))
        });
        free.iter().map(|span| span.start.in_output()..span.end.in_output()).collect()
    }

    /// The bytes that are overwritten and the stubs between them, for the final addresses.
    pub fn outcome(&self, map: &AddressMap<'_>, patcher: &Patcher<'_>) -> (RangeSet, Vec<Stub>) {
        let mut stubs = Vec::new();
        let overwritten = self.unkept(|unit| {
            let (moved, port) = entry_port(map, unit)?;
            let end = port.bytes.start + patcher.port_jump(moved, port)?.size().into();
            stubs.push(Stub { bytes: self.program.entry(unit)..end, landing_pad: port.skip });
            Some(end)
        });
        (overwritten, stubs)
    }

    /// The old bytes that are not kept. `port_end` says where the jump at a unit's entry ends.
    fn unkept(&self, mut port_end: impl FnMut(UnitId) -> Option<Addr>) -> RangeSet {
        let units = &self.program.survey.units;
        let spans = self.program.functions.ids().filter_map(|function| {
            let (unit, bytes) = (units.of(function), extent(self.program, function));
            match self.kept(unit) {
                Kept::Everything => None,
                Kept::EntryPort if units.leader(unit) == function => Some(port_end(unit)?..bytes.end),
                Kept::EntryPort | Kept::Nothing => Some(bytes),
            }
        });
        spans.collect()
    }
}

fn port_reaches(map: &AddressMap<'_>, patcher: &Patcher<'_>, unit: UnitId, stage: Stage) -> bool {
    let Some((moved, port)) = entry_port(map, unit) else { return false };
    match stage {
        Stage::BeforePlacement => port.bytes.end - port.bytes.start >= map.program.arch.facts().long_jump_size.into(),
        Stage::Placed => patcher.port_jump(moved, port).is_some(),
    }
}

/// The port at a moved unit's entry, and the copy that it leads to.
fn entry_port<'m>(map: &'m AddressMap<'_>, unit: UnitId) -> Option<(&'m Moved, &'m Port)> {
    let (program, moved) = (map.program, &map.moved()[map.owner_of(unit)?]);
    let ports = &moved.lowered.ports;
    // The copy's own ports come first, and then those of each identical unit that shares it, in the order of the units.
    let comes_before = |port: &Port| program.unit_at(port.bytes.start).is_some_and(|it| it == moved.unit || it < unit);
    let port = ports.get(if unit == moved.unit { 0 } else { ports.partition_point(comes_before) })?;
    (port.bytes.start == program.entry(unit) + port.skip.into()).then_some((moved, port))
}

/// A function's bytes, with the padding after it.
fn extent(program: Program<'_>, id: FuncId) -> Range<Addr> {
    let function = program.functions.get(id);
    function.start..if program.survey.behaviour(id).is_padded { function.limit } else { function.end }
}

/// Whether no FDE describes both this function and other code. The FDE of overwritten code is dropped whole.
fn has_own_fde(program: Program<'_>, id: FuncId) -> bool {
    let (fdes, extent) = (&program.frames.fdes, extent(program, id));
    let before_end = fdes[..fdes.partition_point(|fde| fde.start < extent.end)].iter().rev();
    before_end.take_while(|fde| fde.end > extent.start).all(|fde| fde.start == extent.start && fde.end <= extent.end)
}
