//! What an x86-64 instruction does to registers, flags and memory.

use std::cell::RefCell;
use std::sync::LazyLock;

use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register, RflagsBits,
};

use super::{CARRY, R11, RAX, RCX, RDX, STATUS, common};
use crate::base::Addr;
use crate::ir::{Effect, Extend, Index, Op, Reg, RegSet, Relation, Sum};

const STATUS_BITS: u32 = RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::PF;

thread_local! {
    // Making a factory allocates, and most calls decode only a few instructions, so each thread keeps one.
    static FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
}

/// The few distinct results of [`flag_effect`] for common instructions, and each form's index among them.
static COMMON_FLAG_EFFECTS: LazyLock<(common::Table<u8>, Vec<Effect>)> = LazyLock::new(|| {
    let (mut forms, mut distinct) = (common::Table::filled(0), Vec::<Effect>::new());
    common::each_sample(|sample| {
        let (effect, key) = (flag_effect(&sample.decoded), |it: &Effect| (it.reads, it.writes, it.kills, it.op));
        let index = distinct.iter().position(|known| key(known) == key(&effect)).unwrap_or_else(|| {
            distinct.push(effect);
            distinct.len() - 1
        });
        forms.set(sample.form, index as u8);
    });
    (forms, distinct)
});

pub fn sweep(bytes: &[u8], address: Addr, out: &mut Vec<Effect>) {
    let mut decoder = Decoder::with_ip(64, bytes, address.0, DecoderOptions::NONE);
    let mut decoded = Instruction::default();
    FACTORY.with_borrow_mut(|factory| {
        while decoder.can_decode() {
            decoder.decode_out(&mut decoded);
            out.push(effect(&decoded, factory));
        }
    });
}

/// Reports only the use of the flags, which are all that a counter overwrites. Finding the registers too would take as
/// long as all the rest of instrumenting.
pub fn sweep_flags(bytes: &[u8], address: Addr, out: &mut Vec<Effect>) {
    let (forms, distinct) = &*COMMON_FLAG_EFFECTS;
    common::each(bytes, |position, found| {
        let addr = address + position as u64;
        let Some(common::Found { form, len, .. }) = found else {
            let effect = first_flag_effect(&bytes[position..], addr);
            out.push(effect);
            return effect.len;
        };
        // Changing the fields in place is quicker than copying an effect that has just been changed.
        out.push(distinct[usize::from(forms.get(form))]);
        if let Some(effect) = out.last_mut() {
            (effect.addr, effect.len) = (addr, len);
        }
        len
    });
}

#[cold]
fn first_flag_effect(bytes: &[u8], address: Addr) -> Effect {
    flag_effect(&Decoder::with_ip(64, bytes, address.0, DecoderOptions::NO_INVALID_CHECK).decode())
}

fn flag_effect(decoded: &Instruction) -> Effect {
    let mut effect = Effect { reads: RegSet::GENERAL, ..Effect::none(Addr(decoded.ip()), decoded.len() as u8) };
    match decoded.flow_control() {
        FlowControl::Call | FlowControl::IndirectCall | FlowControl::Interrupt | FlowControl::Exception => {
            effect.reads = if decoded.is_call_near() { effect.reads } else { RegSet::ALL };
            effect.op = Op::Call(None);
        }
        _ => flags(decoded, &mut effect),
    }
    effect
}

