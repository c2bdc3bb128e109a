//! Follows a computed address through the straight-line code after it.

use super::Usage;
use crate::arch::{Arch, Insn, Op, RegSet};

/// Arithmetic on an address follows closely on taking it.
const WINDOW: usize = 64;

/// `bytes` start at `insn`, which holds or computes the address.
pub fn usage(arch: &dyn Arch, insn: &Insn, bytes: &[u8]) -> Usage {
    let (mut insns, mut effects) = (Vec::new(), Vec::new());
    arch.decode(&bytes[..bytes.len().min(WINDOW)], insn.addr, &mut insns);
    let straight = insns.iter().take_while(|it| it.falls_through() && !it.is_call()).last().unwrap_or(insn);
    arch.effects(&bytes[..(straight.end() - insn.addr) as usize], insn.addr, &mut effects);

    let own = effects.partition_point(|effect| effect.addr < insn.end());
    let Some(taking) = own.checked_sub(1).map(|last| &effects[last]) else { return Usage::Arithmetic };
    let mut holders = match taking.op {
        Op::Set { to, sum, .. } if insn.is_pc_relative() || own > 1 || sum.registers().is_empty() => RegSet::from(to),
        Op::Compare { .. } => return Usage::Kept,
        _ if taking.stores && !taking.loads => return Usage::Kept,
        _ => return Usage::Arithmetic,
    };
    for effect in &effects[own..] {
        let reads = !(effect.reads & holders).is_empty();
        let results = effect.writes & RegSet::GENERAL;
        if !reads {
            holders = holders & !effect.kills;
        } else if effect.memory.is_some_and(|address| !(address.registers() & holders).is_empty()) {
            return Usage::Dereferenced;
        } else if effect.copies().is_some() || effect.op == Op::Select {
            holders |= results;
        } else if !effect.stores && !results.is_empty() {
            return Usage::Arithmetic;
        }
    }
    Usage::Kept
}
