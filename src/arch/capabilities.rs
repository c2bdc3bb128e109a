//! What only some targets have or need.
//!
//! A target gives `None` for each capability that it lacks, and writes no code for it. Shared code asks for the
//! capability itself, and never infers one from some other fact about the target.

use crate::base::OutAddr;
use crate::ir::code::{Code, Target};
use crate::ir::{CountedSite, Encoded, Hook, Insn, Onward, Reg, RegSet};

pub struct Capabilities {
    /// `None` if a direct jump reaches across any program that rbolt accepts.
    pub far_jumps: Option<FarJumps>,
    pub veneers: Option<&'static dyn Veneers>,
    pub erratum: Option<&'static dyn Erratum>,
    pub shards: Option<&'static dyn Shards>,
    pub plt_bypass: Option<&'static dyn PltBypass>,
    pub short_forms: Option<&'static dyn ShortForms>,
    pub go: Option<&'static dyn GoConventions>,
    /// Code to run at a process's entry point when the program headers are not mapped. Two words must follow it: it
    /// sets `AT_PHDR` to the first, and jumps to the second. A target needs this only if its linkers start static
    /// programs at the lowest address that can be mapped, which leaves no space below for a larger header table.
    pub header_stub: Option<&'static [u8]>,
}

/// A jump beyond the reach of a direct one builds its destination in a register, which must be dead there.
pub struct FarJumps {
    /// The registers that a far jump can be made through, best first.
    pub scratch: &'static [Reg],
    /// The registers that the ABI lets a linker overwrite between a call and the callee's entry.
    pub call_scratch: RegSet,
    /// The registers that may be overwritten between a tail call and the callee's entry.
    pub tail_call_scratch: RegSet,
    /// The registers that never carry an argument or a result, and that a callee need not preserve.
    pub temporaries: RegSet,
}

/// The target's linkers add code of their own: veneers, which extend the reach of a call, and patches, which move one
/// instruction away to avoid an erratum. Both were made for the old addresses, so moved code does without them.
pub trait Veneers: Sync {
    /// Gives the instruction that the compiler wrote, if the direct jump or call `insn` leads to a veneer or a patch.
    /// `bytes` start at the target of `insn`.
    fn see_through(&self, insn: &Insn, bytes: &[u8]) -> Option<Insn>;
}

/// Some of the target's processors run a certain sequence wrongly if it starts at certain addresses. Placement keeps
/// such sequences off those addresses, as a linker would.
pub trait Erratum: Sync {
    /// Whether `bytes`, which start at an instruction with a pc-relative operand, are such a sequence.
    fn is_fragile(&self, bytes: &[u8]) -> bool;

    /// Whether such a sequence must not start at this address.
    fn is_hazardous(&self, address: OutAddr) -> bool;
}

/// Each thread can count without a lock, in a shard of its own. `runtime/shards/` describes how.
pub trait Shards: Sync {
    /// Emits an increment in the running thread's shard, which changes only the registers in `free`.
    fn count(&self, code: &mut Code, counter: Target, free: RegSet);

    /// Whether [`Shards::count_target`] can take this indirect call or jump.
    fn can_count_target(&self, bytes: &[u8]) -> bool;

    /// Emits code that counts a site's target, and calls the runtime only if that is not in the cache. It changes the
    /// flags. The site's own instruction must follow at once, and for [`Onward::PastChecks`] one
    /// [`Shards::arrive_after_call`] must follow that.
    fn count_target(&self, code: &mut Code, site: CountedSite<'_>, onward: Onward);

    /// Emits a check that is shorter than [`Arch::call_hook`](super::Arch::call_hook) makes it, and is safe only just
    /// after a call. `check` is [`Hook::Arrive`] or a [`Target::CheckAfter`].
    fn arrive_after_call(&self, code: &mut Code, check: Target);

    /// The hook to call after the system call with this number, or with an unknown one.
    fn arrival_after_system_call(&self, number: Option<u64>) -> Option<Hook>;

    /// The offsets in some code at which an instruction would change the register that leads to a thread's shard.
    fn base_changes(&self, bytes: &[u8], visit: &mut dyn FnMut(usize));
}

/// A call of a PLT entry can be replaced by a copy of the entry, which calls where the entry jumps.
pub trait PltBypass: Sync {
    /// Gives the indirect call that goes where the indirect jump in `bytes` does, if there is one. A pc-relative
    /// operand stays at the same offset.
    fn call_for_jump(&self, bytes: &[u8]) -> Option<Encoded>;
}

/// A linked file may have instructions that are longer than they need to be.
pub trait ShortForms: Sync {
    /// Gives a shorter instruction that does just what the one in `bytes` does, if there is one. The instruction has
    /// no pc-relative operand, unless it is a direct call.
    fn shorter(&self, bytes: &[u8]) -> Option<Encoded>;
}

/// What Go's compiler and runtime assume on the target. `cmd/compile/abi-internal.md` in Go's source describes it.
///
/// A goroutine's stack may have no room below the stack pointer, so the code that this emits keeps nothing there.
pub trait GoConventions: Sync {
    /// The registers and flags that hold nothing when a compiled function is entered, or returns.
    fn dead_at_calls(&self) -> RegSet;

    /// Those of them that hold nothing at a call of an assembly routine either. Some routines, such as the write
    /// barrier, preserve all the others.
    fn dead_at_assembly_calls(&self) -> RegSet;

    /// The registers that the runtime overwrites when it preempts a goroutine. A sequence of new instructions may keep a
    /// value in one, and so must not be preempted.
    fn preemption_scratch(&self) -> RegSet;

    /// Like [`Arch::counter_cost`](super::Arch::counter_cost). `None` if no counter can do with these registers.
    fn counter_cost(&self, free: RegSet) -> Option<u32>;

    /// Emits an atomic increment at a place that has a cost.
    fn count(&self, code: &mut Code, counter: Target, free: RegSet);

    /// Emits a call of [`Hook::DumpAside`], for the entry of a function that takes no argument in a register.
    fn call_dump(&self, code: &mut Code);
}
