//! Sweeps every executable byte for references to code.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;

use super::contents::CodePointers;
use super::usage::{Depth, Purpose, Tracer};
use super::{Behaviour, How, Reference, Usage};
use crate::arch::{Guess, Swept};
use crate::base::{Addr, FuncId, RangeSet};
use crate::ir::{Insn, Kind, Obstacle, Operand};
use crate::program::elf::{Evidence, Function, Functions, Image, LE};

const NEVER_RETURN: &[&str] = &[
    "abort",
    "exit",
    "_exit",
    "_Exit",
    "quick_exit",
    "pthread_exit",
    "longjmp",
    "_longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "__assert_fail",
    "__stack_chk_fail",
    "__chk_fail",
    "__cxa_throw",
    "__cxa_rethrow",
    "__cxa_bad_cast",
    "__cxa_bad_typeid",
    "__cxa_throw_bad_array_new_length",
    "_Unwind_Resume",
    "_ZSt9terminatev",
];
const END_PROCESS: &[&str] = &[
    "_exit",
    "_Exit",
    "quick_exit",
    "execl",
    "execle",
    "execlp",
    "execv",
    "execve",
    "execveat",
    "execvp",
    "execvpe",
    "fexecve",
];

/// A function whose address is handed to one of these has its bytes copied, compared or made writable.
const ACCESS_ARGUMENTS: &[&str] =
    &["memcpy", "memmove", "memcmp", "bcmp", "__memcpy_chk", "__memmove_chk", "mprotect", "mremap"];

const LARGEST_OUTLINED: u64 = 256;
/// The low bits that complete a split address reach no further than this from its high bits.
const LOW_BITS_REACH: u64 = 1 << 12;

#[derive(Default)]
pub struct CodeScan {
    pub references: Vec<Reference>,
    pub calls: Vec<Reference>,
    pub bases: Vec<(Addr, FuncId)>,
    pub head_references: Vec<Addr>,
    pub behaviours: Vec<Behaviour>,
    pub mentions: Vec<Mention>,
    /// The direct calls of functions that have no unwind information, each as its site and its callee.
    pub assembly_calls: Vec<(Addr, FuncId)>,
    /// For each function, the functions from its first caller to its last, if it has any.
    pub callers: Vec<Option<[FuncId; 2]>>,
}

/// An instruction that brings an address of code into a register or a comparison, whether it computes the address,
/// holds it as an immediate or loads it.
#[derive(Debug, Clone, Copy)]
pub struct Mention {
    pub site: Addr,
    pub target: Addr,
    pub purpose: Purpose,
    /// Whether it may be a number that only looks like an address.
    pub may_be_number: bool,
}

/// The lowest and the highest index of a function's callers.
struct Callers([AtomicU32; 2]);

impl Callers {
    fn add(&self, caller: FuncId) {
        // Reading first keeps the cache line shared between threads.
        if caller.0 < self.0[0].load(Relaxed) {
            self.0[0].fetch_min(caller.0, Relaxed);
        }
        if caller.0 > self.0[1].load(Relaxed) {
            self.0[1].fetch_max(caller.0, Relaxed);
        }
    }
}

/// What every batch of the sweep reads.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub image: &'a Image<'a>,
    pub functions: &'a Functions,
    pub wanted: &'a [bool],
    pub pointers: &'a CodePointers<'a>,
    pub data_in_code: &'a RangeSet,
}

struct Scanner<'a> {
    image: &'a Image<'a>,
    functions: &'a Functions,
    wanted: &'a [bool],
    pointers: &'a CodePointers<'a>,
    data_in_code: &'a RangeSet,
    callers: &'a [Callers],
    head: Range<Addr>,
    insns: Vec<Insn>,
    found: CodeScan,
}

/// A function, or a gap between functions, that has been swept.
#[derive(Clone, Copy)]
struct Stretch<'a> {
    bytes: &'a [u8],
    start: Addr,
    /// `None` for a gap.
    owner: Option<FuncId>,
    /// Whether its instructions may be overwritten to refer to new code.
    is_patchable: bool,
    /// Whether it has no unwind information and does not decode cleanly, so that any part of it may be data.
    may_be_data: bool,
}

