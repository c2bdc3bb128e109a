//! The AArch64 target.

mod decode;
mod effects;
mod encode;
mod fingerprint;
mod go;
mod snippets;
#[cfg(test)]
pub(super) mod testing;
pub(super) mod verify;
mod words;

use capstone::prelude::*;
use object::elf::{self, RelocationType};

use super::capabilities::{Capabilities, Erratum, FarJumps, PltBypass, Veneers};
use super::{Arch, Facts, Guess, Reach, Relocation, Swept};
use crate::base::{Addr, OutAddr};
use crate::ir::code::{Code, Label, Target};
use crate::ir::{
    CountedSite, Dispatch, Effect, Encoded, Encoding, Features, Hook, Insn, LinkKind, Reg, RegSet, TargetTest,
};

const LINK: Reg = Reg(30);
/// The stack pointer, or in some fields the zero register.
const SP: Reg = Reg(31);
const FLAGS: Reg = Reg(32);
/// The registers that the ABI gives to the linker's veneers.
const VENEER: RegSet = RegSet::of(&[Reg(16), Reg(17)]);
/// x0 to x17. No unwind rule mentions these, so added code can save and borrow them without describing that.
const CALLER_SAVED: RegSet = RegSet((1 << 18) - 1);

pub struct AArch64;

static FACTS: Facts = Facts {
    name: "AArch64",
    machine: elf::EM_AARCH64,
    code_alignment: 4,
    long_jump_size: 4,
    has_one_long_form: false,
    lite_by_default: false,
    filler: 0,
    nops: &[&[0x1f, 0x20, 0x03, 0xd5]],
    stack_pointer: gimli::AArch64::SP,
    frame_pointer: gimli::AArch64::X29,
    program_counter: Some(gimli::AArch64::PC),
    call_state: RegSet::of(&[SP, LINK]),
    return_address: super::ReturnAddress::InRegister(LINK),
    first_arguments: RegSet::of(&[Reg(0), Reg(1)]),
    plt_clobbers: VENEER,
    system_call_number: Reg(8),
    process_enders: [94, 221, 281],
    relative_relocation: elf::R_AARCH64_RELATIVE,
    runtime: include_bytes!("../../../runtime/images/aarch64.elf"),
    hugify: include_bytes!("../../../runtime/images/hugify-aarch64.elf"),
    huge_heap: include_bytes!("../../../runtime/images/huge-heap-aarch64.elf"),
};

#[rustfmt::skip]
static CAPABILITIES: Capabilities = Capabilities {
    far_jumps: Some(FarJumps {
        scratch: &[
            Reg(16), Reg(17), Reg(15), Reg(14), Reg(13), Reg(12), Reg(11), Reg(10), Reg(9), Reg(8), Reg(7), Reg(6),
            Reg(5), Reg(4), Reg(3), Reg(2), Reg(1), Reg(0),
        ],
        call_scratch: VENEER,
        tail_call_scratch: VENEER,
        temporaries: RegSet::NONE,
    }),
    veneers: Some(&AArch64),
    erratum: Some(&AArch64),
    shards: None,
    plt_bypass: Some(&AArch64),
    short_forms: None,
    go: Some(&AArch64),
    header_stub: None,
};

impl Arch for AArch64 {
    fn facts(&self) -> &'static Facts {
        &FACTS
    }

    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn features(&self, _: u32, property: &dyn Fn(u32) -> u32) -> Features {
        // Bit 0 is BTI, and bit 2 the guarded control stack.
        let bits = property(elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND.0);
        Features { landing_pads: bits & 1 != 0, shadow_stack: bits & 4 != 0, compressed: false }
    }

    fn relocation(&self, kind: RelocationType) -> Relocation {
        let between = |first: RelocationType, last: RelocationType| (first.0..=last.0).contains(&kind.0);
        match kind {
            elf::R_AARCH64_ABS64 => Relocation::Absolute(8),
            elf::R_AARCH64_ABS32 => Relocation::Absolute(4),
            elf::R_AARCH64_PREL32 => Relocation::Distance(4),
            elf::R_AARCH64_ADD_ABS_LO12_NC => Relocation::Half(4),
            elf::R_AARCH64_IRELATIVE => Relocation::Resolver,
            elf::R_AARCH64_NONE | elf::R_AARCH64_LDST128_ABS_LO12_NC => Relocation::Harmless,
            _ if between(elf::R_AARCH64_LD_PREL_LO19, elf::R_AARCH64_LDST64_ABS_LO12_NC)
                || between(elf::R_AARCH64_GOT_LD_PREL19, elf::R_AARCH64_LD64_GOTPAGE_LO15)
                || between(elf::R_AARCH64_TLSGD_ADR_PREL21, elf::R_AARCH64_TLSLD_LDST128_DTPREL_LO12_NC) =>
            {
                Relocation::Harmless
            }
            _ => Relocation::Unknown,
        }
    }

    fn decode(&self, bytes: &[u8], address: Addr, out: &mut Vec<Insn>) {
        decode::sweep(bytes, address, out);
    }

    fn effects(&self, bytes: &[u8], address: Addr, out: &mut Vec<Effect>) {
        out.extend(
            words::words(bytes).zip((0..).step_by(4)).map(|(word, offset)| effects::effect(word, address + offset)),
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
        &[0, 0, 0, 0x14]
    }

    fn call(&self) -> &'static [u8] {
        &[0, 0, 0, 0x94]
    }

    fn is_plain_return(&self, bytes: &[u8]) -> bool {
        words::first(bytes).0 == 0xd65f_03c0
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
        6 + snippets::missing(free).div_ceil(2) as u32 * 2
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
        Capstone::new().arm64().mode(arch::arm64::ArchMode::Arm).build()
    }

    fn register_name(&self, register: gimli::Register) -> Option<&'static str> {
        gimli::AArch64::register_name(register)
    }
}

impl Veneers for AArch64 {
    fn see_through(&self, insn: &Insn, bytes: &[u8]) -> Option<Insn> {
        decode::see_through(insn, bytes)
    }
}

/// Erratum 843419 of the Cortex-A53.
impl Erratum for AArch64 {
    fn is_fragile(&self, bytes: &[u8]) -> bool {
        decode::starts_erratum_843419(bytes)
    }

    fn is_hazardous(&self, address: OutAddr) -> bool {
        encode::ends_page(address)
    }
}

impl PltBypass for AArch64 {
    fn call_for_jump(&self, bytes: &[u8]) -> Option<Encoded> {
        // Bit 21 turns `br` into `blr`.
        let jump = words::first(bytes);
        jump.is(0xffff_fc1f, 0xd61f_0000).then(|| Encoded::of(&[&(jump.0 | 1 << 21).to_le_bytes()]))
    }
}
