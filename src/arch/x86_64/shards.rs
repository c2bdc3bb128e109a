//! Counting through the GS segment, whose base leads each thread to its own shard.

use bstr::ByteSlice;

use super::snippets::{self, CALL};
use super::{X86_64, targets};
use crate::arch::capabilities::Shards;
use crate::ir::code::{Code, Target};
use crate::ir::{CountedSite, Hook, LinkKind, Onward, RegSet};

pub const GS_PREFIX: u8 = 0x65;

impl Shards for X86_64 {
    fn count(&self, code: &mut Code, counter: Target, free: RegSet) {
        snippets::increment(code, GS_PREFIX, counter, free);
    }

    fn can_count_target(&self, bytes: &[u8]) -> bool {
        targets::can_count_inline(bytes)
    }

    fn count_target(&self, code: &mut Code, site: CountedSite<'_>, onward: Onward) {
        targets::count_inline(code, site, onward);
    }

    fn arrive_after_call(&self, code: &mut Code, check: Target) {
        code.link(LinkKind::Call, CALL, check);
    }

    /// Other system calls get no hook, because the stack may be gone after one such as `munmap`.
    fn arrival_after_system_call(&self, number: Option<u64>) -> Option<Hook> {
        const CLONE: u64 = 56;
        const FORK: u64 = 57;
        const ARCH_PRCTL: u64 = 158;
        const CLONE3: u64 = 435;
        match number {
            Some(CLONE | CLONE3) => Some(Hook::ArriveAsClone),
            Some(FORK | ARCH_PRCTL) | None => Some(Hook::Arrive),
            Some(_) => None,
        }
    }

    /// Finds `wrgsbase`. Loading a selector into GS can only make its base zero, unless a system call has set up a
    /// descriptor, which no 64-bit program has a use for.
    fn base_changes(&self, bytes: &[u8], visit: &mut dyn FnMut(usize)) {
        for opcode in bytes.find_iter(&[0x0f, 0xae]).filter(|&at| matches!(bytes.get(at + 2), Some(0xd8..=0xdf))) {
            match bytes[..opcode] {
                [.., 0xf3] => visit(opcode - 1),
                [.., 0xf3, 0x40..=0x4f] => visit(opcode - 2),
                _ => {}
            }
        }
    }
}
