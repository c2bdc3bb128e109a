//! The architecture seam. A target answers questions about instructions and encodes a few.
//!
//! Lifting, jump-table proofs, liveness, counter placement, relaxation and unwind encoding are written once, in terms
//! of [`Insn`], [`Effect`] and [`LinkKind`]. The trait has no default methods: a missing hook does not compile.

mod aarch64;
mod riscv64;
pub mod verify;
mod x86_64;

use std::ops::Range;

use object::elf::{Machine, RelocationType};

use crate::base::Addr;
use crate::ir::code::{Code, Label, Target};
use crate::ir::{Dispatch, Effect, Encoded, Encoding, Features, Fingerprint, Insn, Reg, RegSet, TargetTest};

const TARGETS: [&dyn Arch; 3] = [&x86_64::X86_64, &aarch64::AArch64, &riscv64::RiscV64];

pub fn for_machine(machine: Machine) -> Option<&'static dyn Arch> {
    TARGETS.into_iter().find(|arch| arch.facts().machine == machine)
}

pub fn supported_names() -> String {
    TARGETS.map(|arch| arch.facts().name).join(", ")
}

/// What a target's ABI and instruction set fix.
pub struct Facts {
    pub name: &'static str,
    pub machine: Machine,
    /// The boundary that every instruction starts on.
    pub code_alignment: u32,

    /// Whether only profiled functions move, unless the user says otherwise.
    pub lite_by_default: bool,
    /// Fills the gaps between functions. It must trap.
    pub filler: u8,
    /// No-ops, longest first, down to one of `code_alignment` bytes.
    pub nops: &'static [&'static [u8]],
    pub stack_pointer: gimli::Register,
    /// The program counter, where unwind expressions can name it.
    pub program_counter: Option<gimli::Register>,
    /// What a callee could tell from that it was called: the stack pointer, and the link register if there is one.
    pub call_state: RegSet,
    pub return_address: ReturnAddress,
    /// The registers that carry a call's first two arguments.
    pub first_arguments: RegSet,
    /// What any call through the PLT overwrites and none reads.
    pub plt_clobbers: RegSet,
    /// The registers that a far jump can be made through, best first. Empty if a jump reaches everything.
    pub scratch: &'static [Reg],
    /// What the linker may overwrite on the way to any function, and on the way to one that is jumped to.
    pub call_scratch: RegSet,
    pub tail_call_scratch: RegSet,
    /// The registers that never carry an argument or a result, and that a callee need not preserve.
    pub temporaries: RegSet,
    /// Whether linkers add veneers and patches, which [`Arch::see_through`] undoes.
    pub has_veneers: bool,
    /// Whether [`Arch::count`] can let the main thread go without a lock, as `runtime/main_thread.rs` describes.
    pub has_gated_counters: bool,
    pub system_call_number: Reg,
    /// The numbers of `exit_group`, `execve` and `execveat`.
    pub process_enders: [u64; 3],
    /// The type of the dynamic relocation that adds the load address.
    pub relative_relocation: RelocationType,
    /// Code for a process's entry point, which two words must follow: it sets `AT_PHDR` to the first and jumps to the
    /// second. Only a target needs it whose linkers start static programs at the lowest address that can be mapped.
    pub header_stub: Option<&'static [u8]>,
    /// The instrumentation runtime, as a small ELF file.
    pub runtime: &'static [u8],
    /// The start-up hook that asks for huge pages, likewise.
    pub hugify: &'static [u8],
}

/// Where a function finds its return address on entry.
#[derive(Debug, Clone, Copy)]
pub enum ReturnAddress {
    InRegister(Reg),
    /// In the word that this register points to.
    OnStack(Reg),
}

/// A function's bytes, as the survey has swept them.
pub struct Swept<'a> {
    pub bytes: &'a [u8],
    pub insns: &'a [Insn],
    /// Whether it is known to hold nothing but instructions.
    pub trusted: bool,
    /// Whether the file is loaded at its link-time address, so that numbers can be addresses.
    pub fixed_address: bool,
    /// Where the file's code is.
    pub code: Range<Addr>,
}

/// How sure it is that code forms some address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guess {
    Likely,
    /// The instruction is likely to read or write memory there.
    Accessed,
    /// One of many combinations, of interest only if it is a function's entry.
    Conceivable,
}

/// What a relocation type says about the bytes at its offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relocation {
    /// They hold an address, of this many bytes.
    Absolute(u8),
    /// They hold a distance, of this many bytes. In code, decoding finds these.
    Distance(u8),
    /// They refer to a GOT slot, unless the linker has put the symbol's 32-bit address there.
    Relaxable,
    /// They are half of a pair of instructions that takes an address. The pair starts this many bytes earlier, if
    /// its halves are together.
    Half(u8),
    /// A dynamic relocation whose addend is the address of an IFUNC resolver.
    Resolver,
    /// Nothing that takes a function's address unseen by the decoder.
    Harmless,
    Unknown,
}

