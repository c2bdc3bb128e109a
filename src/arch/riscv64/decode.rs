//! Finds each RISC-V instruction's control flow and the address that it refers to.
//!
//! An `auipc` and the instruction that completes it are decoded as one `Insn` when they are adjacent and no other
//! instruction can see the upper half. Any other `auipc` stands alone. Moved code gives its register the same value as
//! before, so the instructions that use it need not be found.

use super::instruction::opcode::*;
use super::instruction::{B, I, ILLEGAL, Instruction, J, OPAQUE, S, U, Word, first};
use super::{RA, T0, ZERO};
use crate::arch::{Guess, Swept};
use crate::base::Addr;
use crate::ir::{Insn, Kind, Operand, Reg};

pub fn sweep(bytes: &[u8], address: Addr, out: &mut Vec<Insn>) {
    let mut offset = 0;
    while offset < bytes.len() {
        let (addr, rest) = (address + offset as u64, &bytes[offset..]);
        let insn = if addr.0.is_multiple_of(2) { decode(addr, rest) } else { Insn::new(addr, 1, Kind::Invalid) };
        offset += usize::from(insn.len);
        out.push(insn);
    }
}

fn decode(addr: Addr, bytes: &[u8]) -> Insn {
    let Instruction { word, len } = first(bytes);
    let insn = Insn::new(addr, len, kind(word));
    match word.opcode() {
        JAL => Insn { target: addr.offset(word.immediate(J)), ..insn },
        BRANCH => Insn { target: addr.offset(word.immediate(B)), ..insn },
        AUIPC if insn.kind == Kind::Plain => {
            let (high, next) = (addr.offset(word.immediate(U)), first(&bytes[4..]));
            let pair = Insn { len: 8, target: high.offset(next.word.immediate(I)), ..insn };
            let overwrites = next.word.rd() == word.rd();
            match next.word.opcode() {
                _ if next.len != 4 || next.word.rs1() != word.rd() => {
                    Insn { operand: Operand::High, target: high, ..insn }
                }
                JALR if next.word.rd() == ZERO => Insn { kind: Kind::Jump, ..pair },
                JALR => Insn { kind: Kind::Call, ..pair },
                OP_IMM if overwrites && next.word.is_addi() => Insn { operand: Operand::Address, ..pair },
                LOAD if overwrites => Insn { operand: Operand::Memory, ..pair },
                _ => Insn { operand: Operand::High, target: high, ..insn },
            }
        }
        _ => insn,
    }
}

pub fn kind(word: Word) -> Kind {
    const NOP: Word = Word(0x13);
    const UNIMP: Word = Word(0xc000_1073);
    match word.opcode() {
        _ if word == NOP => Kind::Nop,
        _ if word == ILLEGAL || word == UNIMP => Kind::Trap,
        JAL if word.rd() == ZERO => Kind::Jump,
        JAL => Kind::Call,
        JALR if word.funct3() != 0 => Kind::Invalid,
        JALR if word.rd() != ZERO => Kind::IndirectCall,
        JALR if [RA, T0].contains(&word.rs1()) && word.immediate(I) == 0 => Kind::Return,
        JALR => Kind::IndirectJump,
        BRANCH if matches!(word.funct3(), 2 | 3) => Kind::Invalid,
        BRANCH => Kind::Branch,
        AUIPC if word.rd() == ZERO => Kind::LandingPad,
        AMO if word.bits(27, 5) == 2 => Kind::LoadExclusive,
        AMO if word.bits(27, 5) == 3 => Kind::StoreExclusive,
        SYSTEM if word.0 == SYSTEM => Kind::SystemCall,
        SYSTEM if word.0 == 1 << 20 | SYSTEM => Kind::Breakpoint,
        LOAD | LOAD_FP | MISC_MEM | OP_IMM | AUIPC | OP_IMM_32 | STORE | STORE_FP | AMO | OP | LUI | OP_32 | OP_FP
        | OP_V | OP_VE | SYSTEM => Kind::Plain,
        opcode if FUSED.contains(&opcode) || word == OPAQUE => Kind::Plain,
        // Vendors put branches in the custom opcodes, so those cannot be copied blindly.
        _ => Kind::Invalid,
    }
}

/// Finds the addresses that are formed by an `auipc` or a `lui` and a separate instruction that adds the low 12 bits.
/// The code is read in address order, without following branches. The two halves may also come in the other order, or
/// meet through the stack, so each upper half that lies near code is tried with every lower half too.
pub fn split_addresses(swept: &Swept<'_>, visit: &mut dyn FnMut(Addr, Addr, Guess)) {
    let Some(start) = swept.insns.first().map(|insn| insn.addr) else { return };
    let word_at = |address: Addr| first(&swept.bytes[(address - start) as usize..]).word;
    let is_near_code = |high: Addr| high + 0x800 >= swept.code.start && high < swept.code.end + 0x800;
    let (mut highs, mut near_code) = ([None; Reg::GENERAL], Vec::new());
    for insn in swept.insns.iter().filter(|insn| insn.len <= 4) {
        let word = word_at(insn.addr);
        let low = if matches!(word.opcode(), STORE | STORE_FP) { word.immediate(S) } else { word.immediate(I) };
        if let Some(high) = highs[word.rs1().index()] {
            if word.is_addi() || (word.opcode() == JALR && is_near_code(high)) {
                visit(insn.addr, high.offset(low), Guess::Likely);
            } else if matches!(word.opcode(), LOAD | LOAD_FP | STORE | STORE_FP) {
                visit(insn.addr, high.offset(low), Guess::Accessed);
            }
        }
        match word.opcode() {
            AUIPC if insn.operand == Operand::High => {
                highs[word.rd().index()] = Some(insn.target);
                near_code.extend(Some((insn.addr, insn.target)).filter(|_| is_near_code(insn.target)));
            }
            LUI => {
                highs[word.rd().index()] =
                    Some(Addr(word.immediate(U) as u64)).filter(|_| swept.fixed_address && word.rd() != ZERO)
            }
            LOAD | OP_IMM | OP_IMM_32 | OP | OP_32 => highs[word.rd().index()] = None,
            _ => {}
        }
    }
    if near_code.is_empty() {
        return;
    }
    // The last instruction of a pair counts too, since it can be jumped to.
    let lasts = swept.insns.iter().map(|insn| word_at(if insn.len == 8 { insn.addr + 4 } else { insn.addr }));
    let mut lows: Vec<_> =
        lasts.filter(|word| word.is_addi() && word.rs1() != ZERO).map(|word| word.immediate(I)).collect();
    lows.sort_unstable();
    lows.dedup();
    for (site, high) in near_code {
        lows.iter().for_each(|&low| visit(site, high.offset(low), Guess::Conceivable));
    }
}

pub fn plt_entries(bytes: &[u8], address: Addr, visit: &mut dyn FnMut(Addr, Addr)) {
    let mut insns = Vec::new();
    sweep(bytes, address, &mut insns);
    for pair in insns.windows(2).filter(|pair| pair[0].operand == Operand::Memory && pair[1].kind == Kind::IndirectCall)
    {
        visit(pair[0].addr, pair[0].target);
    }
}
