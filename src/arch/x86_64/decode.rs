//! Finds each x86-64 instruction's length, its control flow and the address that it refers to.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, OpKind, Register};

use super::common;
use crate::base::Addr;
use crate::ir::{Insn, Kind, Operand};

/// Linux usually maps nothing below this address (`vm.mmap_min_addr`), so smaller numbers are not addresses.
pub const LOWEST_ADDRESS: u64 = 0x1_0000;

pub fn sweep(bytes: &[u8], address: Addr, out: &mut Vec<Insn>) {
    let mut decoder = None;
    common::each(bytes, |position, found| {
        let at = address + position as u64;
        if let Some(insn) = found.and_then(|found| found.insn(at)) {
            out.push(insn);
            return insn.len;
        }
        let insn = any_instruction(&mut decoder, bytes, position, at);
        out.push(insn);
        insn.len
    });
}

/// Decodes one instruction, whether or not it is a common one. A decoder is slow to make, so it is kept for the next.
#[cold]
fn any_instruction<'a>(decoder: &mut Option<Decoder<'a>>, bytes: &'a [u8], position: usize, address: Addr) -> Insn {
    let decoder = decoder.get_or_insert_with(|| Decoder::new(64, bytes, DecoderOptions::NONE));
    decoder.set_ip(address.0);
    // This cannot fail, since the position is within the bytes.
    let _ = decoder.set_position(position);
    let decoded = decoder.decode();
    let mut insn = Insn::new(address, decoded.len() as u8, kind(&decoded));
    if insn.kind == Kind::Invalid {
        insn.len = 1;
    } else if insn.is_direct() {
        insn.target = Addr(decoded.near_branch64());
    } else if decoded.memory_base() == Register::RIP {
        (insn.operand, insn.target) = (rip_relative(&decoded), Addr(decoded.memory_displacement64()));
        insn.field = decoder.get_constant_offsets(&decoded).displacement_offset() as u8;
    } else if insn.len >= 5 {
        absolute_operand(&decoded, &mut insn);
    }
    insn
}

/// What the instruction's address is, supposing that it is relative to rip.
pub fn rip_relative(decoded: &Instruction) -> Operand {
    if matches!(decoded.code(), Code::Lea_r64_m | Code::Lea_r32_m) { Operand::Address } else { Operand::Memory }
}

fn absolute_operand(decoded: &Instruction, insn: &mut Insn) {
    let displacement = decoded.memory_displacement64();
    let (operand, value) = if (LOWEST_ADDRESS..1 << 31).contains(&displacement) && decoded.memory_displ_size() >= 4 {
        let is_lea = matches!(decoded.code(), Code::Lea_r64_m | Code::Lea_r32_m);
        (if is_lea { Operand::Immediate } else { Operand::AbsoluteMemory }, displacement)
    } else {
        match decoded.op1_kind() {
            OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
                (Operand::Immediate, decoded.immediate(1))
            }
            _ => return,
        }
    };
    if value >= LOWEST_ADDRESS {
        (insn.operand, insn.target) = (operand, Addr(value));
    }
}

pub fn kind(decoded: &Instruction) -> Kind {
    let code = decoded.code();
    if decoded.memory_base() == Register::EIP {
        return Kind::Invalid;
    }
    match decoded.flow_control() {
        FlowControl::Next => match code {
            Code::Nopw | Code::Nopd | Code::Nopq | Code::Nop_rm16 | Code::Nop_rm32 | Code::Nop_rm64 => Kind::Nop,
            Code::Endbr64 => Kind::LandingPad,
            Code::Hlt => Kind::Trap,
            _ => Kind::Plain,
        },
        FlowControl::ConditionalBranch => Kind::Branch,
        FlowControl::UnconditionalBranch if matches!(code, Code::Jmp_rel8_64 | Code::Jmp_rel32_64) => Kind::Jump,
        FlowControl::IndirectBranch if code == Code::Jmp_rm64 => Kind::IndirectJump,
        FlowControl::IndirectCall if code == Code::Call_rm64 => Kind::IndirectCall,
        FlowControl::Call if code == Code::Call_rel32_64 => Kind::Call,
        FlowControl::Call if code == Code::Syscall => Kind::SystemCall,
        FlowControl::Return if matches!(code, Code::Retnq | Code::Retnq_imm16) => Kind::Return,
        FlowControl::Interrupt => Kind::Breakpoint,
        // An aborted transaction resumes at xbegin's target, so it is a branch with no opposite.
        FlowControl::XbeginXabortXend if code == Code::Xbegin_rel32 => Kind::Branch,
        FlowControl::XbeginXabortXend if code != Code::Xbegin_rel16 => Kind::Plain,
        FlowControl::Exception if code != Code::INVALID => Kind::Trap,
        _ => Kind::Invalid,
    }
}

/// Finds references that a sweep would miss if data has put it out of step. Every four bytes are read as the
/// displacement that ends an instruction, except where the sweep has already read them so.
pub fn displacements(bytes: &[u8], insns: &[Insn], visit: &mut dyn FnMut(Addr, Addr)) {
    let Some(first) = insns.first() else { return };
    let mut swept = insns.iter().filter(|insn| insn.is_direct() || insn.is_pc_relative()).peekable();
    for (offset, window) in bytes.windows(4).enumerate() {
        let site = first.addr + offset as u64;
        let target = (site + 4).offset(i32::from_le_bytes([window[0], window[1], window[2], window[3]]).into());
        while swept.next_if(|insn| insn.end() < site + 4).is_some() {}
        // Only these can come before such a displacement: call, jmp, a long jcc, or a rip-relative ModRM byte.
        let plausible = matches!(bytes[..offset], [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f])
            || bytes[..offset].last().is_some_and(|modrm| modrm & 0xc7 == 0x05);
        if plausible && !swept.peek().is_some_and(|insn| insn.addr < site && insn.target - target <= 4) {
            visit(site, target);
        }
    }
}

pub fn plt_entries(bytes: &[u8], address: Addr, visit: &mut dyn FnMut(Addr, Addr)) {
    let mut insns = Vec::new();
    sweep(bytes, address, &mut insns);
    // An entry is a jump through its slot, perhaps after an endbr64 and a move of its index.
    let mut start = address;
    for insn in insns {
        if insn.kind == Kind::IndirectJump && insn.operand == Operand::Memory {
            visit(start, insn.target);
        }
        if !matches!(insn.kind, Kind::Plain | Kind::LandingPad) {
            start = insn.end();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_decode_as_the_full_decoder_does() {
        let (address, mut compared) = (Addr(0x40_0000), 0);
        common::examples(|bytes| {
            common::each(bytes, |position, found| {
                let full = any_instruction(&mut None, bytes, position, address);
                if let Some(insn) = found.and_then(|found| found.insn(address)) {
                    assert_eq!(insn, full, "at {position} of {bytes:02x?}");
                    compared += 1;
                }
                full.len
            });
        });
        assert!(compared > 200_000, "only {compared} were common");
    }
}
