//! RISC-V: RV64GC, and any standard extension that adds no pc-relative instruction.

mod decode;
mod effects;
mod encode;
mod fingerprint;
mod header_stub;
mod instruction;
mod snippets;
#[cfg(test)]
pub(super) mod testing;
pub(super) mod verify;

use capstone::prelude::*;
use object::elf::{self, RelocationType};

use super::capabilities::{Capabilities, FarJumps};
use super::{Arch, Facts, Guess, Reach, Relocation, Swept};
use crate::base::Addr;
use crate::ir::code::{Code, Label, Target};
use crate::ir::{
    CountedSite, Dispatch, Effect, Encoded, Encoding, Features, Hook, Insn, LinkKind, Reg, RegSet, TargetTest,
};

const ZERO: Reg = Reg(0);
const RA: Reg = Reg(1);
const SP: Reg = Reg(2);
/// The other link register, for shared prologues and outlined code.
const T0: Reg = Reg(5);
const T1: Reg = Reg(6);
const T3: Reg = Reg(28);
const A0: Reg = Reg(10);
const A1: Reg = Reg(11);
/// t1, t2, a0 to a7 and t3 to t6. No unwind rule mentions these, so added code can save and borrow them without
/// describing that.
const CALLER_SAVED: RegSet = RegSet(0b11 << 6 | 0xff << 10 | 0xf << 28);

pub struct RiscV64;

static FACTS: Facts = Facts {
    name: "RISC-V",
    machine: elf::EM_RISCV,
    code_alignment: 2,
    long_jump_size: 4,
    has_one_long_form: false,
    lite_by_default: false,
    filler: 0,
    nops: &[&[0x13, 0, 0, 0], &[1, 0]],
    stack_pointer: gimli::RiscV::SP,
    frame_pointer: gimli::RiscV::S0,
    program_counter: None,
    call_state: RegSet::of(&[SP, RA]),
    return_address: super::ReturnAddress::InRegister(RA),
    first_arguments: RegSet::of(&[A0, A1]),
    plt_clobbers: RegSet::of(&[T1, T3]),
    system_call_number: Reg(17),
    process_enders: [94, 221, 281],
    relative_relocation: elf::R_RISCV_RELATIVE,
    runtime: include_bytes!("../../../runtime/images/riscv64.elf"),
    hugify: include_bytes!("../../../runtime/images/hugify-riscv64.elf"),
    huge_heap: include_bytes!("../../../runtime/images/huge-heap-riscv64.elf"),
};

#[rustfmt::skip]
static CAPABILITIES: Capabilities = Capabilities {
    far_jumps: Some(FarJumps {
        // The link registers come last, because processors predict a jump through one as a return.
        scratch: &[
            T1, Reg(7), T3, Reg(29), Reg(30), Reg(31), Reg(17), Reg(16), Reg(15), Reg(14), Reg(13), Reg(12), A1, A0,
            T0, RA,
        ],
        call_scratch: RegSet::NONE,
        tail_call_scratch: RegSet::of(&[T1]),
        temporaries: RegSet::of(&[T1, T3, Reg(29), Reg(30), Reg(31)]),
    }),
    veneers: None,
    erratum: None,
    shards: None,
    // Lazy binding learns which function is wanted from the address that the PLT entry's jump leaves in t1, so the
    // jump must be made from the PLT itself.
    plt_bypass: None,
    short_forms: None,
    // Go's tables count in units of four bytes before Go 1.26, and its calls of the runtime link through x5.
    go: None,
    header_stub: Some(header_stub::HEADER_STUB),
};

impl Arch for RiscV64 {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn features(&self, header_flags: u32, _: &dyn Fn(u32) -> u32) -> Features {
        Features { compressed: header_flags & elf::EF_RISCV_RVC.0 != 0, ..Features::default() }
    }

