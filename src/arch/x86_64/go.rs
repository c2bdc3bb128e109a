//! Go's conventions, and counters that keep to them.

use super::snippets::{self, CALL, RESTORE_FLAGS, SAVE_FLAGS};
use super::{CARRY, STATUS, X86_64};
use crate::arch::capabilities::GoConventions;
use crate::ir::code::{Code, Target};
use crate::ir::{Hook, LinkKind, RegSet};

impl GoConventions for X86_64 {
    /// Some general registers are dead too, but no added code has a use for them.
    fn dead_at_calls(&self) -> RegSet {
        RegSet::of(&[CARRY, STATUS])
    }

    fn dead_at_assembly_calls(&self) -> RegSet {
        self.dead_at_calls()
    }

    fn has_preemption_scratch(&self) -> bool {
        false
    }

    fn counter_cost(&self, free: RegSet) -> Option<u32> {
        Some(if free.contains(STATUS) { 1 } else { 8 })
    }

    /// Compiled Go keeps zero in xmm15, so that register can be borrowed without being saved. A signal handler zeroes it
    /// for itself.
    fn count(&self, code: &mut Code, counter: Target, free: RegSet) {
        if free.contains(STATUS) {
            return snippets::count(code, counter, free);
        }
        code.hiding();
        code.put(&[0x66, 0x4c, 0x0f, 0x6e, 0xf8]); // movq %rax, %xmm15
        code.put(SAVE_FLAGS);
        snippets::count(code, counter, STATUS.into());
        code.put(RESTORE_FLAGS);
        code.put(&[0x66, 0x4c, 0x0f, 0x7e, 0xf8]); // movq %xmm15, %rax
        code.put(&[0x45, 0x0f, 0x57, 0xff]); // xorps %xmm15, %xmm15
    }

    fn call_dump(&self, code: &mut Code) {
        code.hiding();
        code.link(LinkKind::Call, CALL, Target::Runtime(Hook::DumpAside));
    }
}
