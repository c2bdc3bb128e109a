//! Follows a computed address through its function, for as long as a register holds it.

use rustc_hash::FxHashMap;

use super::Usage;
use crate::arch::{Arch, Effect, Insn, Kind, Op, RegSet};
use crate::ir::Addr;

/// How many bytes are decoded at a time, and in all. An address that is still held after that must keep its value.
const STRIDE: usize = 48;
const BUDGET: usize = 1 << 14;

struct Follower<'a> {
    arch: &'a dyn Arch,
    bytes: &'a [u8],
    start: Addr,
    effects: Vec<Effect>,
}

/// `bytes`, at `start`, are the function of `insn`, which holds or computes the address.
pub fn usage(arch: &dyn Arch, insn: &Insn, bytes: &[u8], start: Addr) -> Usage {
    let mut follower = Follower { arch, bytes, start, effects: Vec::new() };
    let holder = match *follower.effects_of(insn) {
        [.., Effect { op: Op::Set { to, sum, .. }, .. }] if insn.is_pc_relative() || sum.registers().is_empty() => to,
        [Effect { op: Op::Compare { .. }, .. } | Effect { stores: true, loads: false, .. }] => return Usage::Kept,
        _ => return Usage::Arithmetic,
    };
    follower.follow(insn.end(), holder.into()).err().unwrap_or(Usage::Kept)
}

impl Follower<'_> {
    fn effects_of(&mut self, insn: &Insn) -> &[Effect] {
        self.effects.clear();
        self.arch.effects(
            &self.bytes[(insn.addr - self.start) as usize..][..insn.len.into()],
            insn.addr,
            &mut self.effects,
        );
        &self.effects
    }

    /// Fails with the first use that is more than keeping the address.
    fn follow(&mut self, from: Addr, holders: RegSet) -> Result<(), Usage> {
        let (mut pending, mut followed) = (vec![(from, holders)], FxHashMap::<Addr, RegSet>::default());
        let (mut insns, mut spent, mut is_straight) = (Vec::new(), 0, true);
        while let Some((address, mut holders)) = pending.pop() {
            let known = followed.entry(address).or_default();
            let rest = usize::try_from(address - self.start).ok().and_then(|offset| self.bytes.get(offset..));
            let Some(rest) = rest.filter(|rest| !rest.is_empty() && !(holders & !*known).is_empty()) else { continue };
            *known |= holders;
            spent += STRIDE;
            if spent > BUDGET {
                return Err(Usage::Arithmetic);
            }
            insns.clear();
            self.arch.decode(&rest[..rest.len().min(STRIDE)], address, &mut insns);
            // The last few may have been cut short.
            insns.retain(|insn| rest.len() <= STRIDE || insn.addr - address < STRIDE as u64 - 16);
            let mut next = None;
            for insn in &insns {
                for effect in self.effects_of(insn) {
                    // A path that is only assumed to run is no proof that code is read, which would pin it.
                    holders =
                        step(holders, effect).map_err(|usage| if is_straight { usage } else { Usage::Arithmetic })?;
                }
                is_straight &= !insn.is_call() && insn.falls_through();
                pending.extend(matches!(insn.kind, Kind::Jump | Kind::Branch).then_some((insn.target, holders)));
                next = (insn.falls_through() && !holders.is_empty()).then_some((insn.end(), holders));
                if next.is_none() {
                    break;
                }
            }
            is_straight &= next.is_some();
            pending.extend(next);
        }
        Ok(())
    }
}

/// The registers that hold the address after an instruction.
fn step(holders: RegSet, effect: &Effect) -> Result<RegSet, Usage> {
    let results = effect.writes & RegSet::GENERAL;
    let passes_it_on = matches!(effect.op, Op::Call(_)) || effect.reads == RegSet::ALL;
    if (effect.reads & holders).is_empty() {
        Ok(holders & !effect.writes)
    } else if effect.memory.is_some_and(|address| !(address.registers() & holders).is_empty()) {
        Err(Usage::Dereferenced)
    } else if effect.copies().is_some() || effect.op == Op::Select {
        Ok(holders | results)
    } else if passes_it_on || effect.stores || results.is_empty() {
        Ok(holders & !effect.kills)
    } else {
        Err(Usage::Arithmetic)
    }
}
