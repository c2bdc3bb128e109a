//! Puts new code over old code that nothing can reach any more.
//!
//! This gives up the rule that old code stays runnable, one unit at a time, and only where every way in is accounted
//! for. Each moved unit starts as [`Fate::Gone`] and can only fall, so [`fates`] reaches a fixed point. What is then
//! left of `.text` is many spans with survivors between them, which [`packing`] fills.

mod fates;
mod packing;

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Layout;
use crate::base::{Addr, FuncId, UnitId};
use crate::ir::cfg::Cfg;
use crate::ir::code::Label;
use crate::optimize::Moved;
use crate::optimize::lower::Port;
use crate::program::elf::Function;

/// Enough for a trap on any target.
const TRAP_SIZE: u64 = 4;

/// What is left of a unit's old code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Runs,
    /// Only a jump at its entry.
    Ported,
    Gone,
}

/// What stands in for old bytes that new code only passes through.
#[derive(Clone, Copy)]
enum Detour {
    /// The function that a run of no-ops leads to.
    Onward(Addr),
    /// A trap between functions, or whatever follows a call that never returns.
    Trap,
}

pub struct OldText {
    /// For each unit.
    fates: Vec<Fate>,
    detours: FxHashMap<Addr, Detour>,
    /// The one trap that all such detours share.
    pub trap: Addr,
    /// How often code has been packed.
    rounds: u32,
    /// The bytes that are overwritten, in address order. Known once placement has ended.
    pub spans: Vec<Range<Addr>>,
    /// What is left of each ported unit: any landing pad, and then the jump.
    pub stubs: Vec<Stub>,
}

pub struct Stub {
    pub bytes: Range<Addr>,
    pub pad: u8,
}

impl OldText {
    /// Whether any of these bytes is overwritten.
    pub fn covers(&self, range: Range<Addr>) -> bool {
        self.spans_over(range).next().is_some()
    }

    pub fn spans_over(&self, range: Range<Addr>) -> impl Iterator<Item = &Range<Addr>> {
        let first = self.spans.partition_point(|span| span.end <= range.start);
        self.spans[first..].iter().take_while(move |span| span.start < range.end)
    }
}

impl Layout<'_> {
    fn fate(&self, unit: UnitId) -> Fate {
        self.old_text.as_ref().map_or(Fate::Runs, |old| old.fates[unit.index()])
    }

    pub(super) fn fate_at(&self, address: Addr) -> Fate {
        self.old_text.as_ref().and_then(|_| self.program.unit_at(address)).map_or(Fate::Runs, |unit| self.fate(unit))
    }

    /// Whether the input's instruction at this address will never run there again.
    pub(super) fn is_dead(&self, site: Addr) -> bool {
        let functions = self.program.functions;
        self.fate_at(site) != Fate::Runs && functions.around(site).is_some_and(|id| site < functions.get(id).end)
    }

    /// Where new code goes in place of an old address that has no copy.
    pub(super) fn detour(&self, address: Addr) -> Option<Addr> {
        let old = self.old_text.as_ref()?;
        Some(match self.detour_in_force(address)? {
            Detour::Onward(next) => self.copy_of(next).unwrap_or(next),
            Detour::Trap => old.trap,
        })
    }

    fn detour_in_force(&self, address: Addr) -> Option<Detour> {
        let detour = *self.old_text.as_ref()?.detours.get(&address)?;
        let still_runs = self.program.functions.starting_at(address).is_some() && self.fate_at(address) == Fate::Runs;
        (!still_runs).then_some(detour)
    }

    /// Whether a port is still to be written.
    pub(super) fn keeps_port(&self, port: &Port) -> bool {
        match self.fate_at(port.bytes.start) {
            Fate::Runs => true,
            Fate::Ported => port.label == Label(Cfg::ENTRY.0),
            Fate::Gone => false,
        }
    }

    /// The port at a moved unit's entry, and the copy that it leads to.
    fn entry_port(&self, unit: UnitId) -> Option<(&Moved, &Port)> {
        let (moved, entry) = (&self.moved[self.indices[unit.index()]? as usize], self.program.entry(unit));
        let ports = &moved.lowered.ports;
        // The unit's own come first, and then its duplicates' in order.
        let is_twin_before = |port: &Port| {
            self.program.unit_at(port.bytes.start).is_some_and(|owner| owner == moved.unit || owner < unit)
        };
        let port = ports.get(if unit == moved.unit { 0 } else { ports.partition_point(is_twin_before) })?;
        (port.bytes.start == entry + port.skip.into()).then_some((moved, port))
    }

    /// A function's bytes, with the padding after it.
    fn extent(&self, id: FuncId) -> Range<Addr> {
        let Function { start, end, limit, .. } = *self.program.functions.get(id);
        start..if self.program.survey.behaviour(id).is_padded { limit } else { end }
    }

    /// The bytes of all units that no longer run, but for those up to `stub_end` at the start of each ported one.
    fn free_spans(&self, mut stub_end: impl FnMut(UnitId) -> Option<Addr>) -> Vec<Range<Addr>> {
        let (units, mut spans) = (&self.program.survey.units, Vec::<Range<Addr>>::new());
        for id in self.program.functions.ids() {
            let (unit, mut span) = (units.of(id), self.extent(id));
            match self.fate(unit) {
                Fate::Runs => continue,
                Fate::Ported if units.leader(unit) == id => span.start = stub_end(unit).unwrap_or(span.end),
                _ => {}
            }
            match spans.last_mut() {
                _ if span.is_empty() => {}
                Some(last) if last.end == span.start => last.end = span.end,
                _ => spans.push(span),
            }
        }
        spans
    }

    /// Once addresses are settled, says whether they stand. If not, less old code is now given up, or none.
    pub(super) fn settle_old_text(&mut self) -> bool {
        if self.old_text.is_none() {
            return true;
        } else if self.fragments().next().is_none_or(|(_, first)| first.address >= self.regions.code.start) {
            self.old_text = None;
            return false;
        } else if self.lower_fates(true) {
            return false;
        }
        let mut stubs = Vec::new();
        let spans = self.free_spans(|unit| {
            let (moved, port) = self.entry_port(unit)?;
            let end = port.bytes.start + self.port_patch(moved, port)?.bytes.size().into();
            stubs.push(Stub { bytes: self.program.entry(unit)..end, pad: port.skip });
            Some(end)
        });
        if let Some(old) = &mut self.old_text {
            (old.spans, old.stubs) = (spans, stubs);
        }
        true
    }
}
