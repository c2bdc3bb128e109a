//! What an AArch64 instruction does to registers and memory. The yaxpeax-arm decoder gives the operands. An instruction
//! that it does not know, such as one of SVE, is assumed to do anything.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode, Operand, ShiftStyle, SizeCode};

use super::words::Word;
use super::{FLAGS, LINK, SP, VENEER, decode};
use crate::base::Addr;
use crate::ir::{Effect, Extend, Index, Kind, Op, Reg, RegSet, Relation, Sum};

/// The registers in which a callee may return results: x0 to x7.
const RESULTS: RegSet = RegSet(0xff);

pub fn effect(word: Word, addr: Addr) -> Effect {
    let none = Effect::none(addr, 4);
    let unless_zero = |register: Reg| if register == SP { RegSet::NONE } else { register.into() };
    // The forms that authenticate read a second register, and do not go to the first one's plain value.
    let authenticates = word.bits(11, 1) == 1;
    let indirect = unless_zero(word.rn()) | if authenticates { word.rd().into() } else { RegSet::NONE };
    let call = |target, reads| Effect {
        reads,
        writes: RESULTS | VENEER | LINK | FLAGS,
        kills: LINK.into(),
        op: Op::Call(target),
        ..none
    };
    match decode::kind(word) {
        Kind::Nop | Kind::LandingPad | Kind::Jump | Kind::Trap => none,
        Kind::Call => call(Some(word.target(addr)), RegSet::NONE),
        Kind::IndirectCall => call(None, indirect),
        Kind::IndirectJump => {
            Effect { reads: indirect, op: Op::JumpTo(Some(word.rn()).filter(|_| !authenticates)), ..none }
        }
        Kind::Return => Effect { reads: indirect | LINK, ..none },
        Kind::Branch if word.bits(29, 1) == 1 => Effect { reads: unless_zero(word.rd()), ..none },
        Kind::Branch => {
            // hs, lo, hi and ls are 2, 3, 8 and 9.
            let condition = word.bits(0, 4);
            let below = Op::BranchBelow { registers: None, taken: condition & 1 == 1, or_equal: condition >= 8 };
            Effect {
                reads: FLAGS.into(),
                op: if matches!(condition, 2 | 3 | 8 | 9) { below } else { Op::Other },
                relation: relation_of_condition(condition),
                ..none
            }
        }
        Kind::SystemCall => Effect { writes: Reg(0).into(), ..Effect::unknown(addr, 4) },
        Kind::Invalid | Kind::Breakpoint => Effect::unknown(addr, 4),
        // The hint space includes the pointer-authentication instructions, which sign or authenticate x17 or x30 with
        // x16 or the stack pointer.
        _ if word.is(0xffff_f01f, 0xd503_201f) => Effect { reads: VENEER | LINK | SP, writes: VENEER | LINK, ..none },
        _ => match InstDecoder::default().decode(&mut U8Reader::new(&word.0.to_le_bytes())) {
            Ok(decoded) => of_operands(word, &decoded, none),
            Err(_) => Effect::unknown(addr, 4),
        },
    }
}

/// The general register that an operand names, and its width in bits. The zero register gives `None`.
fn general(operand: &Operand) -> Option<(Reg, u8)> {
    match *operand {
        Operand::Register(size, number @ ..31) | Operand::RegisterOrSP(size, number) => {
            Some((Reg(number as u8), bits(size)))
        }
        _ => None,
    }
}

fn bits(size: SizeCode) -> u8 {
    if size == SizeCode::X { 64 } else { 32 }
}

fn registers(operand: &Operand) -> RegSet {
    let of = |number: u16| RegSet::from(Reg(number as u8));
    match *operand {
        Operand::RegisterPair(_, first) => of(first) | of((first + 1) % 32),
        Operand::RegShift(_, _, _, number) | Operand::RegPreIndex(number, ..) | Operand::RegPostIndex(number, _) => {
            of(number)
        }
        Operand::RegRegOffset(base, index, ..) | Operand::RegPostIndexReg(base, index) => of(base) | of(index),
        _ => general(operand).map_or(RegSet::NONE, |(register, _)| register.into()),
    }
}

