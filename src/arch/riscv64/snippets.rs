//! The code that rbolt adds: counters, calls of the runtime, and table dispatch.

use super::instruction::opcode::*;
use super::instruction::{I, S, Word, addi, first};
use super::{A0, A1, CALLER_SAVED, RA, SP, ZERO};
use crate::base::Addr;
use crate::format::counting::format::SLOT_WINDOW;
use crate::ir::code::{Code, Held, Label, SlotPart, Spill, Target};
use crate::ir::{CountedSite, Dispatch, Extend, Hook, LinkKind, Reg, RegSet, TargetTest};

fn put(code: &mut Code, words: &[Word]) {
    code.bytes.extend(words.iter().flat_map(|word| word.0.to_le_bytes()));
}

fn set(code: &mut Code, upper: u32, to: Reg, target: Target) {
    let template = u64::from(addi(to, to, 0).0) << 32 | u64::from(Word::new(upper, 0, to, ZERO, ZERO).0);
    let kind = if upper == AUIPC { LinkKind::Operand { field: 0 } } else { LinkKind::Number { field: 0 } };
    code.link(kind, &template.to_le_bytes(), target);
}

/// Emits `body` with these registers saved on the stack. The link register, if it is one, comes first.
fn saving(code: &mut Code, registers: &[Reg], body: impl FnOnce(&mut Code)) {
    if registers.is_empty() {
        return body(code);
    }
    let depth = (8 * registers.len() as u8).next_multiple_of(16);
    let slots = || registers.iter().copied().zip((0..).step_by(8));
    put(code, &[addi(SP, SP, -i64::from(depth))]);
    code.stack(depth);
    slots().for_each(|(register, offset)| put(code, &[Word::new(STORE, 3, ZERO, SP, register).with(S, offset)]));
    code.spilled(Spill { depth, held: if registers[0] == RA { Held::Link } else { Held::Nothing } });
    body(code);
    slots().for_each(|(register, offset)| put(code, &[Word::new(LOAD, 3, register, SP, ZERO).with(I, offset)]));
    put(code, &[addi(SP, SP, depth.into())]);
    code.stack(0);
}

pub fn count(code: &mut Code, counter: Target, free: RegSet) {
    let mut usable = (free & CALLER_SAVED).iter().chain((CALLER_SAVED & !free).iter());
    let registers @ [address, one] = [(); 2].map(|()| usable.next().unwrap_or(A0));
    saving(code, &registers[registers.partition_point(|&register| free.contains(register))..], |code| {
        set(code, AUIPC, address, counter);
        put(code, &[addi(one, ZERO, 1), Word::new(AMO, 3, ZERO, address, one)]); // amoadd.d zero, one, (address)
    });
}

/// Looks for the target in the cache, and calls the runtime if it is not there. That takes the site's first slot in a0,
/// the target in a1 and the site in a2.
pub fn record_target(code: &mut Code, site: CountedSite<'_>) {
    let (jump, slot) = (first(site.bytes).word, |part| Target::Slot(site.first_slot, part));
    let (address, target, offset, value) = (A0, A1, Reg(A1.0 + 1), RA);
    let shift = |direction, from, bits: u32| Word::new(OP_IMM, direction, offset, from, ZERO).with(I, bits.into());
    let (add_offset, unused_bits) = (Word::new(OP, 0, address, address, offset), 64 - SLOT_WINDOW.ilog2());
    saving(code, &[RA, address, target, offset], |code| {
        put(code, &[addi(target, jump.rs1(), jump.immediate(I))]);
        put(code, &[shift(1, target, unused_bits), shift(5, offset, unused_bits - 4)]); // slli; srli
        set(code, AUIPC, address, slot(SlotPart::Entry));
        put(code, &[add_offset, Word::new(LOAD, 3, value, address, ZERO)]);
        set(code, AUIPC, address, slot(SlotPart::Pair));
        // The two jumps skip six words and four. The call is indirect so that placement cannot lengthen it.
        put(code, &[Word(Word::new(BRANCH, 0, ZERO, value, target).0 | 28 << 7)]); // beq value, target, 1f
        set(code, AUIPC, offset, Target::SiteAsAddress(site.number));
        set(code, AUIPC, RA, Target::Runtime(Hook::Record));
        put(code, &[Word::new(JALR, 0, RA, RA, ZERO), Word(JAL | 20 << 20)]); // j 2f
        put(code, &[add_offset, addi(address, address, 8), addi(value, ZERO, 1)]); // 1:
        put(code, &[Word::new(AMO, 3, ZERO, address, value)]); // amoadd.d; 2:
    });
}