fn effect(decoded: &Instruction, factory: &mut InstructionInfoFactory) -> Effect {
    let (addr, len) = (Addr(decoded.ip()), decoded.len() as u8);
    if decoded.is_invalid() || decoded.flow_control() == FlowControl::Interrupt {
        return Effect::unknown(addr, len);
    }
    let mut effect = Effect::none(addr, len);
    let info = factory.info(decoded);
    for used in info.used_registers() {
        let Some(register) = general(used.register()) else { continue };
        match used.access() {
            OpAccess::Read | OpAccess::CondRead => effect.reads |= register,
            // A write to 8 or 16 bits keeps the rest. Old processors run tzcnt as bsf, which may keep it all.
            OpAccess::Write
                if used.register().size() >= 4 && !matches!(decoded.mnemonic(), Mnemonic::Tzcnt | Mnemonic::Lzcnt) =>
            {
                effect.kills |= register;
                effect.writes |= register;
            }
            OpAccess::None | OpAccess::NoMemAccess => {}
            _ => {
                effect.reads |= register;
                effect.writes |= register;
            }
        }
    }
    for used in info.used_memory() {
        effect.loads |= !matches!(used.access(), OpAccess::Write | OpAccess::CondWrite);
        effect.stores |= !matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
    }
    flags(decoded, &mut effect);
    let address = address(decoded);
    effect.memory = address.filter(|_| effect.loads || effect.stores);
    effect.op = op(decoded, address).unwrap_or(Op::Other);
    effect.relation = relation(decoded);
    match decoded.mnemonic() {
        Mnemonic::Call => effect.writes |= RegSet::of(&[RAX, RDX, CARRY, STATUS]),
        Mnemonic::Syscall => {
            (effect.reads, effect.kills, effect.stores) = (RegSet::ALL, RegSet::NONE, true);
            effect.writes |= RegSet::of(&[RAX, RCX, R11]);
        }
        Mnemonic::Xbegin => effect.writes |= RAX,
        _ => {}
    }
    effect
}

fn relation(decoded: &Instruction) -> Relation {
    use ConditionCode::{a, ae, b, be, g, ge, l, le};
    match decoded.mnemonic() {
        Mnemonic::Sub => Relation::Difference(low_register(decoded, 1).map(|(register, _)| register)),
        Mnemonic::Adc | Mnemonic::Sbb => Relation::Order,
        _ if matches!(decoded.condition_code(), a | ae | b | be | g | ge | l | le) => Relation::Order,
        _ => Relation::None,
    }
}

fn flags(decoded: &Instruction, effect: &mut Effect) {
    use Mnemonic::*;
    // These always overwrite the flags that they write. Others, such as shifts and repeated compares, leave the flags
    // alone if their count is zero.
    let always_sets = matches!(
        decoded.mnemonic(),
        Add | Adc
            | Sub
            | Sbb
            | Cmp
            | Test
            | And
            | Or
            | Xor
            | Neg
            | Inc
            | Dec
            | Xadd
            | Cmpxchg
            | Popcnt
            | Ucomiss
            | Ucomisd
            | Comiss
            | Comisd
    );
    let (read, modified) = (decoded.rflags_read(), decoded.rflags_modified());
    for (group, bits) in [(CARRY, RflagsBits::CF), (STATUS, STATUS_BITS)] {
        if read & bits != 0 {
            effect.reads |= group;
        }
        if modified & bits != 0 {
            effect.writes |= group;
        }
        if always_sets && modified & bits == bits {
            effect.kills |= group;
        }
    }
}

fn general(register: Register) -> Option<Reg> {
    register.is_gpr().then(|| Reg(register.full_register().number() as u8))
}

/// A register operand that starts at bit 0, and its width.
fn low_register(decoded: &Instruction, operand: u32) -> Option<(Reg, u8)> {
    let register = decoded.op_register(operand);
    let is_high = matches!(register, Register::AH | Register::BH | Register::CH | Register::DH);
    let number = general(register).filter(|_| decoded.op_kind(operand) == OpKind::Register && !is_high)?;
    Some((number, register.size() as u8 * 8))
}

fn address(decoded: &Instruction) -> Option<Sum> {
    let plain = decoded.op_kinds().any(|kind| kind == OpKind::Memory)
        && !matches!(decoded.segment_prefix(), Register::FS | Register::GS);
    if !plain {
        return None;
    }
    let wide = |register: Register| match register {
        Register::None | Register::RIP => Some(None),
        _ => register.is_gpr64().then(|| general(register)),
    };
    let shift = decoded.memory_index_scale().ilog2() as u8;
    Some(Sum {
        base: wide(decoded.memory_base())?,
        index: wide(decoded.memory_index())?.map(|register| Index::new(register, shift)),
        offset: decoded.memory_displacement64() as i64,
    })
}

