//! The code that rbolt adds: counters, calls of the runtime, and table dispatch.

use super::modrm::Parts;
use super::{CARRY, STATUS};
use crate::base::Addr;
use crate::ir::code::{Code, Label, Target};
use crate::ir::{Dispatch, Encoded, Extend, Hook, LinkKind, RegSet, TargetTest};

/// The psABI lets a function keep data this many bytes below the stack pointer, so added code steps over them before it
/// pushes.
pub const RED_ZONE: u8 = 128;

const PUSH_RAX: &[u8] = &[0x50];
const POP_RAX: &[u8] = &[0x58];
pub const CALL: &[u8] = &[0xe8, 0, 0, 0, 0];

/// `lahf; seto %al`, which saves the flags in rax much more quickly than `pushf` saves them.
pub const SAVE_FLAGS: &[u8] = &[0x9f, 0x0f, 0x90, 0xc0];
/// `add $127, %al; sahf`. The `add` restores the overflow flag, because it overflows exactly if `seto` stored 1.
pub const RESTORE_FLAGS: &[u8] = &[0x04, 0x7f, 0x9e];

pub fn enter(code: &mut Code) {
    code.put(&[0x48, 0x8d, 0x64, 0x24, 0x80]); // lea -128(%rsp), %rsp
    code.stack(RED_ZONE);
}

pub fn leave(code: &mut Code) {
    code.put(&[0x48, 0x8d, 0xa4, 0x24, RED_ZONE, 0, 0, 0]); // lea 128(%rsp), %rsp
    code.stack(0);
}

pub fn count(code: &mut Code, counter: Target, free: RegSet) {
    const LOCK_PREFIX: u8 = 0xf0;
    increment(code, LOCK_PREFIX, counter, free);
}

/// Emits `incq counter(%rip)` with a prefix, which leaves the carry flag alone.
pub fn increment(code: &mut Code, prefix: u8, counter: Target, free: RegSet) {
    let increment =
        |code: &mut Code| code.link(LinkKind::Operand { field: 4 }, &[prefix, 0x48, 0xff, 0x05, 0, 0, 0, 0], counter);
    if free.contains(STATUS) {
        return increment(code);
    }
    enter(code);
    code.put(PUSH_RAX);
    code.stack(RED_ZONE + 8);
    code.put(SAVE_FLAGS);
    increment(code);
    code.put(RESTORE_FLAGS);
    code.put(POP_RAX);
    code.stack(RED_ZONE);
    leave(code);
}

pub fn call_hook(code: &mut Code, hook: Hook) {
    enter(code);
    code.link(LinkKind::Call, CALL, Target::Runtime(hook));
    leave(code);
}

/// The new code reaches the table's copy by changing the load's displacement, so it needs no spare register.
pub fn can_dispatch(dispatch: &Dispatch, bytes: &[u8]) -> bool {
    let guardable = dispatch.guard.is_none_or(|guard| {
        let compares = guard.bias == 0 && guard.extend == Extend::NONE && i32::try_from(guard.limit).is_ok();
        compares && dispatch.free.contains(CARRY) && dispatch.free.contains(STATUS)
    });
    let movable = Parts::of(&bytes[..dispatch.load.len.into()]).is_some_and(|parts| {
        let displacement = i64::from(parts.displacement);
        matches!(parts.opcode, 0x63 | 0x8b | 0xff) && (displacement == 0 || displacement as u64 == dispatch.table.0)
    });
    guardable && movable && dispatch.entry.bits >= 32
}

pub fn guard(code: &mut Code, dispatch: &Dispatch, fallback: Label) {
    let Some(guard) = dispatch.guard else { return };
    let (rex, modrm) = (0x48 | guard.register.0 >> 3, 0xf8 | guard.register.0 & 7);
    // cmp $limit, register; jae fallback
    if let Ok(limit) = i8::try_from(guard.limit) {
        code.put(&[rex, 0x83, modrm, limit as u8]);
    } else {
        code.put(&[rex, 0x81, modrm]);
        code.put(&guard.limit.to_le_bytes());
    }
    code.link(LinkKind::Branch { inverted: false }, &[0x73, 0], Target::Label(fallback));
}

pub fn dispatch(code: &mut Code, dispatch: &Dispatch, table: u32, at: Addr, bytes: &[u8]) {
    match Parts::of(bytes).filter(|_| at == dispatch.load.addr) {
        Some(parts) => {
            let target = if parts.displacement == 0 { Target::TableShift(table) } else { Target::Table(table) };
            let load = parts.with_displacement(0);
            code.link(LinkKind::Number { field: load.size() - 4 }, load.bytes(), target);
        }
        None => code.put(bytes),
    }
}

pub fn call_for_jump(bytes: &[u8]) -> Option<Encoded> {
    let parts = Parts::of(bytes)?;
    let mut call = Encoded::of(&[bytes]);
    call.bytes_mut()[parts.prefixes.len() + 1] = parts.modrm & 0xc7 | 2 << 3;
    Some(call)
}

/// Accepts no prefix but REX and `notrack`. Others mark calls that have conventions of their own.
pub fn can_test_target(bytes: &[u8]) -> bool {
    Parts::of(bytes).is_some_and(|parts| matches!(parts.prefixes, [] | [0x3e | 0x40..=0x4f] | [0x3e, 0x40..=0x4f]))
}

pub fn test_target(code: &mut Code, test: &TargetTest<'_>) {
    let Some(parts) = Parts::of(test.bytes) else { return };
    let (high, low) = (test.scratch.0 >> 3 << 2, (test.scratch.0 & 7) << 3);
    code.link(LinkKind::Operand { field: 3 }, &[0x48 | high, 0x8d, low | 5, 0, 0, 0, 0], test.expected); // lea
    let operand = &test.bytes[parts.prefixes.len() + 2..];
    let compare = Encoded::of(&[&[0x48 | high | parts.extensions(), 0x39, parts.modrm & 0xc7 | low], operand]);
    if test.insn.is_pc_relative() {
        code.link(LinkKind::Operand { field: 3 }, compare.bytes(), Target::Fixed(test.insn.target));
    } else {
        code.put(compare.bytes());
    }
    code.link(LinkKind::Branch { inverted: !test.if_equal }, &[0x74, 0], Target::Label(test.to)); // je
}
