//! Finds the numbers of system calls, and the calls that end or replace the process without running its finalizers.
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

/// Sets `ends_process` on each site of the graph that ends or replaces the process.
pub fn mark(program: Program<'_>, cfg: &mut Cfg) {
    let is_near_slot = |address: Addr| program.survey.ending_slots.iter().any(|slot| slot.0.abs_diff(address.0) < PAGE);
    if !cfg.sites.iter().any(|site| {
        site.insn.kind == Kind::SystemCall || (site.insn.is_pc_relative() && is_near_slot(site.insn.target))
    }) {
        return;
    }
    let constants = Constants::solve(program, cfg, cfg.frame.as_ref());
    for id in cfg.ids() {
        let (endings, sites) = (endings(program, cfg, &constants, id), cfg.block(id).sites.clone());
        for site in &mut cfg.sites[sites.start as usize..sites.end as usize] {
            site.ends_process = endings.contains(&site.insn.addr);
        }
    }
}

/// Each system call of a graph, with its block, and its number if that is a constant.
pub fn system_calls(program: Program<'_>, cfg: &Cfg) -> Vec<(BlockId, Insn, Option<u64>)> {
    let mut found = Vec::new();
    if !cfg.sites.iter().any(|site| site.insn.kind == Kind::SystemCall) {
        return found;
    }
    let constants = Constants::solve(program, cfg, cfg.frame.as_ref());
    for (id, block) in cfg.ids().zip(&cfg.blocks) {
        let (mut values, mut all) = (constants.at(id), Vec::new());
        effects::of_block(program, cfg, block, &mut all);
        let mut calls =
            cfg.sites(block).iter().map(|site| site.insn).filter(|it| it.kind == Kind::SystemCall).peekable();
        for effect in &all {
            let number = values[program.arch.facts().system_call_number.index()];
            found.extend(calls.next_if(|call| call.addr == effect.addr).map(|call| (id, call, number)));
            step(&mut values, effect);
        }
    }
    found
}

fn endings(program: Program<'_>, cfg: &Cfg, constants: &Constants, id: BlockId) -> Vec<Addr> {
    let (facts, block) = (program.arch.facts(), cfg.block(id));
    let (mut values, mut all, mut endings) = (constants.at(id), Vec::new(), Vec::new());
    effects::of_block(program, cfg, block, &mut all);
    // The registers that hold a pointer to a function such as `_exit` or `execve`, loaded from its GOT slot.
    let mut function_pointers = RegSet::NONE;
    for effect in &all {
        let slot = effect.memory.and_then(|address| evaluate(&values, &address));
        let reads_slot = slot.is_some_and(|slot| program.survey.ending_slots.contains(&Addr(slot)));
        let uses_function = reads_slot || !(effect.reads & function_pointers).is_empty();
        let ends = match effect.op {
            Op::Call(None) | Op::JumpTo(_) => uses_function,
            _ => {
                values[facts.system_call_number.index()].is_some_and(|number| facts.process_enders.contains(&number))
                    && cfg
                        .sites(block)
                        .iter()
                        .any(|site| (site.insn.addr, site.insn.kind) == (effect.addr, Kind::SystemCall))
            }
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