pub trait Arch: Sync {
    fn facts(&self) -> &'static Facts;

    /// `property` looks up a word of the file's GNU property note, and gives 0 if it is absent.
    fn features(&self, header_flags: u32, property: &dyn Fn(u32) -> u32) -> Features;

    fn relocation(&self, kind: RelocationType) -> Relocation;

    /// Appends the instructions of a linear sweep. What does not decode becomes [`Kind::Invalid`].
    fn decode(&self, bytes: &[u8], address: Addr, out: &mut Vec<Insn>);

    /// Appends what each machine instruction in `bytes` does to registers and memory.
    fn effects(&self, bytes: &[u8], address: Addr, out: &mut Vec<Effect>);

    /// The same, as far as placing counters needs: it may overstate what is read, and leave out all else but calls.
    fn rough_effects(&self, bytes: &[u8], address: Addr, out: &mut Vec<Effect>);

    /// Outlines an instruction for hashing. Profiles store the hashes, so the result must never change.
    fn fingerprint(&self, insn: &Insn, bytes: &[u8]) -> Fingerprint;

    /// Reports each place that might form an address in a way that the sweep does not show, and that address.
    fn hidden_addresses(&self, swept: &Swept<'_>, visit: &mut dyn FnMut(Addr, Addr, Guess));

    /// A direct jump or call as the compiler wrote it, if `bytes`, at its target, are a linker's veneer or patch.
    fn see_through(&self, insn: &Insn, bytes: &[u8]) -> Option<Insn>;

    /// Reports each PLT entry's address, and the GOT slot that it jumps through.
    fn plt_entries(&self, bytes: &[u8], address: Addr, visit: &mut dyn FnMut(Addr, Addr));

    /// Encodes a link in its shortest form of at least the size asked for, or gives `None` if no form reaches.
    fn encode(&self, encoding: &Encoding<'_>) -> Option<Encoded>;

    /// Encodes a [`LinkKind::Gated`], whose target is the counter that other threads share.
    fn encode_gated(&self, encoding: &Encoding<'_>, gate: Addr, own: Addr) -> Option<Encoded>;

    /// Whether the code that starts with a pc-relative operand here would hit a processor's erratum at some addresses.
    fn is_fragile(&self, bytes: &[u8]) -> bool;

    /// Whether this is one of those addresses.
    fn is_hazardous(&self, address: Addr) -> bool;

    /// A template for [`LinkKind::Jump`].
    fn jump(&self) -> &'static [u8];

    /// A template for [`LinkKind::Call`].
    fn call(&self) -> &'static [u8];

    /// Whether this instruction goes back to an ordinary call, and does nothing else.
    fn is_plain_return(&self, bytes: &[u8]) -> bool;

    /// The call that goes where this indirect jump does, with any operand at the same offset.
    fn call_for_jump(&self, bytes: &[u8]) -> Option<Encoded>;

    /// Whether this is an ordinary indirect call or jump, whose target [`Arch::test_target`] can read.
    fn can_test_target(&self, bytes: &[u8]) -> bool;

    /// Emits a comparison and a branch. Of the flags, it may change those in [`Facts::plt_clobbers`].
    fn test_target(&self, code: &mut Code, test: &TargetTest<'_>);

    /// Whether [`Arch::dispatch`] can rewrite this sequence, whose bytes start at its load.
    fn can_dispatch(&self, dispatch: &Dispatch, bytes: &[u8]) -> bool;

    /// Emits the guard that leaves for `fallback`, if the dispatch has one.
    fn guard(&self, code: &mut Code, dispatch: &Dispatch, fallback: Label);

    /// Emits the dispatch's load or its sum, whichever starts at `at`, so that it uses the copy of the table.
    fn dispatch(&self, code: &mut Code, dispatch: &Dispatch, table: u32, at: Addr, bytes: &[u8]);

    /// What a counter costs, in rough instructions, where these registers are free.
    fn counter_cost(&self, free: RegSet) -> u32;

    /// Emits an atomic increment that changes only `free` registers. One that `is_gated` is a [`LinkKind::Gated`].
    fn count(&self, code: &mut Code, counter: Target, free: RegSet, is_gated: bool);

    /// Emits a call of [`Hook::Record`] with the target of this indirect call or jump. Every register survives.
    fn record_target(&self, code: &mut Code, site: Target, insn: &Insn, bytes: &[u8]);

    /// Emits a call of [`Hook::Dump`]. Every register survives.
    fn dump(&self, code: &mut Code);

    fn disassembler(&self) -> capstone::CsResult<capstone::Capstone>;

    /// The name of a register in unwind rows.
    fn register_name(&self, register: gimli::Register) -> Option<&'static str>;
}
