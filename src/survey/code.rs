//! Sweeps every executable byte for references to code.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::prelude::*;

use super::usage::usage;
use super::{Behaviour, How, Reference, Usage};
use crate::arch::{Guess, Insn, Kind, Operand, Swept};
use crate::elf::{Evidence, Function, Functions, Image, LE};
use crate::ir::{Addr, FuncId, Obstacle};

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

const LARGEST_OUTLINED: u64 = 256;

#[derive(Default)]
pub struct Findings {
    pub references: Vec<Reference>,
    pub calls: Vec<Reference>,
    pub bases: Vec<(Addr, FuncId)>,
    pub head_references: Vec<Addr>,
    pub behaviours: Vec<Behaviour>,
}

struct Scanner<'a> {
    image: &'a Image<'a>,
    functions: &'a Functions,
    wanted: &'a [bool],
    called: &'a [AtomicBool],
    head: Range<Addr>,
    insns: Vec<Insn>,
    found: Findings,
}

pub fn scan(image: &Image<'_>, functions: &Functions, wanted: &[bool]) -> Findings {
    const BATCH: usize = 256;
    let called: Vec<_> = functions.ids().map(|_| AtomicBool::new(false)).collect();
    let head = super::data::head(image);
    let scanner = || Scanner {
        image,
        functions,
        wanted,
        called: &called,
        head: head.clone(),
        insns: Vec::new(),
        found: Findings::default(),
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
    }
    for (behaviour, called) in all.behaviours.iter_mut().zip(&called) {
        behaviour.is_called = called.load(Relaxed);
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
                self.transfer(insn, patchable);
            } else if insn.operand != Operand::None {
                self.operand(insn, bytes, function.start, patchable, Some(id));
            }
        }
        self.hidden(bytes, &insns, valid && function.fde.is_some(), Some(id));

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
            for insn in &insns {
                if insn.is_direct() && !range.contains(&insn.target) {
                    self.transfer(insn, false);
                } else if insn.operand != Operand::None {
                    self.operand(insn, bytes, range.start, false, None);
                }
            }
            self.hidden(bytes, &insns, false, None);
            // What lies just before a function may be read through its address.
            self.refer(range.end, range.start, How::Maybe);
        }
        self.insns = insns;
        is_padding
    }

    fn refer(&mut self, target: Addr, site: Addr, how: How) {
        self.found.references.push(Reference::new(target, site, how));
    }

    fn hidden(&mut self, bytes: &[u8], insns: &[Insn], trusted: bool, owner: Option<FuncId>) {
        let (functions, found) = (self.functions, &mut self.found);
        let swept = Swept {
            bytes,
            insns,
            trusted,
            fixed_address: !self.image.is_position_independent(),
            code: functions.span.clone(),
        };
        self.image.arch.hidden_addresses(&swept, &mut |site, target, guess| match guess {
            Guess::Conceivable if functions.starting_at(target).is_none() => {}
            _ if functions.around(target).is_some() => found.references.push(Reference::new(target, site, How::Maybe)),
            _ => found.bases.extend(owner.map(|id| (target, id))),
        });
    }

    fn transfer(&mut self, insn: &Insn, patchable: bool) {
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
            // Reading first keeps the cache line shared between threads.
            if !self.called[callee.index()].load(Relaxed) {
                self.called[callee.index()].store(true, Relaxed);
            }
            if self.wanted[callee.index()] {
                self.found.calls.push(reference);
            }
        } else if !function.is_plt() {
            self.found.references.push(reference);
        }
    }

    /// `bytes`, at `start`, are the instruction's function `owner`, or the gap that it is in.
    fn operand(&mut self, insn: &Insn, bytes: &[u8], start: Addr, patchable: bool, owner: Option<FuncId>) {
        let (target, site) = (insn.target, insn.addr);
        if insn.operand == Operand::High || (!insn.is_pc_relative() && self.image.is_position_independent()) {
            return;
        }
        if !self.functions.span.contains(&target) || self.functions.around(target).is_none() {
            if insn.is_pc_relative() && self.head.contains(&target) {
                self.found.head_references.push(target);
            }
            self.found.bases.extend(owner.filter(|_| insn.operand != Operand::Memory).map(|id| (target, id)));
            return;
        }
        // The address of a function that stays keeps its value anyway, so it need not be followed.
        let stays = self.functions.starting_at(target).is_some_and(|function| !self.wanted[function.index()]);
        let usage = || if stays { Usage::Arithmetic } else { usage(self.image.arch, insn, bytes, start) };
        match insn.operand {
            Operand::Address => {
                let how = How::Taken(usage());
                let len = if patchable { insn.len } else { 0 };
                self.found.references.push(Reference { len, field: insn.field, ..Reference::new(target, site, how) });
            }
            Operand::Memory | Operand::AbsoluteMemory => self.refer(target, site, How::Pins(Obstacle::ReadAsData)),
            // Relocations tell addresses from numbers, but not what they are used for.
            Operand::Immediate if self.image.has_relocations && usage() == Usage::Kept => {}
            _ => self.refer(target, site, How::Maybe),
        }
    }
}
