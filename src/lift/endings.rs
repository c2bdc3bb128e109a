//! Finds the calls and system calls that end or replace the process without running its finalizers.
//!
//! An instrumented program must save its counts before these. Calls through the PLT are known by name. This module
//! finds the rest: raw system calls, and calls through a GOT slot, as `-fno-plt` makes them.

use super::constants::{Constants, evaluate, step};
use super::effects;
use crate::base::{Addr, BlockId};
use crate::ir::cfg::Cfg;
use crate::ir::{Insn, Kind, Op, RegSet};
use crate::program::Program;

/// Where a GOT slot's address is formed in two instructions, the first gives a value within this many bytes of the
/// slot. A unit with no operand so near to a slot, and no system call, needs no analysis.
const PAGE: u64 = 0x1000;

pub struct SystemCall {
    pub block: BlockId,
    pub insn: Insn,
    /// `None` unless it is a constant.
    pub number: Option<u64>,
}

/// Sets `ends_process` on each site of the graph that ends or replaces the process. Gives all of its system calls.
pub fn mark(program: Program<'_>, cfg: &mut Cfg) -> Vec<SystemCall> {
    let mut system_calls = Vec::new();
    let is_near_slot = |address: Addr| program.survey.ending_slots.iter().any(|slot| slot.0.abs_diff(address.0) < PAGE);
    if !cfg.sites.iter().any(|site| {
        site.insn.kind == Kind::SystemCall || (site.insn.is_pc_relative() && is_near_slot(site.insn.target))
    }) {
        return system_calls;
    }
    let constants = Constants::solve(program, cfg, cfg.frame.as_ref());
    for id in cfg.ids() {
        let (endings, sites) = (endings(program, cfg, &constants, id, &mut system_calls), cfg.block(id).sites.clone());
        for site in &mut cfg.sites[sites.start as usize..sites.end as usize] {
            site.ends_process = endings.contains(&site.insn.addr);
        }
    }
    system_calls
}

/// The addresses at which a block ends the process. Its system calls are added to `system_calls`.
fn endings(
    program: Program<'_>,
    cfg: &Cfg,
    constants: &Constants,
    id: BlockId,
    system_calls: &mut Vec<SystemCall>,
) -> Vec<Addr> {
    let (facts, block) = (program.arch.facts(), cfg.block(id));
    let (mut values, mut all, mut endings) = (constants.at(id), Vec::new(), Vec::new());
    effects::of_block(program, cfg, block, &mut all);
    // The registers that hold a pointer to a function such as `_exit` or `execve`, loaded from its GOT slot.
    let mut function_pointers = RegSet::NONE;
    let mut unseen = cfg.sites(block).iter().map(|site| site.insn).filter(|it| it.kind == Kind::SystemCall).peekable();
    for effect in &all {
        let slot = effect.memory.and_then(|address| evaluate(&values, &address));
        let reads_slot = slot.is_some_and(|slot| program.survey.ending_slots.contains(&Addr(slot)));
        let uses_function = reads_slot || !(effect.reads & function_pointers).is_empty();
        let number = values[facts.system_call_number.index()];
        let system_call = unseen.next_if(|insn| insn.addr == effect.addr);
        system_calls.extend(system_call.map(|insn| SystemCall { block: id, insn, number }));
        let ends = match effect.op {
            Op::Call(None) | Op::JumpTo(_) => uses_function,
            _ => system_call.is_some() && number.is_some_and(|number| facts.process_enders.contains(&number)),
        };
        if ends {
            endings.push(effect.addr);
        }
        function_pointers = function_pointers & !effect.writes;
        if (reads_slot && effect.loads) || (uses_function && effect.copies().is_some()) {
            function_pointers |= effect.kills & RegSet::GENERAL;
        }
        step(&mut values, effect);
    }
    endings
}