pub fn scan(input: Input<'_>) -> CodeScan {
    const BATCH: usize = 256;
    let Input { image, functions, wanted, pointers, data_in_code } = input;
    let callers: Vec<_> = functions.ids().map(|_| Callers([u32::MAX, 0].map(AtomicU32::new))).collect();
    let head = super::data::head(image);
    let scanner = || Scanner {
        image,
        functions,
        wanted,
        pointers,
        data_in_code,
        callers: &callers,
        head: head.clone(),
        insns: Vec::new(),
        found: CodeScan::default(),
    };
    let batches = functions.all().par_chunks(BATCH).enumerate().map(|(batch, members)| {
        let mut scanner = scanner();
        for (index, function) in members.iter().enumerate() {
            let behaviour = scanner.function(FuncId::new(batch * BATCH + index), function);
            scanner.found.behaviours.push(behaviour);
        }
        scanner.found
    });
    let batches: Vec<_> = batches.collect();

    let mut leading = scanner();
    for section in image.loaded_sections().filter(|section| section.is_code()) {
        let first = functions.all().partition_point(|function| function.start < section.address);
        leading
            .gap(section.address..functions.all().get(first).map_or(section.end(), |it| it.start.min(section.end())));
    }
    let mut all = leading.found;
    all.calls.reserve(batches.iter().map(|batch| batch.calls.len()).sum());
    for batch in batches {
        all.references.extend(batch.references);
        all.calls.extend(batch.calls);
        all.bases.extend(batch.bases);
        all.head_references.extend(batch.head_references);
        all.behaviours.extend(batch.behaviours);
        all.mentions.extend(batch.mentions);
        all.assembly_calls.extend(batch.assembly_calls);
    }
    for (behaviour, Callers(bounds)) in all.behaviours.iter_mut().zip(callers) {
        let [first, last] = bounds.map(|bound| FuncId(bound.into_inner()));
        behaviour.is_called = first <= last;
        all.callers.push(behaviour.is_called.then_some([first, last]));
    }
    all
}

pub fn ending_slots(image: &Image<'_>) -> Vec<Addr> {
    let name = |symbol: u32| image.dynsym.entries.get(symbol as usize).map(|symbol| image.dynsym.name(symbol));
    let ends = |symbol| symbol != 0 && END_PROCESS.iter().any(|known| name(symbol) == Some(known.as_bytes()));
    let slots = image.dynamic.eager.entries.iter().filter(|rela| ends(rela.r_sym(LE, false)));
    slots.map(|rela| Addr(rela.r_offset.get(LE))).collect()
}

