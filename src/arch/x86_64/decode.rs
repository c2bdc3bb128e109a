//! Finds each x86-64 instruction's length, its control flow and the address that it refers to.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, OpKind, Register};

use crate::base::Addr;
use crate::ir::{Insn, Kind, Operand};

/// Linux usually maps nothing below this address (`vm.mmap_min_addr`), so smaller numbers are not addresses.
const LOWEST_ADDRESS: u64 = 0x1_0000;

pub fn sweep(bytes: &[u8], address: Addr, out: &mut Vec<Insn>) {
    let mut decoder = Decoder::with_ip(64, bytes, address.0, DecoderOptions::NONE);
    let mut decoded = Instruction::default();
    while decoder.can_decode() {
        let position = decoder.position();
        decoder.decode_out(&mut decoded);
        let mut insn = Insn::new(Addr(decoded.ip()), decoded.len() as u8, kind(&decoded));
        if insn.kind == Kind::Invalid {
            insn.len = 1;
            decoder.set_ip(insn.end().0);
            // This cannot fail: `can_decode` has said that there is a byte at `position`.
            let _ = decoder.set_position(position + 1);
        } else if insn.is_direct() {
            insn.target = Addr(decoded.near_branch64());
        } else if decoded.memory_base() == Register::RIP {
            let is_lea = matches!(decoded.code(), Code::Lea_r64_m | Code::Lea_r32_m);
            insn.operand = if is_lea { Operand::Address } else { Operand::Memory };
            insn.target = Addr(decoded.memory_displacement64());
            insn.field = decoder.get_constant_offsets(&decoded).displacement_offset() as u8;
        } else if insn.len >= 5 {
            absolute_operand(&decoded, &mut insn);
        }
        out.push(insn);
    }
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

fn kind(decoded: &Instruction) -> Kind {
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