fn of_operands(word: Word, decoded: &Instruction, mut effect: Effect) -> Effect {
    use Opcode::*;
    let operands = decoded.operands.each_ref().map(registers);
    let is_store = matches!(
        decoded.opcode,
        STR | STRB | STRH | STRW | STUR | STURB | STURH | STP | STNP | STLR | STLRB | STLRH | ST1
    );
    // How many leading operands are overwritten and not read.
    let results = match decoded.opcode {
        LDP | LDPSW | LDNP => 2,
        LDR | LDRB | LDRH | LDRSB | LDRSH | LDRSW | LDUR | LDURB | LDURH | LDURSB | LDURSH | LDURSW | LDAR | LDARB
        | LDARH | MOVN | MOVZ | ADR | ADRP | ADD | ADDS | SUB | SUBS | ADC | ADCS | SBC | SBCS | AND | ANDS | ORR
        | ORN | EOR | EON | BIC | BICS | UBFM | SBFM | EXTR | CSEL | CSINC | CSINV | CSNEG | MADD | MSUB | SMADDL
        | UMADDL | SMULH | UMULH | UDIV | SDIV | LSLV | LSRV | ASRV | RORV | CLZ | RBIT | REV | FMOV | UMOV | SMOV
        | FCVTZS | FCVTZU => 1,
        SYS(_) | SYSL(_) => return Effect::unknown(effect.addr, 4),
        _ => 0,
    };
    let union = |sets: &[RegSet]| sets.iter().fold(RegSet::NONE, |all, &set| all | set);
    (effect.kills, effect.reads) =
        (union(&operands[..results]) & !RegSet::from(SP), union(&operands[results..]) | FLAGS);
    effect.writes = match decoded.opcode {
        _ if results > 0 => union(&operands[..results]),
        _ if is_store => RegSet::NONE,
        CCMP | CCMN | PRFM => RegSet::NONE,
        _ if word.is_load_or_store() => union(&operands[..2]),
        _ => operands[0],
    };
    if matches!(
        decoded.opcode,
        ADDS | SUBS
            | ADCS
            | SBCS
            | ANDS
            | BICS
            | CCMP
            | CCMN
            | FCMP
            | FCMPE
            | FCCMP
            | FCCMPE
            | MSR
            | MRS
            | SETF8
            | SETF16
            | RMIF
            | SUBPS
            | FJCVTZS
    ) {
        effect.writes |= FLAGS;
    }
    if word.is_load_or_store() {
        (effect.loads, effect.stores) = (!is_store, results == 0);
        decoded.operands.iter().for_each(|operand| memory(operand, &mut effect));
    }
    effect.op = op(word, decoded, effect.addr).unwrap_or(Op::Other);
    effect.relation = match decoded.opcode {
        SUB | SUBS if !effect.kills.is_empty() => Relation::Difference(operands[2].iter().next()),
        CSEL | CSINC | CSINV | CSNEG | CCMP | CCMN => relation_of_condition(word.bits(12, 4)),
        _ => Relation::None,
    };
    effect
}

/// Conditions 2 and 3 are hs and lo, and 8 to 13 are hi, ls, ge, lt, gt and le.
fn relation_of_condition(condition: u32) -> Relation {
    if matches!(condition, 2 | 3 | 8..=13) { Relation::Order } else { Relation::None }
}

fn index(register: u16, size: SizeCode, style: ShiftStyle, shift: u8) -> Option<Index> {
    let extend = match style {
        ShiftStyle::LSL => Extend::unsigned(bits(size)),
        ShiftStyle::UXTX | ShiftStyle::SXTX => Extend::NONE,
        ShiftStyle::UXTB => Extend::unsigned(8),
        ShiftStyle::UXTH => Extend::unsigned(16),
        ShiftStyle::UXTW => Extend::unsigned(32),
        ShiftStyle::SXTB => Extend::signed(8),
        ShiftStyle::SXTH => Extend::signed(16),
        ShiftStyle::SXTW => Extend::signed(32),
        ShiftStyle::LSR | ShiftStyle::ASR | ShiftStyle::ROR => return None,
    };
    (register < 31 && shift < 64).then_some(Index { register: Reg(register as u8), extend, shift })
}

fn memory(operand: &Operand, effect: &mut Effect) {
    let (base, address, writes_back) = match *operand {
        Operand::RegRegOffset(base, register, size, style, shift) => {
            (base, index(register, size, style, shift).map(Sum::index), false)
        }
        Operand::RegPreIndex(base, offset, writes_back) => {
            (base, Some(Sum::constant(i64::from(offset) as u64)), writes_back)
        }
        Operand::RegPostIndex(base, _) | Operand::RegPostIndexReg(base, _) => (base, Some(Sum::default()), true),
        _ => return,
    };
    let base = Reg(base as u8);
    effect.memory = address.map(|address| Sum { base: Some(base), ..address });
    if writes_back {
        effect.writes |= base;
    }
}

