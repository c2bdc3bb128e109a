//! The places where control may arrive from code that is not instrumented.
//!
//! That code may have started a thread, forked, or taken the register that leads to a thread's shard, so the runtime
//! checks before the next counter runs. The places are entry points, landing pads, and the returns from calls. A direct
//! call between instrumented units needs neither check, unless the callee may leave by a tail call. [`super::callees`]
//! works out which may.

use std::sync::atomic::Ordering::Relaxed;

use super::sharding::Sharding;
use crate::base::{Addr, BlockId};
use crate::ir::cfg::{Block, Cfg, EntryKind, Exit};
use crate::ir::code::Target;
use crate::ir::{Hook, Insn, Kind};
use crate::lift::endings::SystemCall;
use crate::program::Program;
use crate::program::survey::How;

/// What placement needs to know of one unit's checks.
#[derive(Debug, Default)]
pub struct Checks {
    /// How far past its entry a direct call or jump from instrumented code enters.
    pub skip: u8,
    /// Where it jumps to outside itself, or `None` if some of those places are unknown.
    pub tail_calls: Option<Box<[Addr]>>,
}

/// Adds a unit's checks. They must precede any counter at the same place.
pub(super) fn add(program: Program<'_>, cfg: &mut Cfg, sharding: &Sharding, system_calls: &[SystemCall]) -> Checks {
    let (shards, arrive, entry) = (sharding.shards, Target::Runtime(Hook::Arrive), cfg.block(Cfg::ENTRY).start);
    let check_after = |call: &Insn| match (call.kind, program.functions.starting_at(call.target)) {
        (Kind::IndirectCall, _) => (!sharding.reaches_ordinary_import(call)).then_some(arrive),
        (_, Some(callee)) => {
            sharding.may_need_check[callee.index()].load(Relaxed).then_some(Target::CheckAfter(call.target))
        }
        // A call within a unit, as in a retpoline, is made for the sake of its return address.
        (_, None) => (program.unit_at(call.target) != program.unit_at(entry)).then_some(arrive),
    };
    let has_indirect_jump = cfg.blocks.iter().any(|block| block.exit == Exit::Indirect);
    let entry_size = cfg.block(Cfg::ENTRY).size();
    let mut skip = 0;
    let mut calls = Vec::new();
    for id in cfg.ids() {
        let block = cfg.block(id);
        let (first, kind) = (block.start + block.prefix.into(), block.entry_kind);
        calls.extend(cfg.calls(block).filter_map(|call| Some((*call, check_after(call)?))));
        if kind == EntryKind::LandingPad {
            cfg.insert(id, first, |code| shards.arrive_after_call(code, arrive));
        } else if id == Cfg::ENTRY || (kind == EntryKind::Open && !(has_indirect_jump && is_label(program, block))) {
            cfg.insert(id, first, |code| program.arch.call_hook(code, Hook::Arrive));
        }
        if id == Cfg::ENTRY && first == after_pad(program, cfg.block(id).start) {
            skip = (u64::from(cfg.block(id).prefix) + cfg.block(id).size() - entry_size) as u8;
        }
        for (call, check) in calls.drain(..) {
            if let Some(at) = place_after(program, cfg, id, &call) {
                cfg.insert(id, at, |code| shards.arrive_after_call(code, check));
            }
        }
    }
    for &SystemCall { block: id, insn: call, number } in system_calls {
        if let Some((hook, at)) = shards.arrival_after_system_call(number).zip(place_after(program, cfg, id, &call)) {
            cfg.insert(id, at, |code| program.arch.call_hook(code, hook));
        }
    }

    Checks { skip, tail_calls: tail_calls(cfg, sharding) }
}

fn tail_calls(cfg: &Cfg, sharding: &Sharding) -> Option<Box<[Addr]>> {
    let mut targets = Vec::new();
    for block in &cfg.blocks {
        match block.exit {
            Exit::Indirect if sharding.reaches_ordinary_import(&block.last) => {}
            Exit::Indirect => targets.push(sharding.own_target(&block.last)?),
            Exit::Table(table) if cfg.tables[table as usize].may_leave() && !cfg.never_leads_to_old_code => {
                return None;
            }
            // A function that ends in a call is not meant to run on into the next.
            Exit::FallThrough if block.last.is_call() => {}
            _ => {
                let outside = cfg.edges(block).iter().filter(|edge| edge.to.block().is_none());
                targets.extend(outside.map(|edge| cfg.address(edge.to)));
            }
        }
    }
    Some(targets.into())
}

/// Whether an entry point is no function of its own, so that in a unit with a computed goto it is that jump's target.
fn is_label(program: Program<'_>, block: &Block) -> bool {
    !program.survey.references_at(block.start).iter().any(|it| matches!(it.how, How::Export | How::Call))
}

/// Steps over a landing-pad instruction, if there is one here.
fn after_pad(program: Program<'_>, address: Addr) -> Addr {
    const LONGEST_PAD: u64 = 4;
    let mut insns = Vec::new();
    program.arch.decode(program.image.code(address..address + LONGEST_PAD), address, &mut insns);
    insns.first().filter(|insn| insn.is_landing_pad()).map_or(address, Insn::end)
}

/// The first place after a call at which code may be added, or `None` if the call does not return.
pub(super) fn place_after(program: Program<'_>, cfg: &Cfg, id: BlockId, call: &Insn) -> Option<Addr> {
    let block = cfg.block(id);
    let at = after_pad(program, call.end()).clamp(block.start + block.prefix.into(), block.span_end());
    (block.exit != Exit::Stop || call.end() < block.span_end()).then_some(at)
}