fn op(decoded: &Instruction, address: Option<Sum>) -> Option<Op> {
    let immediate = decoded.try_immediate(1).ok().filter(|_| decoded.op_count() == 2);
    let memory_bits = || u8::try_from(decoded.memory_size().size() * 8).ok();
    match decoded.flow_control() {
        FlowControl::Next => {}
        FlowControl::ConditionalBranch => {
            let (taken, or_equal) = match decoded.condition_code() {
                ConditionCode::a => (false, true),
                ConditionCode::ae => (false, false),
                ConditionCode::be => (true, true),
                ConditionCode::b => (true, false),
                _ => return None,
            };
            return Some(Op::BranchBelow { registers: None, taken, or_equal });
        }
        FlowControl::IndirectBranch => return Some(Op::JumpTo(low_register(decoded, 0).map(|(register, _)| register))),
        FlowControl::IndirectCall => return Some(Op::Call(None)),
        _ => return decoded.is_call_near().then(|| Op::Call(Some(Addr(decoded.near_branch64())))),
    }
    match decoded.mnemonic() {
        Mnemonic::Cmp => {
            let (register, bits) = match low_register(decoded, 0) {
                Some((register, bits)) => (Some(register), bits),
                None => (None, address.and(memory_bits())?),
            };
            return Some(Op::Compare { register, bits, with: Extend::unsigned(bits).apply(immediate?) });
        }
        Mnemonic::Cdqe => return Some(Op::Set { to: RAX, sum: Sum::register(RAX, 0), extend: Extend::signed(32) }),
        _ if decoded.condition_code() != ConditionCode::None && decoded.op_count() == 2 => return Some(Op::Select),
        _ => {}
    }
    let (to, bits) = low_register(decoded, 0).filter(|&(_, bits)| bits >= 32 && decoded.op_count() == 2)?;
    let extend = Extend::unsigned(bits);
    let source = low_register(decoded, 1);
    let sum = match (decoded.mnemonic(), source, immediate) {
        (Mnemonic::Mov, _, Some(value)) => Sum::constant(value),
        (Mnemonic::Mov, Some((from, _)), _) => Sum::register(from, 0),
        (mnemonic @ (Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd), ..) => {
            let widen =
                if matches!(mnemonic, Mnemonic::Movsx | Mnemonic::Movsxd) { Extend::signed } else { Extend::unsigned };
            match source {
                Some((register, bits)) => Sum::index(Index { register, extend: widen(bits), shift: 0 }),
                None => return Some(Op::Load { to, from: widen(address.and(memory_bits())?), extend }),
            }
        }
        (Mnemonic::Lea, ..) => address?,
        (Mnemonic::Xor, Some((from, _)), _) if from == to => Sum::constant(0),
        (Mnemonic::Add, Some((other, _)), _) => Sum { base: Some(to), index: Some(Index::new(other, 0)), offset: 0 },
        (Mnemonic::Add, _, Some(value)) => Sum::register(to, value as i64),
        (Mnemonic::Sub, _, Some(value)) => Sum::register(to, (value as i64).wrapping_neg()),
        (Mnemonic::Shl, _, Some(shift)) => Sum::index(Index::new(to, shift as u8 & (bits - 1))),
        (Mnemonic::Shr, _, Some(shift)) => {
            return Some(Op::Limit { to, max: extend.keeps() >> (shift as u8 & (bits - 1)) });
        }
        (Mnemonic::And, _, Some(mask)) => return Some(Op::mask(to, to, extend.apply(mask))),
        _ => return None,
    };
    Some(Op::Set { to, sum, extend })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_know_the_flags_as_the_full_decoder_does() {
        let mut effects = Vec::new();
        common::examples(|bytes| {
            effects.clear();
            sweep_flags(bytes, Addr(0), &mut effects);
            let (quick, full) = (effects[0], first_flag_effect(bytes, Addr(0)));
            assert_eq!((quick.len, quick.kills, quick.op), (full.len, full.kills, full.op), "{bytes:02x?}");
            // A rotation through the carry flag does not read it if the count is zero, which the tables do not see.
            assert_eq!(quick.reads | CARRY, full.reads | CARRY, "{bytes:02x?}");
            assert!(quick.reads.contains(CARRY) || !full.reads.contains(CARRY), "{bytes:02x?}");
        });
    }
}
