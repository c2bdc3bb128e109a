//! Turns a unit's bytes into a control-flow graph, or says why the unit must stay where it is.
//!
//! Blocks are found by following control flow from the entry, so data inside a function is never copied or mistaken for
//! code. Jump tables make that circular. To follow one takes a proof about the graph, and the table's cases then add
//! blocks and edges that could break the proof. So the proofs are repeated in rounds until a round changes nothing.
//! That last round has checked every table against the complete graph.

mod blocks;
mod constants;
mod effects;
pub mod endings;
mod escapes;
mod exclusive;
pub mod flag_arguments;
pub mod go;
mod listing;
pub mod liveness;
mod ports;
mod references;
pub mod scratch;
mod symbolic;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::go::NeededNops;
use self::listing::Listing;
use self::tables::{Jump, Prover};
use crate::base::{Addr, UnitId};
use crate::format::unwind::{FdeId, Personality};
use crate::ir::cfg::{Cfg, EntryKind};
use crate::ir::{Frame, Kind, Obstacle, Pin};
use crate::program::Program;
use crate::program::elf::Function;
use crate::program::read_frame;
use crate::program::survey::{Reference, pinning};

/// A unit of more bytes than this is pinned. Offsets in new code have 32 bits, and counters can make code many times
/// larger.
const SIZE_LIMIT: u64 = 64 << 20;
/// A unit whose graph still changes after this many rounds of proofs is pinned. Each round can follow one more level of
/// nested switches.
const ROUND_LIMIT: usize = 100;

struct Lifter<'a> {
    program: Program<'a>,
    unit: UnitId,
    listing: Listing<'a>,
    frame: Option<Frame>,
    /// Present for a Go function.
    needed_nops: Option<NeededNops>,
    /// The survey's references to any of the unit's parts.
    references: Vec<Reference>,
    /// What is known of each reachable indirect jump.
    jumps: BTreeMap<Addr, Jump>,
}

pub fn lift(program: Program<'_>, unit: UnitId) -> Result<Cfg, Pin> {
    if let Some(pin) = program.survey.units.parts(unit).iter().find_map(|&part| program.survey.pins.of(part)) {
        return Err(pin);
    }
    if program.size(unit) > SIZE_LIMIT {
        return Err(Obstacle::TooLarge.at(program.entry(unit)));
    }
    let described = program.parts(unit).filter_map(|part| Some(fde_of(program, part)?.map(|fde| (part.range(), fde))));
    let described = described.collect::<Result<Vec<_>, _>>()?;
    let is_known = described.iter().all(|&(_, fde)| program.survey.pins.knows_personality(program.frames, fde));
    let personality = if is_known { Personality::Known } else { Personality::Unknown };
    let read = || read_frame(program.image, program.frames, &described, personality);
    let frame = (!described.is_empty()).then(read).transpose()?;
    let references =
        program.parts(unit).flat_map(|part| program.survey.references(part.start..part.limit)).copied().collect();
    let (entry, listing) = (program.entry(unit), Listing::new(program, unit));
    let go_function = program.go_function(entry);
    if let Some(function) = go_function {
        go::check_tables(program, function, entry + program.size(unit))?;
    }
    let needed_nops = NeededNops::of(program, entry);
    let mut lifter = Lifter { program, unit, listing, frame, needed_nops, references, jumps: BTreeMap::new() };
    lifter.follow_direct_flow(go_function.and_then(|function| function.defer_return()))?;
    let mut cfg = lifter.follow_indirect_flow()?;
    pinning::lifted::check(program.functions, program.survey, unit, &cfg, &lifter)?;

    exclusive::mark(&mut cfg);
    cfg.labels_follow = lifter.labels_follow();
    cfg.never_leads_to_old_code = lifter.never_leads_to_old_code();
    cfg.ports = lifter.ports(&cfg);
    go_function.into_iter().for_each(|function| go::shorten_ports(program, function, &mut cfg));
    cfg.entry_follows = if go_function.is_some() { lifter.is_all_in_copy(&cfg) } else { lifter.entry_follows() };
    cfg.unentered = lifter.unentered(&cfg);
    cfg.frame = lifter.frame;
    Ok(cfg)
}

/// The FDE that describes a part, if it has one. An FDE may start after an `endbr64` or `bti`, or after a tracer's
/// no-ops. Those change no unwind state, so its first row holds for them too. Any other late start pins the unit.
fn fde_of(program: Program<'_>, part: &Function) -> Option<Result<FdeId, Pin>> {
    part.fde.map(Ok).or_else(|| {
        let (id, mut insns) = (program.frames.first_within(part.range())?, Vec::new());
        program.arch.decode(program.image.code(part.start..program.frames.fde(id).start), part.start, &mut insns);
        let is_idle = insns.iter().all(|insn| matches!(insn.kind, Kind::Nop | Kind::LandingPad));
        Some(is_idle.then_some(id).ok_or(Obstacle::Unwind.at(part.start)))
    })
}

impl Lifter<'_> {
    /// Go's runtime enters a function at `defer_return` after a panic, as an unwinder enters one at a landing pad.
    fn follow_direct_flow(&mut self, defer_return: Option<Addr>) -> Result<(), Pin> {
        self.listing.enter(self.program.entry(self.unit), EntryKind::Open)?;
        for pad in self.frame.iter().flat_map(Frame::pads).map(|(_, pad)| pad).chain(defer_return) {
            self.listing.enter(pad, EntryKind::LandingPad)?;
        }
        for reference in &self.references {
            // A jump from another function may really be data that the survey decoded as code. So it is believed only
            // if it lands on an instruction boundary of this unit's sweep.
            let is_foreign =
                reference.is_transfer() && !self.is_own(reference) && !self.listing.follows_displaced(reference.target);
            if is_foreign && self.listing.is_boundary(reference.target) {
                self.listing.enter(reference.target, EntryKind::Open)?;
            }
        }
        Ok(())
    }

    fn follow_indirect_flow(&mut self) -> Result<Cfg, Pin> {
        for _ in 0..ROUND_LIMIT {
            let cfg = self.blocks();
            let mut changed = false;
            let mut prover = Prover::new(self.program, &self.listing, &cfg, self.frame.as_ref());
            for id in cfg.ids().filter(|&id| cfg.block(id).last.kind == Kind::IndirectJump) {
                let at = cfg.block(id).last.addr;
                let known = self.jumps.get(&at);
                let jump = prover.prove(id).succeeding(known);
                // The graph treats a jump that has not been looked at as unproved, so only a change of table alters it.
                changed |= known.and_then(Jump::table) != jump.table();
                self.jumps.insert(at, jump);
            }
            for table in self.jumps.values().filter_map(Jump::table) {
                for &target in &table.targets {
                    if self.listing.is_boundary(target) {
                        self.listing.enter(target, EntryKind::None)?;
                    }
                }
            }
            if !changed {
                for label in self.labels() {
                    changed |= self.listing.enter(label, EntryKind::Open)?;
                }
            }
            if !changed {
                return Ok(cfg);
            }
        }
        Err(Obstacle::TooLarge.at(self.program.entry(self.unit)))
    }

    /// Whether a reference is made from within this unit.
    fn is_own(&self, reference: &Reference) -> bool {
        self.listing.contains(reference.site)
    }
}
