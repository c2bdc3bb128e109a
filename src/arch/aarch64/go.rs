//! Go's conventions, and counters that keep to them.

use super::snippets::{increment, load_address, put};
use super::words::{BL, add};
use super::{AArch64, LINK, VENEER};
use crate::arch::capabilities::GoConventions;
use crate::ir::code::{Code, Target};
use crate::ir::{Hook, LinkKind, Reg, RegSet};

/// The assembler's own register, through which the runtime also returns to a goroutine that it has preempted.
const TEMPORARY: Reg = Reg(27);
/// x19 to x25, which carry no argument and no result.
const SCRATCH: RegSet = RegSet((1 << 26) - (1 << 19));
/// x0 to x17, and x19 to x27. The others belong to the platform, the goroutine, the frame and the return.
const ALLOCATABLE: RegSet = RegSet(((1 << 28) - 1) & !(1 << 18));

impl GoConventions for AArch64 {
    fn dead_at_calls(&self) -> RegSet {
        self.dead_at_assembly_calls() | SCRATCH
    }

    fn dead_at_assembly_calls(&self) -> RegSet {
        VENEER | TEMPORARY
    }

    fn has_preemption_scratch(&self) -> bool {
        true
    }

    fn counter_cost(&self, free: RegSet) -> Option<u32> {
        three_of(free).map(|_| 6)
    }

    fn count(&self, code: &mut Code, counter: Target, free: RegSet) {
        let Some([address, value, failed]) = three_of(free) else { return };
        if failed == TEMPORARY {
            code.hiding();
        }
        load_address(code, address, counter);
        increment(code, address, value, failed);
    }

    /// The return address waits in a register that is dead in Go, and that the hook preserves as C does.
    fn call_dump(&self, code: &mut Code) {
        const KEEPER: Reg = Reg(19);
        code.hiding();
        put(code, &[add(KEEPER, LINK, 0)]);
        code.link(LinkKind::Call, &BL.0.to_le_bytes(), Target::Runtime(Hook::DumpAside));
        put(code, &[add(LINK, KEEPER, 0)]);
    }
}

/// In rising order, so that only the last can be [`TEMPORARY`].
fn three_of(free: RegSet) -> Option<[Reg; 3]> {
    let mut usable = (free & ALLOCATABLE).iter();
    Some([usable.next()?, usable.next()?, usable.next()?])
}