pub fn call_hook(code: &mut Code, hook: Hook) {
    let call = Word::new(JAL, 0, RA, ZERO, ZERO).0.to_le_bytes();
    saving(code, &[RA], |code| code.link(LinkKind::Call, &call, Target::Runtime(hook)));
}

pub fn can_dispatch(dispatch: &Dispatch, bytes: &[u8]) -> bool {
    let offset = first(bytes).word.immediate(I);
    let guardable = dispatch.guard.is_none_or(|guard| {
        guard.extend == Extend::NONE && Addr(guard.bias).offset(offset) == dispatch.table && guard.limit < 1 << 11
    });
    guardable && dispatch.entry.bits >= 32 && dispatch.spare().is_some()
}

pub fn guard(code: &mut Code, dispatch: &Dispatch, fallback: Label) {
    let (Some(guard), Some((spare, restore))) = (dispatch.guard, dispatch.spare()) else { return };
    set(code, AUIPC, spare, Target::Fixed(Addr(guard.bias)));
    let subtract = Word(Word::new(OP, 0, spare, guard.register, spare).0 | 1 << 30);
    put(code, &[subtract, Word::new(OP_IMM, 3, spare, spare, ZERO).with(I, guard.limit.into())]); // sub; sltiu
    let (in_range, test) = (code.new_label(), Word::new(BRANCH, 1, ZERO, spare, ZERO)); // bnez
    code.link(LinkKind::Branch { inverted: false }, &test.0.to_le_bytes(), Target::Label(in_range));
    if restore {
        set(code, AUIPC, spare, Target::Fixed(dispatch.table));
    }
    code.link(LinkKind::Jump, &JAL.to_le_bytes(), Target::Label(fallback));
    code.bind(in_range);
}

/// Earlier instructions have computed the entry's address in the original table, so this adds the distance from that
/// table to its copy.
pub fn dispatch(code: &mut Code, dispatch: &Dispatch, table: u32, at: Addr, bytes: &[u8]) {
    let Some((spare, restore)) = dispatch.spare().filter(|_| at == dispatch.load.addr) else { return code.put(bytes) };
    let load = first(bytes).word;
    set(code, LUI, spare, Target::TableShift(table));
    let moved = Word::new(LOAD, load.funct3(), load.rd(), spare, ZERO).with(I, load.immediate(I));
    put(code, &[Word::new(OP, 0, spare, spare, load.rs1()), moved]);
    if restore && spare != load.rd() {
        set(code, AUIPC, spare, Target::Fixed(dispatch.table));
    }
}

pub fn can_test_target(bytes: &[u8]) -> bool {
    let jump = first(bytes).word;
    jump.opcode() == JALR && [ZERO, RA].contains(&jump.rd()) && jump.immediate(I) == 0
}

pub fn test_target(code: &mut Code, test: &TargetTest<'_>) {
    set(code, AUIPC, test.scratch, test.expected);
    let branch = Word::new(BRANCH, 0, ZERO, test.scratch, first(test.bytes).word.rs1()); // beq
    code.link(LinkKind::Branch { inverted: !test.if_equal }, &branch.0.to_le_bytes(), Target::Label(test.to));
}
