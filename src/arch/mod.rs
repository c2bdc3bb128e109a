//! The architecture seam. A target answers questions about instructions, and encodes a few.
//!
//! Lifting, jump-table proofs, liveness, counter placement, relaxation and unwind encoding are written once, in terms
//! of [`Insn`], [`Effect`] and [`LinkKind`]. Every target implements the whole of [`Arch`], which has no default
//! methods, so a missing hook does not compile. What only some targets have is in [`Capabilities`].

mod aarch64;
pub mod capabilities;
mod riscv64;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod verify;
mod x86_64;

use std::ops::Range;

use object::elf::{Machine, RelocationType};

use self::capabilities::Capabilities;
use crate::base::Addr;
use crate::ir::code::{Code, Label, Target};
use crate::ir::{
    CountedSite, Dispatch, Effect, Encoded, Encoding, Features, Fingerprint, Hook, Insn, LinkKind, Reg, RegSet,
    TargetTest,
};

pub const TARGETS: [&dyn Arch; 3] = [&x86_64::X86_64, &aarch64::AArch64, &riscv64::RiscV64];

pub fn for_machine(machine: Machine) -> Option<&'static dyn Arch> {
    TARGETS.into_iter().find(|arch| arch.facts().machine == machine)
}

pub fn supported_names() -> String {
    TARGETS.map(|arch| arch.facts().name).join(", ")
}

/// The constants of a target's ABI and instruction set.
pub struct Facts {
    pub name: &'static str,
    pub machine: Machine,
    /// Every instruction starts at a multiple of this many bytes.
    pub code_alignment: u32,
    /// The size of the direct jump that reaches furthest. A port needs at least this many bytes.
    pub long_jump_size: u8,
    /// Whether a link that reaches other fragments has one size at any distance, so that placement never lengthens it.
    pub has_one_long_form: bool,
    /// Whether only profiled functions move, unless the user says otherwise.
    pub lite_by_default: bool,
    /// The byte that fills the gaps between functions. Running a series of them must trap.
    pub filler: u8,
    /// No-ops, longest first, down to one of `code_alignment` bytes.
    pub nops: &'static [&'static [u8]],
    /// The stack pointer's number in unwind tables.
    pub stack_pointer: gimli::Register,
    /// The frame pointer's number in unwind tables.
    pub frame_pointer: gimli::Register,
    /// The program counter's number in unwind tables, if it has one.
    pub program_counter: Option<gimli::Register>,
    /// The stack pointer, and the link register if there is one. Code that touches neither behaves the same whether it
    /// is called or inlined.
    pub call_state: RegSet,
    pub return_address: ReturnAddress,
    /// The registers that carry a call's first two arguments.
    pub first_arguments: RegSet,
    /// The registers and flags that are dead at any call through the PLT, because the PLT or the loader's lazy
    /// resolver may overwrite them.
    pub plt_clobbers: RegSet,
    /// The register that holds the number of a system call.
    pub system_call_number: Reg,
    /// The numbers of the system calls `exit_group`, `execve` and `execveat`.
    pub process_enders: [u64; 3],
    /// The type of the dynamic relocation that adds the load address.
    pub relative_relocation: RelocationType,
    /// The instrumentation runtime, as a small ELF file.
    pub runtime: &'static [u8],
    /// The start-up hook that asks for huge pages, as a small ELF file.
    pub hugify: &'static [u8],
    /// The start-up hook that asks for huge pages for the heap and for data too.
    pub huge_heap: &'static [u8],
}

/// Where a function finds its return address on entry.
#[derive(Debug, Clone, Copy)]
pub enum ReturnAddress {
    InRegister(Reg),
    /// In the word that this register points to.
    OnStack(Reg),
}

/// How many bytes a link is sure to reach, both forwards and backwards, wherever it is placed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reach {
    /// As one [`Insn`]. Beyond this a conditional branch, for example, becomes its opposite over a jump.
    pub in_one_step: u64,
    /// In any form that needs no scratch register.
    pub without_scratch: u64,
}

/// A function's bytes, and the instructions that the survey's linear sweep found in them.
pub struct Swept<'a> {
    pub bytes: &'a [u8],
    pub insns: &'a [Insn],
    /// Whether the bytes are known to hold nothing but instructions, so that the sweep cannot have lost step.
    pub trusted: bool,
    /// Whether the file is loaded at its link-time address, so that plain numbers can be addresses.
    pub fixed_address: bool,
    /// The addresses that all of the file's code lies within.
    pub code: Range<Addr>,
}

/// How sure [`Arch::hidden_addresses`] is that the code forms an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guess {
    /// The code probably forms the address, for an unknown purpose.
    Likely,
    /// The instruction probably reads or writes memory at the address.
    Accessed,
    /// The address is one of many that pairs of instructions could form. It matters only if it is a function's entry.
    Conceivable,
}

