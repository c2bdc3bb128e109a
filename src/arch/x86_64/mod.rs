//! The x86-64 target.

mod common;
mod decode;
mod effects;
mod encode;
mod fingerprint;
mod go;
mod modrm;
mod shards;
mod shorten;
mod snippets;
mod targets;
#[cfg(test)]
pub(super) mod testing;
pub(super) mod verify;

use capstone::prelude::*;
use object::elf::{self, RelocationType};

use super::capabilities::{Capabilities, PltBypass, ShortForms};
use super::{Arch, Facts, Guess, Reach, Relocation, Swept};
use crate::base::Addr;
use crate::ir::code::{Code, Label, Target};
use crate::ir::{
    CountedSite, Dispatch, Effect, Encoded, Encoding, Features, Hook, Insn, LinkKind, Reg, RegSet, TargetTest,
};

const RAX: Reg = Reg(0);
const RCX: Reg = Reg(1);
const RDX: Reg = Reg(2);
const RSP: Reg = Reg(4);
const RSI: Reg = Reg(6);
const RDI: Reg = Reg(7);
const R11: Reg = Reg(11);
/// The carry flag. It is tracked apart from the other flags because `inc` preserves it.
const CARRY: Reg = Reg(32);
/// The overflow, sign, zero, adjust and parity flags.
const STATUS: Reg = Reg(33);

pub struct X86_64;

static FACTS: Facts = Facts {
    name: "x86-64",
    machine: elf::EM_X86_64,
    code_alignment: 1,
    long_jump_size: 5,
    has_one_long_form: true,
    lite_by_default: true,
    filler: 0xcc,
    nops: &[
        &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
        &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
        &[0x0f, 0x1f, 0x44, 0, 0],
        &[0x0f, 0x1f, 0x40, 0],
        &[0x0f, 0x1f, 0],
        &[0x66, 0x90],
        &[0x90],
    ],
    stack_pointer: gimli::X86_64::RSP,
    frame_pointer: gimli::X86_64::RBP,
    program_counter: Some(gimli::X86_64::RA),
    call_state: RegSet::of(&[RSP]),
    return_address: super::ReturnAddress::OnStack(RSP),
    first_arguments: RegSet::of(&[RDI, RSI]),
    plt_clobbers: RegSet::of(&[R11, CARRY, STATUS]),
    system_call_number: RAX,
    process_enders: [231, 59, 322],
    relative_relocation: elf::R_X86_64_RELATIVE,
    runtime: include_bytes!("../../../runtime/images/x86_64.elf"),
    hugify: include_bytes!("../../../runtime/images/hugify-x86_64.elf"),
    huge_heap: include_bytes!("../../../runtime/images/huge-heap-x86_64.elf"),
};

static CAPABILITIES: Capabilities = Capabilities {
    far_jumps: None,
    veneers: None,
    erratum: None,
    shards: Some(&X86_64),
    plt_bypass: Some(&X86_64),
    short_forms: Some(&X86_64),
    go: Some(&X86_64),
    header_stub: None,
};

impl Arch for X86_64 {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    /// CET needs no care here, because rbolt adds no indirect branch on this target.
    fn features(&self, _: u32, _: &dyn Fn(u32) -> u32) -> Features {
        Features::default()
    }

    fn relocation(&self, kind: RelocationType) -> Relocation {
        match kind {
            elf::R_X86_64_64 => Relocation::Absolute(8),
            elf::R_X86_64_32 | elf::R_X86_64_32S => Relocation::Absolute(4),
            elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => Relocation::Distance(4),
            elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => Relocation::Relaxable,
            elf::R_X86_64_IRELATIVE => Relocation::Resolver,
            elf::R_X86_64_NONE
            | elf::R_X86_64_DTPMOD64
            | elf::R_X86_64_DTPOFF64
            | elf::R_X86_64_TPOFF64
            | elf::R_X86_64_TLSGD
            | elf::R_X86_64_TLSLD
            | elf::R_X86_64_DTPOFF32
            | elf::R_X86_64_GOTTPOFF
            | elf::R_X86_64_TPOFF32
            | elf::R_X86_64_GOTPC32_TLSDESC
            | elf::R_X86_64_TLSDESC_CALL
            | elf::R_X86_64_TLSDESC => Relocation::Harmless,
            _ => Relocation::Unknown,
        }
    }

    fn decode(&self, bytes: &[u8], address: Addr, out: &mut Vec<Insn>) {
        decode::sweep(bytes, address, out);
    }

    fn effects(&self, bytes: &[u8], address: Addr, out: &mut Vec<Effect>) {
        effects::sweep(bytes, address, out);
    }

    fn rough_effects(&self, bytes: &[u8], address: Addr, out: &mut Vec<Effect>) {
        effects::sweep_flags(bytes, address, out);
    }

    fn fingerprint(&self, insn: &Insn, bytes: &[u8]) -> crate::ir::Fingerprint {
        fingerprint::of(insn, bytes)
    }

    fn hidden_addresses(&self, swept: &Swept<'_>, visit: &mut dyn FnMut(Addr, Addr, Guess)) {
        if !swept.trusted {
            decode::displacements(swept.bytes, swept.insns, &mut |site, target| visit(site, target, Guess::Likely));
        }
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
        &[0xeb, 0]
    }

    fn call(&self) -> &'static [u8] {
        snippets::CALL
    }

    fn is_plain_return(&self, bytes: &[u8]) -> bool {
        matches!(bytes, [0xc3] | [0xf2 | 0xf3, 0xc3])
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
        if free.contains(STATUS) { 1 } else { 4 }
    }

    fn count(&self, code: &mut Code, counter: Target, free: RegSet) {
        snippets::count(code, counter, free);
    }

    fn record_target(&self, code: &mut Code, site: CountedSite<'_>) {
        targets::record(code, site);
    }

    fn call_hook(&self, code: &mut Code, hook: Hook) {
        snippets::call_hook(code, hook);
    }

    fn disassembler(&self) -> CsResult<Capstone> {
        Capstone::new().x86().mode(arch::x86::ArchMode::Mode64).syntax(arch::x86::ArchSyntax::Att).build()
    }

    fn register_name(&self, register: gimli::Register) -> Option<&'static str> {
        gimli::X86_64::register_name(register)
    }
}

impl PltBypass for X86_64 {
    fn call_for_jump(&self, bytes: &[u8]) -> Option<Encoded> {
        snippets::call_for_jump(bytes)
    }
}

impl ShortForms for X86_64 {
    fn shorter(&self, bytes: &[u8]) -> Option<Encoded> {
        shorten::shorter(bytes)
    }
}