    /// The relocations of an address that is built by `lui`, or from `gp`, are `Unknown`. Nothing ties the two halves
    /// of such an address together, so it cannot be rewritten.
    fn relocation(&self, kind: RelocationType) -> Relocation {
        match kind {
            elf::R_RISCV_64 => Relocation::Absolute(8),
            elf::R_RISCV_32 => Relocation::Absolute(4),
            elf::R_RISCV_ADD32 | elf::R_RISCV_32_PCREL => Relocation::Distance(4),
            elf::R_RISCV_PCREL_HI20 => Relocation::Half(0),
            elf::R_RISCV_IRELATIVE => Relocation::Resolver,
            elf::R_RISCV_NONE
            | elf::R_RISCV_BRANCH
            | elf::R_RISCV_JAL
            | elf::R_RISCV_CALL
            | elf::R_RISCV_CALL_PLT
            | elf::R_RISCV_RVC_BRANCH
            | elf::R_RISCV_RVC_JUMP
            | elf::R_RISCV_GOT_HI20
            | elf::R_RISCV_PCREL_LO12_I
            | elf::R_RISCV_PCREL_LO12_S
            | elf::R_RISCV_TLS_GOT_HI20
            | elf::R_RISCV_TLS_GD_HI20
            | elf::R_RISCV_TPREL_HI20
            | elf::R_RISCV_TPREL_LO12_I
            | elf::R_RISCV_TPREL_LO12_S
            | elf::R_RISCV_TPREL_ADD
            | elf::R_RISCV_ALIGN
            | elf::R_RISCV_RELAX => Relocation::Harmless,
            _ => Relocation::Unknown,
        }
    }

    fn decode(&self, bytes: &[u8], address: Addr, out: &mut Vec<Insn>) {
        decode::sweep(bytes, address, out);
    }

    fn effects(&self, bytes: &[u8], address: Addr, out: &mut Vec<Effect>) {
        out.extend(
            instruction::instructions(bytes, address).map(|(addr, instruction)| effects::effect(instruction, addr)),
        );
    }

    fn rough_effects(&self, bytes: &[u8], address: Addr, out: &mut Vec<Effect>) {
        self.effects(bytes, address, out);
    }

    fn fingerprint(&self, _: &Insn, bytes: &[u8]) -> crate::ir::Fingerprint {
        fingerprint::of(bytes)
    }

    fn hidden_addresses(&self, swept: &Swept<'_>, visit: &mut dyn FnMut(Addr, Addr, Guess)) {
        decode::split_addresses(swept, visit);
    }

    fn plt_entries(&self, bytes: &[u8], address: Addr, visit: &mut dyn FnMut(Addr, Addr)) {
        decode::plt_entries(bytes, address, visit);
    }

    fn encode(&self, encoding: &Encoding<'_>) -> Option<Encoded> {
        encode::link(encoding)
    }

    fn reach(&self, kind: LinkKind, template: &[u8]) -> Reach {
        encode::reach(kind, template)
    }

    fn jump(&self) -> &'static [u8] {
        &[0x6f, 0, 0, 0]
    }

    fn call(&self) -> &'static [u8] {
        &[0xef, 0, 0, 0]
    }

    fn is_plain_return(&self, bytes: &[u8]) -> bool {
        instruction::first(bytes).word.0 == 0x8067
    }

    fn can_test_target(&self, bytes: &[u8]) -> bool {
        snippets::can_test_target(bytes)
    }

    fn test_target(&self, code: &mut Code, test: &TargetTest<'_>) {
        snippets::test_target(code, test);
    }

    fn can_dispatch(&self, dispatch: &Dispatch, bytes: &[u8]) -> bool {
        snippets::can_dispatch(dispatch, bytes)
    }

    fn guard(&self, code: &mut Code, dispatch: &Dispatch, fallback: Label) {
        snippets::guard(code, dispatch, fallback);
    }

    fn dispatch(&self, code: &mut Code, dispatch: &Dispatch, table: u32, at: Addr, bytes: &[u8]) {
        snippets::dispatch(code, dispatch, table, at, bytes);
    }

    fn counter_cost(&self, free: RegSet) -> u32 {
        [10, 8, 4][(free & CALLER_SAVED).iter().take(2).count()]
    }

    fn count(&self, code: &mut Code, counter: Target, free: RegSet) {
        snippets::count(code, counter, free);
    }

    fn record_target(&self, code: &mut Code, site: CountedSite<'_>) {
        snippets::record_target(code, site);
    }

    fn call_hook(&self, code: &mut Code, hook: Hook) {
        snippets::call_hook(code, hook);
    }

    fn disassembler(&self) -> CsResult<Capstone> {
        let compressed = [arch::riscv::ArchExtraMode::RiscVC];
        Capstone::new().riscv().mode(arch::riscv::ArchMode::RiscV64).extra_mode(compressed.into_iter()).build()
    }

    fn register_name(&self, register: gimli::Register) -> Option<&'static str> {
        gimli::RiscV::register_name(register)
    }
}