fn immediate(operand: &Operand) -> Option<u64> {
    match *operand {
        Operand::Immediate(value) => Some(value.into()),
        Operand::Imm64(value) => Some(value),
        Operand::Imm16(value) => Some(value.into()),
        Operand::ImmShift(value, shift) => Some(u64::from(value) << shift),
        _ => None,
    }
}

fn op(word: Word, decoded: &Instruction, addr: Addr) -> Option<Op> {
    let [first, second, third, _] = &decoded.operands;
    let source = general(second).map(|(register, _)| register);
    if decoded.opcode == Opcode::SUBS && general(first).is_none() {
        let (register, bits) = general(second)?;
        return Some(Op::Compare { register: Some(register), bits, with: immediate(third)? });
    }
    let (to, bits) = general(first)?;
    let extend = Extend::unsigned(bits);
    let shifted = match *third {
        Operand::RegShift(style, shift, size, register) => index(register, size, style, shift),
        _ => general(third).map(|(register, _)| Index::new(register, 0)),
    };
    let load = |from| Some(Op::Load { to, from, extend }).filter(|_| !word.is_literal_load());
    let sum = match decoded.opcode {
        Opcode::LDR | Opcode::LDUR => return load(extend),
        Opcode::LDRB | Opcode::LDURB => return load(Extend::unsigned(8)),
        Opcode::LDRH | Opcode::LDURH => return load(Extend::unsigned(16)),
        Opcode::LDRSB => return load(Extend::signed(8)),
        Opcode::LDRSH => return load(Extend::signed(16)),
        Opcode::LDRSW => return load(Extend::signed(32)),
        Opcode::CSEL => return Some(Op::Select),
        Opcode::AND => return Some(Op::mask(to, source?, extend.apply(immediate(third)?))),
        Opcode::ADR | Opcode::ADRP => Sum::constant(word.target(addr).0),
        Opcode::MOVZ => Sum::constant(immediate(second)?),
        Opcode::ADD if shifted.is_some() => Sum { base: Some(source?), index: shifted, offset: 0 },
        Opcode::ADD => Sum::register(source?, immediate(third)? as i64),
        Opcode::SUB => Sum::register(source?, (immediate(third)? as i64).wrapping_neg()),
        Opcode::ORR if source.is_none() => Sum::register(shifted.filter(|index| index.shift == 0)?.register, 0),
        Opcode::UBFM | Opcode::SBFM => {
            // The instruction keeps bits 0 to `top` of its source, and rotates them right.
            let (rotation, top) = (word.bits(16, 6) as u8, word.bits(10, 6) as u8);
            let signed = decoded.opcode == Opcode::SBFM;
            if rotation > 0 && top >= rotation {
                return (!signed).then(|| Op::Limit { to, max: Extend::unsigned(top - rotation + 1).keeps() });
            }
            let field = if signed { Extend::signed(top + 1) } else { Extend::unsigned(top + 1) };
            Sum::index(Index { register: source?, extend: field, shift: bits.checked_sub(rotation)? % bits })
        }
        _ => return None,
    };
    Some(Op::Set { to, sum, extend })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_word_has_a_consistent_effect() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..300_000 {
            let word = Word(rng.u32(..));
            let effect = effect(word, Addr(0x1000));
            assert_eq!(effect.kills & effect.writes, effect.kills, "{word:x?}");
            if let Op::Set { to, .. } | Op::Load { to, .. } | Op::Limit { to, .. } = effect.op {
                assert!(effect.writes.contains(to), "{word:x?}");
            }
        }
    }

    #[test]
    fn a_switch_is_understood() {
        let op = |word| effect(Word(word), Addr(0)).op;
        let index = |register, extend, shift| Some(Index { register: Reg(register), extend, shift });
        // cmp w0, #6
        assert_eq!(op(0x7100_181f), Op::Compare { register: Some(Reg(0)), bits: 32, with: 6 });
        // ldrh w0, [x1, w0, uxtw #1]
        let load = effect(Word(0x7860_5820), Addr(0));
        assert_eq!(load.memory, Some(Sum { base: Some(Reg(1)), index: index(0, Extend::unsigned(32), 1), offset: 0 }));
        // ldrb w11, [x9, x8]
        let load = effect(Word(0x3868_692b), Addr(0));
        assert_eq!(load.memory, Some(Sum { base: Some(Reg(9)), index: index(8, Extend::NONE, 0), offset: 0 }));
        // add x0, x1, w0, sxth #2
        let sum = Sum { base: Some(Reg(1)), index: index(0, Extend::signed(16), 2), offset: 0 };
        assert_eq!(op(0x8b20_a820), Op::Set { to: Reg(0), sum, extend: Extend::NONE });
    }
}
