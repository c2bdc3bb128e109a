//! What a RISC-V instruction does to registers and memory. Every format has its registers in the same fields, so the
//! major opcode is mostly enough to tell.

use super::instruction::opcode::*;
use super::instruction::{I, Instruction, J, S, U, Word};
use super::{A0, A1, RA, ZERO, decode};
use crate::base::Addr;
use crate::ir::{Effect, Extend, Index, Kind, Op, Reg, RegSet, Relation, Sum};

pub fn effect(Instruction { word, len }: Instruction, addr: Addr) -> Effect {
    let [rd, rs1, rs2] =
        [word.rd(), word.rs1(), word.rs2()].map(|register| RegSet::from(register) & !RegSet::from(ZERO));
    let none = Effect { relation: relation(word), ..Effect::none(addr, len) };
    let computes = |reads| Effect {
        reads,
        writes: rd,
        kills: rd,
        op: op(word, addr).filter(|_| !rd.is_empty()).unwrap_or(Op::Other),
        ..none
    };
    let at = |offset| Some(Sum { base: nonzero(word.rs1()), index: None, offset });
    // A call that links through a register other than ra goes to outlined code or a shared prologue, which may change
    // any register.
    let results = if word.rd() == RA { rd | A0 | A1 } else { RegSet::ALL };
    match (decode::kind(word), word.opcode()) {
        (Kind::Invalid | Kind::Breakpoint, _) => Effect::unknown(addr, len),
        (Kind::SystemCall, _) => Effect { writes: RegSet::of(&[A0, A1]), ..Effect::unknown(addr, len) },
        (Kind::Jump | Kind::Trap, _) => none,
        (Kind::Call, _) => {
            Effect { writes: results, kills: rd, op: Op::Call(Some(addr.offset(word.immediate(J)))), ..none }
        }
        (Kind::IndirectCall, _) => Effect { reads: rs1, writes: results, kills: rd, op: Op::Call(None), ..none },
        (_, JALR) => {
            Effect { reads: rs1, op: Op::JumpTo(nonzero(word.rs1()).filter(|_| word.immediate(I) == 0)), ..none }
        }
        (_, BRANCH) => {
            let registers = nonzero(word.rs1()).zip(nonzero(word.rs2())).filter(|_| word.funct3() >= 6);
            let below = Op::BranchBelow { registers, taken: word.funct3() == 6, or_equal: false };
            Effect { reads: rs1 | rs2, op: if registers.is_some() { below } else { Op::Other }, ..none }
        }
        (_, LUI | AUIPC) => computes(RegSet::NONE),
        (_, OP_IMM | OP_IMM_32) => computes(rs1),
        (_, OP | OP_32) => computes(rs1 | rs2),
        (_, LOAD) => Effect { memory: at(word.immediate(I)), loads: true, ..computes(rs1) },
        (_, STORE) => Effect { reads: rs1 | rs2, memory: at(word.immediate(S)), stores: true, ..none },
        // Vector accesses share these opcodes, and may take a stride.
        (_, LOAD_FP) => Effect { reads: rs1 | rs2, memory: at(word.immediate(I)), loads: true, ..none },
        (_, STORE_FP) => Effect { reads: rs1 | rs2, memory: at(word.immediate(S)), stores: true, ..none },
        (_, AMO) if word.funct3() < 4 => {
            Effect { reads: rd | rs1 | rs2, writes: rd, memory: at(0), loads: true, stores: true, ..none }
        }
        (_, MISC_MEM) => Effect { reads: rs1, stores: true, ..none },
        (_, OP_FP) if word.bits(31, 1) == 0 => none,
        // Some of these name general registers and some do not. Assume that they do.
        (_, OP_FP | OP_V | OP_VE) => Effect { reads: rs1 | rs2, writes: rd, ..none },
        (_, opcode) if FUSED.contains(&opcode) => none,
        _ => Effect::unknown(addr, len),
    }
}

fn relation(word: Word) -> Relation {
    match (word.opcode(), word.funct3(), word.bits(25, 7)) {
        // blt, bge, bltu and bgeu; slt and sltu.
        (BRANCH, 4..=7, _) | (OP, 2 | 3, 0) if word.rs1() != ZERO && word.rs2() != ZERO => Relation::Order,
        (BRANCH, 0 | 1, _) if word.rs1() != ZERO && word.rs2() != ZERO => Relation::Equality,
        // sub and subw.
        (OP | OP_32, 0, 0x20) => Relation::Difference(Some(word.rs2())),
        // beqz and bnez; snez; seqz; czero.eqz and czero.nez.
        (BRANCH, 0 | 1, _) | (OP, 3, 0) | (OP, 5 | 7, 7) => Relation::Zero,
        (OP_IMM, 3, _) if word.immediate(I) == 1 => Relation::Zero,
        _ => Relation::None,
    }
}

fn nonzero(register: Reg) -> Option<Reg> {
    (register != ZERO).then_some(register)
}

fn op(word: Word, addr: Addr) -> Option<Op> {
    let (to, from, immediate) = (word.rd(), nonzero(word.rs1()), word.immediate(I));
    let (funct6, funct7, shift) = (word.bits(26, 6), word.bits(25, 7), word.bits(20, 6) as u8);
    let plus = |extend, shift| {
        Some(Sum { base: nonzero(word.rs2()), index: Some(Index { register: from?, extend, shift }), offset: 0 })
    };
    let (low_word, signed_word) = (Extend::unsigned(32), Extend::signed(32));
    let (sum, extend) = match (word.opcode(), word.funct3()) {
        (LOAD, funct3 @ ..7) => {
            let widen = if funct3 < 4 { Extend::signed } else { Extend::unsigned };
            return Some(Op::Load { to, from: widen(8 << (funct3 & 3)), extend: Extend::NONE });
        }
        (OP_IMM, 7) => return Some(Op::mask(to, from?, immediate as u64)),
        (OP_IMM, 5) if funct6 == 0 => return Some(Op::ShiftRight { to, from: from?, by: shift }),
        (LUI, _) => (Sum::constant(word.immediate(U) as u64), Extend::NONE),
        (AUIPC, _) => (Sum::constant(addr.offset(word.immediate(U)).0), Extend::NONE),
        (OP_IMM, 0) => (Sum { base: from, index: None, offset: immediate }, Extend::NONE),
        (OP_IMM_32, 0) => (Sum { base: from, index: None, offset: immediate }, signed_word),
        (OP_IMM, 1) if funct6 == 0 => (Sum::index(Index::new(from?, shift)), Extend::NONE),
        (OP, 0) if funct7 == 0 => (plus(Extend::NONE, 0)?, Extend::NONE),
        // Zba: slli.uw, add.uw, and sh1add to sh3add with and without .uw.
        (OP_IMM_32, 1) if funct6 == 2 => (Sum::index(Index { register: from?, extend: low_word, shift }), Extend::NONE),
        (OP_32, 0) if funct7 == 4 => (plus(low_word, 0)?, Extend::NONE),
        (opcode @ (OP | OP_32), funct3 @ (2 | 4 | 6)) if funct7 == 0x10 => {
            (plus(if opcode == OP { Extend::NONE } else { low_word }, funct3 as u8 / 2)?, Extend::NONE)
        }
        _ => return None,
    };
    Some(Op::Set { to, sum, extend })
}