impl Scanner<'_> {
    fn function(&mut self, id: FuncId, function: &Function) -> Behaviour {
        let mut behaviour = Behaviour::default();
        let names = || self.functions.plain_names(self.image, function);
        if function.is_plt() {
            let named = |list: &[&str]| names().any(|name| list.iter().any(|known| known.as_bytes() == name));
            let throws = names().any(|name| name.starts_with(b"_ZSt") && name.get(6..14) == Some(b"__throw_"));
            return Behaviour {
                never_returns: throws || named(NEVER_RETURN),
                ends_process: named(END_PROCESS),
                ..behaviour
            };
        }
        behaviour.may_be_outlined = function.end - function.start <= LARGEST_OUTLINED
            && names().all(|name| name.starts_with(b"OUTLINED_FUNCTION"));
        behaviour.splits_stack = names().any(|name| name.starts_with(b"__morestack"));

        let bytes = self.sweep(function.range());
        let insns = std::mem::take(&mut self.insns);
        let valid = insns.iter().all(|insn| insn.kind != Kind::Invalid);
        let patchable = valid && (function.fde.is_some() || function.evidence == Evidence::Symbol);
        let stretch = Stretch {
            bytes,
            start: function.start,
            owner: Some(id),
            is_patchable: patchable,
            may_be_data: !valid && function.fde.is_none(),
        };
        let switches = insns.iter().any(|insn| insn.kind == Kind::IndirectJump);
        let (mut returns, mut leaves, mut calls) = (false, switches || !valid, false);
        for insn in &insns {
            match insn.kind {
                Kind::Return => returns = true,
                Kind::Call | Kind::IndirectCall | Kind::SystemCall | Kind::Trap | Kind::Breakpoint => calls = true,
                _ => {}
            }
            if insn.kind == Kind::Call || (insn.is_direct() && !function.range().contains(&insn.target)) {
                leaves |= insn.kind != Kind::Call;
                self.transfer(insn, id, patchable);
            } else if insn.operand != Operand::None {
                self.operand(insn, stretch);
            }
        }
        self.hidden(stretch, &insns, valid && function.fde.is_some());

        let last = insns.iter().rfind(|insn| insn.kind != Kind::Nop && insn.kind != Kind::Breakpoint);
        if last.is_none_or(|last| last.falls_through() && !last.is_call()) {
            leaves = true;
            self.refer(function.limit, function.start, How::Maybe);
        }
        // Control-flow integrity checks find an entry's index from its address, in a packed array of jumps.
        let pad = insns.first().filter(|first| first.kind == Kind::LandingPad);
        let stride = if pad.is_some() { 16 } else { 8 };
        if insns.get(usize::from(pad.is_some())).is_some_and(|it| it.kind == Kind::Jump)
            && function.limit - function.start <= stride
        {
            self.refer(function.start, function.start, How::Maybe);
        }
        let tail =
            insns.iter().rfind(|it| it.kind != Kind::Nop).filter(|it| it.is_call() || it.kind == Kind::Breakpoint);
        behaviour.last_call = tail.map(|it| if it.is_direct() { it.target } else { Addr(0) });
        if (function.fde.is_none() || !calls)
            && let Some(first) = insns.get(usize::from(pad.is_some()))
        {
            behaviour.reads_return_site = self.trace(stretch, |tracer| tracer.reads_return_site(first));
        }
        self.insns = insns;
        behaviour.switches = switches;
        behaviour.never_returns = !returns && !leaves;
        behaviour.is_leaf = !calls && !leaves;
        behaviour.is_padded = self.gap(function.end..function.limit);
        behaviour
    }

    fn sweep<'b>(&mut self, range: Range<Addr>) -> &'b [u8]
    where
        Self: 'b,
    {
        let bytes = self.image.code(range.clone());
        self.insns.clear();
        self.image.arch.decode(bytes, range.start, &mut self.insns);
        bytes
    }

    /// Scans bytes that belong to no function, and says whether they are only padding.
    fn gap(&mut self, range: Range<Addr>) -> bool {
        let bytes = self.image.code(range.clone());
        if bytes.iter().all(|&byte| byte == self.image.arch.facts().filler) {
            return true;
        }
        self.sweep(range.clone());
        let insns = std::mem::take(&mut self.insns);
        let rest = |insn: &Insn| &bytes[(insn.addr - range.start) as usize..];
        let is_padding = insns.iter().all(|insn| insn.is_padding(&rest(insn)[..insn.len.into()]));
        if !is_padding {
            let may_be_data = insns.iter().any(|insn| insn.kind == Kind::Invalid);
            let stretch = Stretch { bytes, start: range.start, owner: None, is_patchable: false, may_be_data };
            for insn in &insns {
                if insn.is_direct() && !range.contains(&insn.target) {
                    // A gap counts as part of the function before it.
                    self.transfer(insn, self.functions.around(range.start).unwrap_or(FuncId(0)), false);
                } else if insn.operand != Operand::None {
                    self.operand(insn, stretch);
                }
            }
            self.hidden(stretch, &insns, false);
            // What lies just before a function may be read through its address.
            self.refer(range.end, range.start, How::Maybe);
        }
        self.insns = insns;
        is_padding
    }

    fn refer(&mut self, target: Addr, site: Addr, how: How) {
        self.found.references.push(Reference::new(target, site, how));
    }

    fn trace<T>(&self, stretch: Stretch<'_>, work: impl FnOnce(&Tracer<'_>) -> T) -> T {
        let accesses_arguments = &|callee: Addr| {
            self.functions.starting_at(callee).is_some_and(|callee| {
                let mut names = self.functions.plain_names(self.image, self.functions.get(callee));
                names.any(|name| ACCESS_ARGUMENTS.iter().any(|known| known.as_bytes() == name))
            })
        };
        work(&Tracer { arch: self.image.arch, bytes: stretch.bytes, start: stretch.start, accesses_arguments })
    }

    /// Whether what was swept as an instruction here may be a constant. Its references to other functions are then
    /// only guesses, or a table of round keys would pin whatever its words happen to name.
    fn is_doubtful(&self, site: Addr, stretch: Stretch<'_>) -> bool {
        stretch.may_be_data || self.data_in_code.contains(site)
    }

    fn usage(&self, target: Addr, purpose: Purpose) -> Usage {
        // What lies before an entry is no part of its function, and is still there if the old entry stays its address.
        let is_entry = self.functions.starting_at(target).is_some();
        if purpose == Purpose::Header && is_entry { Usage::Arithmetic } else { purpose.into() }
    }

    /// Records the addresses that the sweep does not show as operands.
    fn hidden(&mut self, stretch: Stretch<'_>, insns: &[Insn], trusted: bool) {
        let (image, functions) = (self.image, self.functions);
        let fixed_address = !image.is_position_independent();
        let swept = Swept { bytes: stretch.bytes, insns, trusted, fixed_address, code: functions.span.clone() };
        image.arch.hidden_addresses(&swept, &mut |site, target, guess| {
            match guess {
                Guess::Conceivable if functions.starting_at(target).is_none() => {}
                _ if functions.around(target).is_some() => self.refer(target, site, How::Maybe),
                Guess::Accessed => {}
                _ => self.found.bases.extend(stretch.owner.map(|id| (target, id))),
            }
            // The sweep's own instruction at the site, unless the guess reads the bytes in another way.
            let insn = insns.binary_search_by_key(&site, |insn| insn.addr).map(|index| &insns[index]);
            let Some(insn) = insn.ok().filter(|insn| insn.kind == Kind::Plain && !self.is_doubtful(site, stretch))
            else {
                return;
            };
            match guess {
                Guess::Accessed => self.load(insn, target, stretch),
                Guess::Likely if fixed_address && self.pointers.concerns_code(target) => {
                    let purpose = self.trace(stretch, |tracer| tracer.of_result(insn));
                    self.found.mentions.push(Mention { site, target, purpose, may_be_number: true });
                }
                _ => {}
            }
        });
    }

    /// Records an instruction that reads the word at `place`, if that holds an address of code.
    fn load(&mut self, insn: &Insn, place: Addr, stretch: Stretch<'_>) {
        if insn.kind == Kind::Plain
            && let Some(target) = self.pointers.at(place)
            && let Some(purpose) = self.trace(stretch, |tracer| tracer.of_loaded_word(insn))
        {
            let may_be_number = !self.image.is_position_independent();
            self.found.mentions.push(Mention { site: insn.addr, target, purpose, may_be_number });
        }
    }

    /// Records the addresses in code that are formed from the high bits which this instruction computes.
    fn split_address(&mut self, high: &Insn, stretch: Stretch<'_>) {
        let span = &self.functions.span;
        if high.target + LOW_BITS_REACH <= span.start || high.target >= span.end + LOW_BITS_REACH {
            return;
        }
        for completion in self.trace(stretch, |tracer| tracer.completions(high)) {
            let (site, target, purpose) = (completion.site, completion.target, completion.purpose);
            if self.functions.around(target).is_some() {
                // Its length stays 0, because the halves cannot be patched apart.
                self.refer(target, site, How::Taken(self.usage(target, purpose)));
            }
            if self.pointers.concerns_code(target) {
                self.found.mentions.push(Mention { site, target, purpose, may_be_number: false });
            }
        }
    }

    fn transfer(&mut self, insn: &Insn, caller: FuncId, patchable: bool) {
        let Some(callee) = self.functions.around(insn.target) else { return };
        let how = match insn.kind {
            Kind::Call => How::Call,
            Kind::Jump => How::Jump,
            _ => How::Branch,
        };
        let reference =
            Reference { len: if patchable { insn.len } else { 0 }, ..Reference::new(insn.target, insn.addr, how) };
        let function = self.functions.get(callee);
        if how == How::Call && function.start == insn.target {
            self.callers[callee.index()].add(caller);
            if function.fde.is_none() && !function.is_plt() {
                self.found.assembly_calls.push((insn.addr, callee));
            }
            if self.wanted[callee.index()] {
                self.found.calls.push(reference);
            }
        } else if !function.is_plt() {
            self.found.references.push(reference);
        }
    }

    fn operand(&mut self, insn: &Insn, stretch: Stretch<'_>) {
        let (target, site) = (insn.target, insn.addr);
        if !insn.is_pc_relative() && self.image.is_position_independent() {
            return;
        }
        let is_doubtful = self.is_doubtful(site, stretch);
        if insn.operand == Operand::High {
            if !is_doubtful {
                self.split_address(insn, stretch);
            }
            return;
        }
        let is_access = matches!(insn.operand, Operand::Memory | Operand::AbsoluteMemory);
        let holder = self.functions.around(target);
        // The address of a function that stays keeps its value anyway, so it need not be followed far.
        let stays = self.functions.starting_at(target).is_some_and(|function| !self.wanted[function.index()]);
        let purpose = if is_access {
            Purpose::Read
        } else if self.pointers.concerns_code(target) {
            let depth = if stays || holder.is_none() { Depth::UntilCall } else { Depth::Whole };
            self.trace(stretch, |tracer| tracer.of_operand(insn, depth))
        } else {
            Purpose::Unknown
        };
        if !is_doubtful {
            if self.pointers.concerns_code(target) {
                self.found.mentions.push(Mention { site, target, purpose, may_be_number: !insn.is_pc_relative() });
            }
            if is_access {
                self.load(insn, target, stretch);
            }
        }
        if holder.is_none() {
            if insn.is_pc_relative() && self.head.contains(&target) {
                self.found.head_references.push(target);
            }
            self.found.bases.extend(stretch.owner.filter(|_| insn.operand != Operand::Memory).map(|id| (target, id)));
            return;
        }
        let usage = if stays { Usage::Arithmetic } else { self.usage(target, purpose) };
        match insn.operand {
            _ if is_doubtful && holder != stretch.owner => self.refer(target, site, How::Maybe),
            Operand::Address => {
                let len = if stretch.is_patchable { insn.len } else { 0 };
                let reference = Reference::new(target, site, How::Taken(usage));
                self.found.references.push(Reference { len, field: insn.field, ..reference });
            }
            _ if is_access => self.refer(target, site, How::Pins(Obstacle::ReadAsData)),
            // Relocations tell addresses from numbers, but not what they are used for.
            Operand::Immediate if self.image.has_relocations && usage == Usage::Kept => {}
            _ => self.refer(target, site, How::Maybe),
        }
    }
}
