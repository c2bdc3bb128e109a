//! The code that counts the target of an indirect call or jump. `runtime/targets.rs` describes its cache.

use super::modrm::Parts;
use super::shards::GS_PREFIX;
use super::snippets::{CALL, RED_ZONE, enter, leave};
use crate::format::counting::format::{SKIPS_CHECKS, SLOT_WINDOW};
use crate::ir::code::{Code, SlotPart, Target};
use crate::ir::{CountedSite, Encoded, Hook, LinkKind, Onward};

const RCX: u8 = 1;
const RDX: u8 = 2;
const RSP: u8 = 4;

/// Calls the runtime, and changes no register or flag.
pub fn record(code: &mut Code, site: CountedSite<'_>) {
    enter(code);
    call_runtime(code, site, 0);
}

/// The stack pointer must be just below the red zone. The runtime's return takes it back to where it was.
fn call_runtime(code: &mut Code, site: CountedSite<'_>, flags: u32) {
    const PUSH: u8 = 0x68;
    with_operand(code, site, Form { rex: 0, opcode: 0xff, register: 6 }, RED_ZONE); // push target
    code.stack(RED_ZONE + 8);
    code.link(LinkKind::Number { field: 1 }, &[PUSH, 0, 0, 0, 0], Target::Site(site.number | flags));
    code.stack(RED_ZONE + 16);
    code.link(LinkKind::Number { field: 1 }, &[PUSH, 0, 0, 0, 0], Target::Slot(site.first_slot, SlotPart::Number));
    code.stack(RED_ZONE + 24);
    code.link(LinkKind::Call, CALL, Target::Runtime(Hook::Record));
    code.stack(0);
}

/// An instruction but for its ModRM operand.
struct Form {
    /// The bits to set in the REX prefix.
    rex: u8,
    opcode: u8,
    register: u8,
}

/// Emits an instruction with the site's own operand, at a place where added code holds `depth` bytes of stack.
fn with_operand(code: &mut Code, site: CountedSite<'_>, form: Form, depth: u8) {
    let Some(parts) = Parts::of(site.bytes) else { return };
    // Only the prefixes that shape the address carry over: fs, gs, address size, and REX.X and REX.B.
    let mut prefixes: Vec<u8> =
        parts.prefixes.iter().copied().filter(|byte| matches!(byte, 0x64 | 0x65 | 0x67)).collect();
    let rex = form.rex | parts.extensions();
    prefixes.extend((rex != 0).then_some(0x40 | rex));
    let adjustment = if parts.is_based_on_rsp() { depth.into() } else { 0 };
    let new =
        Parts { prefixes: &prefixes, opcode: form.opcode, modrm: parts.modrm & 0xc7 | form.register << 3, ..parts };
    if parts.register().is_some() {
        code.put(Encoded::of(&[&prefixes, &[new.opcode, new.modrm]]).bytes());
    } else {
        put_like(code, site, new.with_displacement(new.displacement.wrapping_add(adjustment)).bytes());
    }
}

/// Emits an instruction that ends in the same displacement as the site's.
fn put_like(code: &mut Code, site: CountedSite<'_>, bytes: &[u8]) {
    if site.insn.is_pc_relative() {
        code.link(LinkKind::Operand { field: bytes.len() as u8 - 4 }, bytes, Target::Fixed(site.insn.target));
    } else {
        code.put(bytes);
    }
}

/// Accepts a near call or jump with no prefix but REX and `notrack`.
pub fn can_count_inline(bytes: &[u8]) -> bool {
    let is_near = |parts: Parts<'_>| matches!(parts.modrm >> 3 & 7, 2 | 4) && parts.register() != Some(RSP);
    super::snippets::can_test_target(bytes) && Parts::of(bytes).is_some_and(is_near)
}

/// Looks for the target in the cache, which changes the flags. If it is not there, this calls the runtime and goes on
/// to the original instruction, which must follow at once.
pub fn count_inline(code: &mut Code, site: CountedSite<'_>, onward: Onward) {
    let Some(parts) = Parts::of(site.bytes) else { return };
    let register = parts.register();
    let (target, entry) = (register.unwrap_or(RDX), if register == Some(RCX) { RDX } else { RCX });
    let saved = if register.is_some() { &[entry][..] } else { &[entry, target] };
    let depth = RED_ZONE + 8 * saved.len() as u8;
    let restore = |code: &mut Code| {
        for (index, register) in saved.iter().enumerate().rev() {
            code.put(&[0x58 | register]); // pop
            code.stack(RED_ZONE + 8 * index as u8);
        }
    };
    let at_entry = |code: &mut Code, start: &[u8], register: u8, part| {
        let bytes = Encoded::of(&[start, &[0x80 | (register & 7) << 3 | entry, 0, 0, 0, 0]]);
        code.link(LinkKind::Number { field: bytes.size() - 4 }, bytes.bytes(), Target::Slot(site.first_slot, part));
    };

    enter(code);
    for (register, count) in saved.iter().zip(1..) {
        code.put(&[0x50 | register]); // push
        code.stack(RED_ZONE + 8 * count);
    }
    if register.is_none() {
        with_operand(code, site, Form { rex: 8, opcode: 0x8b, register: target }, depth); // mov
    }
    code.put(if target < 8 { &[] } else { &[0x41] });
    code.put(&[0x6b, 0xc0 | entry << 3 | target & 7, 16]); // imul $16, target, entry
    code.put(&[0x81, 0xe0 | entry]); // and $window, entry
    code.put(&(16 * (SLOT_WINDOW as u32 - 1)).to_le_bytes());
    code.link(LinkKind::Operand { field: 3 }, &[0x48, 0x03, entry << 3 | 5, 0, 0, 0, 0], Target::CacheAddress); // add
    at_entry(code, &[0x48 | target >> 3 << 2, 0x39], target, SlotPart::CachedTarget); // cmp
    let missed = ShortJump::new(code, 0x75); // jne

    at_entry(code, &[GS_PREFIX, 0x48, 0xff], 0, SlotPart::Count); // inc
    if onward == Onward::PastChecks {
        // The address waits in the word that the call is about to overwrite, which a signal leaves alone.
        at_entry(code, &[0x48, 0x8b], entry, SlotPart::CachedEntry); // mov
        code.put(&[0x48, 0x89, 0x84 | entry << 3, 0x24, depth - 8, 0, 0, 0]); // mov entry, depth-8(%rsp)
    }
    restore(code);
    leave(code);
    match onward {
        Onward::PastChecks => code.put(&[0x3e, 0xff, 0x54, 0x24, 0xf8]), // notrack call *-8(%rsp)
        Onward::AsBefore => put_like(code, site, site.bytes),
    }
    let returned = site.insn.is_call().then(|| ShortJump::new(code, 0xeb)); // jmp

    missed.land(code, 0);
    code.stack(depth);
    restore(code);
    call_runtime(code, site, if onward == Onward::PastChecks { SKIPS_CHECKS } else { 0 });
    if let Some(returned) = returned {
        returned.land(code, site.bytes.len() + if onward == Onward::PastChecks { CALL.len() } else { 0 });
    }
}

/// A jump forwards over code whose size placement cannot change. It holds where the jump ends.
struct ShortJump(usize);

impl ShortJump {
    fn new(code: &mut Code, opcode: u8) -> Self {
        code.put(&[opcode, 0]);
        Self(code.bytes.len())
    }

    /// Makes it lead so many bytes beyond the end of the code so far.
    fn land(self, code: &mut Code, beyond: usize) {
        code.bytes[self.0 - 1] = (code.bytes.len() + beyond - self.0) as u8;
    }
}