/// What a relocation's type says about the bytes at its offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relocation {
    /// The bytes hold an address of this width.
    Absolute(u8),
    /// The bytes hold the difference of two addresses, of this width. In code, decoding finds these anyway.
    Distance(u8),
    /// The bytes refer to a GOT slot, unless the linker has relaxed them to the symbol's 32-bit address.
    Relaxable,
    /// The bytes are one of a pair of instructions that takes an address. If the two are adjacent, the pair starts
    /// this many bytes before the offset.
    Half(u8),
    /// A dynamic relocation whose addend is the address of an IFUNC resolver.
    Resolver,
    /// The bytes do not take a function's address, or do so in a way that the decoder sees.
    Harmless,
    /// The bytes may take an address in a way that rbolt cannot rewrite.
    Unknown,
}

/// What every target must provide.
pub trait Arch: Sync {
    fn facts(&self) -> &'static Facts;

    fn capabilities(&self) -> &'static Capabilities;

    // Reading files.

    /// Which extensions a file uses. `header_flags` is its `e_flags`, and `property` looks up a word of its GNU
    /// property note, giving 0 if the word is absent.
    fn features(&self, header_flags: u32, property: &dyn Fn(u32) -> u32) -> Features;

    fn relocation(&self, kind: RelocationType) -> Relocation;

    /// Calls `visit` with each PLT entry's address, and that of the GOT slot which the entry jumps through.
    fn plt_entries(&self, bytes: &[u8], address: Addr, visit: &mut dyn FnMut(Addr, Addr));

    // Reading instructions.

    /// Appends the instructions of a linear sweep. Bytes that do not decode become
    /// [`Kind::Invalid`](crate::ir::Kind::Invalid).
    fn decode(&self, bytes: &[u8], address: Addr, out: &mut Vec<Insn>);

    /// Appends what each machine instruction in `bytes` does to registers and memory.
    fn effects(&self, bytes: &[u8], address: Addr, out: &mut Vec<Effect>);

    /// A quicker [`Arch::effects`], for placing counters. It must report calls, and the use of whatever registers a
    /// counter can overwrite. It may overstate what is read, and leave out everything else.
    fn rough_effects(&self, bytes: &[u8], address: Addr, out: &mut Vec<Effect>);

    /// The parts of an instruction that do not depend on addresses, for hashing. Profiles store the hashes, so the
    /// result must be the same in every release.
    fn fingerprint(&self, insn: &Insn, bytes: &[u8]) -> Fingerprint;

    /// Finds code that may form an address which no single [`Insn`] shows, as when the two halves of an address are
    /// far apart. Calls `visit` with the place in the code, and the address.
    fn hidden_addresses(&self, swept: &Swept<'_>, visit: &mut dyn FnMut(Addr, Addr, Guess));

    /// Whether this instruction returns from an ordinary call, and does nothing else.
    fn is_plain_return(&self, bytes: &[u8]) -> bool;

    // Encoding links.

    /// Encodes a link in its shortest form of at least the size asked for, or gives `None` if no form reaches.
    fn encode(&self, encoding: &Encoding<'_>) -> Option<Encoded>;

    /// How far [`Arch::encode`] can make a jump, a branch, a call or a pc-relative operand reach.
    fn reach(&self, kind: LinkKind, template: &[u8]) -> Reach;

    /// A template for [`LinkKind::Jump`].
    fn jump(&self) -> &'static [u8];

    /// A template for [`LinkKind::Call`].
    fn call(&self) -> &'static [u8];

    // Emitting new code.

    /// Whether this is an ordinary indirect call or jump, whose target [`Arch::test_target`] can read.
    fn can_test_target(&self, bytes: &[u8]) -> bool;

    /// Emits a comparison of an indirect call's or jump's target with an expected one, and a branch on the result. It
    /// may change the test's scratch register, and the flags in [`Facts::plt_clobbers`].
    fn test_target(&self, code: &mut Code, test: &TargetTest<'_>);

    /// Whether [`Arch::dispatch`] can rewrite this jump through a table. `bytes` start at the load of the entry.
    fn can_dispatch(&self, dispatch: &Dispatch, bytes: &[u8]) -> bool;

    /// If the dispatch has a guard, emits a bounds check that goes to `fallback` for an index beyond the table's copy.
    fn guard(&self, code: &mut Code, dispatch: &Dispatch, fallback: Label);

    /// Emits the dispatch's load or its sum, whichever starts at `at`, rewritten to use the copy of the table.
    fn dispatch(&self, code: &mut Code, dispatch: &Dispatch, table: u32, at: Addr, bytes: &[u8]);

    /// Roughly how many instructions a counter takes at a place where the registers in `free` are dead.
    fn counter_cost(&self, free: RegSet) -> u32;

    /// Emits an atomic increment that changes only the registers in `free`.
    fn count(&self, code: &mut Code, counter: Target, free: RegSet);

    /// Emits code that counts the target of this indirect call or jump, and may call [`Hook::Record`]. It
    /// preserves every register.
    fn record_target(&self, code: &mut Code, site: CountedSite<'_>);

    /// Emits a call of a hook that takes no arguments. It preserves every register, and is safe anywhere.
    fn call_hook(&self, code: &mut Code, hook: Hook);

    // Printing listings.

    fn disassembler(&self) -> capstone::CsResult<capstone::Capstone>;

    /// The name of a register that is given by its number in unwind tables.
    fn register_name(&self, register: gimli::Register) -> Option<&'static str>;
}
