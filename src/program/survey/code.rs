//! Decodes every executable byte by a linear sweep, to find the references that code makes to code.
//!
//! The same pass notes what can be known of each function without a graph, such as whether it returns. The sweep may
//! decode data as instructions, so a reference from bytes that could be data is recorded only as a guess, and is never
//! patched.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bstr::ByteSlice;
use rayon::prelude::*;

use super::contents::CodePointers;
use super::usage::{Depth, Purpose, Tracer};
use super::{Behaviour, How, Reference, Usage};
use crate::arch::{Guess, Swept};
use crate::base::{Addr, FuncId, RangeSet};
use crate::ir::{Insn, Kind, Obstacle, Operand};
use crate::program::elf::{Evidence, Function, Functions, Image, LE};

/// Imported functions that never return to their caller.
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
/// Imported functions that end or replace the process without running its finalizers.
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

/// Functions that read, write or remap the memory that their arguments point to. Passing a function's address to one of
/// them counts as reading its bytes.
const ACCESS_ARGUMENTS: &[&str] =
    &["memcpy", "memmove", "memcmp", "bcmp", "__memcpy_chk", "__memmove_chk", "mprotect", "mremap"];

/// How the names of the machine outliner's functions start, and those of `-fsplit-stack`'s routines.
const OUTLINED: &[u8] = b"OUTLINED_FUNCTION";
const MORE_STACK: &[u8] = b"__morestack";

/// The largest function, in bytes, that is suspected of coming from the machine outliner. A suspect is decoded again at
/// each call of it that is analysed, so a larger value costs time.
const LARGEST_OUTLINED: u64 = 256;
/// Where two instructions form an address, as `adrp` and `add` do, the second moves it by less than this many bytes.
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

/// An instruction that brings an address of code into a register or a comparison, whether it computes the address, has
/// it as an immediate or loads it. The pinning rules read these.
#[derive(Debug, Clone, Copy)]
pub struct Mention {
    pub site: Addr,
    pub target: Addr,
    pub purpose: Purpose,
    /// Whether `target` may be a plain number that only looks like an address.
    pub may_be_number: bool,
}

/// The lowest and the highest id among a function's callers. The first exceeds the second if it has none.
struct Callers([AtomicU32; 2]);

impl Callers {
    fn add(&self, caller: FuncId) {
        // Load before updating, so that threads can share the cache line when there is nothing to change.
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
pub struct ScanInput<'a> {
    pub image: &'a Image<'a>,
    pub functions: &'a Functions,
    pub wanted: &'a [bool],
    pub pointers: &'a CodePointers<'a>,
    pub data_in_code: &'a RangeSet,
}

struct CodeScanner<'a> {
    image: &'a Image<'a>,
    functions: &'a Functions,
    wanted: &'a [bool],
    pointers: &'a CodePointers<'a>,
    data_in_code: &'a RangeSet,
    callers: &'a [Callers],
    head: Range<Addr>,
    /// What an immediate may be an offset from, unless static relocations tell.
    offset_origins: &'a [Addr],
    /// Whether any name may start with [`OUTLINED`] or [`MORE_STACK`]. Searching all the names at once is much quicker
    /// than fetching each function's.
    has_special_names: bool,
    insns: Vec<Insn>,
    referring: Vec<usize>,
    found: CodeScan,
}

/// The bytes being swept: a function, or a gap between functions.
#[derive(Clone, Copy)]
struct Region<'a> {
    bytes: &'a [u8],
    start: Addr,
    /// The function, or `None` for a gap.
    owner: Option<FuncId>,
    /// Whether the instructions may be overwritten to refer to new code.
    is_patchable: bool,
    /// Whether the bytes have no FDE and do not all decode, so that any of them may be data.
    may_be_data: bool,
}

pub fn scan(input: ScanInput<'_>) -> CodeScan {
    // How many functions one parallel task sweeps.
    const BATCH: usize = 256;
    let ScanInput { image, functions, wanted, pointers, data_in_code } = input;
    let callers: Vec<_> = functions.ids().map(|_| Callers([u32::MAX, 0].map(AtomicU32::new))).collect();
    let head = super::data::head(image);
    let offset_origins = if image.lacks_only_offsets() { super::offsets::origins(image) } else { Vec::new() };
    let has_special_names =
        [OUTLINED, MORE_STACK].iter().any(|start| Functions::table(image).strings.contains_str(start));
    let scanner = || CodeScanner {
        image,
        functions,
        wanted,
        pointers,
        data_in_code,
        callers: &callers,
        head: head.clone(),
        offset_origins: &offset_origins,
        has_special_names,
        insns: Vec::new(),
        referring: Vec::new(),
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

    // The bytes before a section's first function are in no function's gap.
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

/// The GOT slots of the [`END_PROCESS`] functions, other than those that only the PLT uses.
pub fn ending_slots(image: &Image<'_>) -> Vec<Addr> {
    let name = |symbol: u32| image.dynsym.entries.get(symbol as usize).map(|symbol| image.dynsym.name(symbol));
    let ends = |symbol| symbol != 0 && END_PROCESS.iter().any(|known| name(symbol) == Some(known.as_bytes()));
    let slots = image.dynamic.eager.entries.iter().filter(|rela| ends(rela.r_sym(LE, false)));
    let packed = image.dynamic.android.iter().filter(|it| ends(it.symbol)).map(|it| it.place);
    slots.map(|rela| Addr(rela.r_offset.get(LE))).chain(packed).collect()
}

/// The kinds of instruction that some code has.
#[derive(Clone, Copy)]
struct Kinds(u32);

impl Kinds {
    fn of(insns: &[Insn]) -> Self {
        Self(insns.iter().fold(0, |kinds, insn| kinds | 1 << insn.kind as u32))
    }

    fn has(self, kind: Kind) -> bool {
        self.0 & 1 << kind as u32 != 0
    }
}

/// Lists the calls, the jumps that leave `own`, and the instructions with an operand. This has no branch, because one on
/// each instruction would often be mispredicted, and would keep the look-ups of several targets from overlapping.
fn select_referring(insns: &[Insn], own: Range<Addr>, indices: &mut Vec<usize>) {
    indices.resize(insns.len(), 0);
    let mut count = 0;
    for (index, insn) in insns.iter().enumerate() {
        let leaves = insn.is_direct() & (insn.target - own.start >= own.end - own.start);
        indices[count] = index;
        count += usize::from(leaves | (insn.kind == Kind::Call) | (insn.operand != Operand::None));
    }
    indices.truncate(count);
}

impl CodeScanner<'_> {
    fn function(&mut self, id: FuncId, function: &Function) -> Behaviour {
        let mut behaviour = Behaviour::default();
        let names = || self.functions.plain_names(self.image, function);
        if function.is_plt() {
            let named = |list: &[&str]| names().any(|name| list.iter().any(|known| known.as_bytes() == name));
            // libstdc++'s `std::__throw_*` helpers, mangled as `_ZSt`, two digits of length, and the name.
            let throws = names().any(|name| name.starts_with(b"_ZSt") && name.get(6..14) == Some(b"__throw_"));
            return Behaviour {
                never_returns: throws || named(NEVER_RETURN),
                ends_process: named(END_PROCESS),
                ..behaviour
            };
        }
        behaviour.may_be_outlined = function.end - function.start <= LARGEST_OUTLINED
            && if self.has_special_names {
                names().all(|name| name.starts_with(OUTLINED))
            } else {
                self.functions.symbols(function).is_empty()
            };
        behaviour.splits_stack = self.has_special_names && names().any(|name| name.starts_with(MORE_STACK));

        let bytes = self.sweep(function.range());
        let insns = std::mem::take(&mut self.insns);
        let kinds = Kinds::of(&insns);
        let valid = !kinds.has(Kind::Invalid);
        let patchable = valid && (function.fde.is_some() || function.evidence == Evidence::Symbol);
        let region = Region {
            bytes,
            start: function.start,
            owner: Some(id),
            is_patchable: patchable,
            may_be_data: !valid && function.fde.is_none(),
        };
        let (switches, returns) = (kinds.has(Kind::IndirectJump), kinds.has(Kind::Return));
        let calls = [Kind::Call, Kind::IndirectCall, Kind::SystemCall, Kind::Trap, Kind::Breakpoint];
        let (calls, mut leaves) = (calls.into_iter().any(|kind| kinds.has(kind)), switches || !valid);
        let mut referring = std::mem::take(&mut self.referring);
        select_referring(&insns, function.range(), &mut referring);
        for insn in referring.iter().map(|&index| &insns[index]) {
            if insn.kind == Kind::Call || (insn.is_direct() && !function.range().contains(&insn.target)) {
                leaves |= insn.kind != Kind::Call;
                self.transfer(insn, id, patchable);
            } else {
                self.operand(insn, region);
            }
        }
        self.referring = referring;
        self.hidden(region, &insns, valid && function.fde.is_some());

        let last = insns.iter().rfind(|insn| insn.kind != Kind::Nop && insn.kind != Kind::Breakpoint);
        // A function that runs off its end enters the next one.
        if last.is_none_or(|last| last.falls_through() && !last.is_call()) {
            leaves = true;
            self.refer(function.limit, function.start, How::Maybe);
        }
        // This may be an entry of a control-flow integrity jump table: a packed array of jumps, 8 or 16 bytes each. The
        // checks compute an entry's index from its address, so the address must keep its value.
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
            behaviour.reads_return_site = self.trace(region, |tracer| tracer.reads_return_site(first));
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

    /// Scans bytes that belong to no function. Returns whether they are only padding.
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
            let region = Region { bytes, start: range.start, owner: None, is_patchable: false, may_be_data };
            for insn in &insns {
                if insn.is_direct() && !range.contains(&insn.target) {
                    // A gap counts as part of the function before it.
                    self.transfer(insn, self.functions.around(range.start).unwrap_or(FuncId(0)), false);
                } else if insn.operand != Operand::None {
                    self.operand(insn, region);
                }
            }
            self.hidden(region, &insns, false);
            // Data just before a function may be read at a negative offset from the function's address, so that address
            // must keep its value.
            self.refer(range.end, range.start, How::Maybe);
        }
        self.insns = insns;
        is_padding
    }

    fn refer(&mut self, target: Addr, site: Addr, how: How) {
        self.found.references.push(Reference::new(target, site, how));
    }

    fn trace<T>(&self, region: Region<'_>, work: impl FnOnce(&Tracer<'_>) -> T) -> T {
        let accesses_arguments = &|callee: Addr| {
            self.functions.starting_at(callee).is_some_and(|callee| {
                let callee = self.functions.get(callee);
                // A static program reaches `memcpy` and its kin through PLT entries that have no name.
                let is_ifunc_stub = callee.evidence == Evidence::Plt(0);
                let mut names = self.functions.plain_names(self.image, callee);
                is_ifunc_stub || names.any(|name| ACCESS_ARGUMENTS.iter().any(|known| known.as_bytes() == name))
            })
        };
        work(&Tracer { arch: self.image.arch, bytes: region.bytes, start: region.start, accesses_arguments })
    }

    /// Whether the instruction that was decoded at `site` may really be data. Its references to other functions are
    /// then only guesses. Otherwise a table of constants, such as a cipher's round keys, would pin whatever its words
    /// happen to decode to.
    fn is_doubtful(&self, site: Addr, region: Region<'_>) -> bool {
        region.may_be_data || self.data_in_code.contains(site)
    }

    fn usage(&self, target: Addr, purpose: Purpose) -> Usage {
        // The bytes before an entry are not part of the function, so reading them need not pin it. It is enough that
        // the function's address keeps its value, as for arithmetic.
        let is_entry = self.functions.starting_at(target).is_some();
        if purpose == Purpose::Header && is_entry { Usage::Arithmetic } else { purpose.into() }
    }

    /// Records the addresses that no single operand shows, such as those built by several instructions or found in
    /// bytes that the sweep may have misread.
    fn hidden(&mut self, region: Region<'_>, insns: &[Insn], trusted: bool) {
        let (image, functions) = (self.image, self.functions);
        let fixed_address = !image.is_position_independent();
        let swept = Swept { bytes: region.bytes, insns, trusted, fixed_address, code: functions.span.clone() };
        image.arch.hidden_addresses(&swept, &mut |site, target, guess| {
            match guess {
                Guess::Conceivable if functions.starting_at(target).is_none() => {}
                _ if functions.around(target).is_some() => self.refer(target, site, How::Maybe),
                Guess::Accessed => {}
                _ => self.found.bases.extend(region.owner.map(|id| (target, id))),
            }
            // A guess counts as a mention only if the sweep also found an instruction at its site.
            let insn = insns.binary_search_by_key(&site, |insn| insn.addr).map(|index| &insns[index]);
            let Some(insn) = insn.ok().filter(|insn| insn.kind == Kind::Plain && !self.is_doubtful(site, region))
            else {
                return;
            };
            match guess {
                Guess::Accessed => self.load(insn, target, region),
                Guess::Likely if fixed_address && self.pointers.concerns_code(target) => {
                    let purpose = self.trace(region, |tracer| tracer.of_result(insn));
                    self.found.mentions.push(Mention { site, target, purpose, may_be_number: true });
                }
                _ => {}
            }
        });
    }

    /// Records a mention for an instruction that loads the word at `place`, if that word holds an address of code.
    fn load(&mut self, insn: &Insn, place: Addr, region: Region<'_>) {
        if insn.kind == Kind::Plain
            && let Some(target) = self.pointers.at(place)
            && let Some(purpose) = self.trace(region, |tracer| tracer.of_loaded_word(insn))
        {
            let may_be_number = !self.image.is_position_independent();
            self.found.mentions.push(Mention { site: insn.addr, target, purpose, may_be_number });
        }
    }

    /// Records the addresses of code that are formed from the high bits which `high`, an `adrp` or the like, computes.
    fn split_address(&mut self, high: &Insn, region: Region<'_>) {
        let span = &self.functions.span;
        if high.target + LOW_BITS_REACH <= span.start || high.target >= span.end + LOW_BITS_REACH {
            return;
        }
        // The low bits may be added where the tracer does not look, and only a static relocation would show them.
        if self.image.lacks_only_offsets() {
            let (all, lowest) = (self.functions.all(), Addr(high.target.0.saturating_sub(LOW_BITS_REACH / 2)));
            let from_lowest = &all[all.partition_point(|function| function.start < lowest)..];
            for function in from_lowest.iter().take_while(|function| function.start < high.target + LOW_BITS_REACH) {
                self.refer(function.start, high.addr, How::Maybe);
            }
        }
        for completion in self.trace(region, |tracer| tracer.completions(high)) {
            let (site, target, purpose) = (completion.site, completion.target, completion.purpose);
            if self.functions.around(target).is_some() {
                // The reference's length stays 0, which forbids patching: neither half can be changed without the
                // other.
                self.refer(target, site, How::Taken(self.usage(target, purpose)));
            }
            if self.pointers.concerns_code(target) {
                self.found.mentions.push(Mention { site, target, purpose, may_be_number: false });
            }
        }
    }

    /// Records a direct call, or a direct jump or branch that leaves its function.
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

    /// Records an instruction whose operand is an address, or an immediate that may be one.
    fn operand(&mut self, insn: &Insn, region: Region<'_>) {
        let (target, site) = (insn.target, insn.addr);
        if !insn.is_pc_relative() && self.image.is_position_independent() {
            for &origin in self.offset_origins {
                if self.functions.starting_at(origin + target.0).is_some() {
                    self.refer(origin + target.0, site, How::Maybe);
                }
            }
            return;
        }
        let is_doubtful = self.is_doubtful(site, region);
        if insn.operand == Operand::High {
            if !is_doubtful {
                self.split_address(insn, region);
            }
            return;
        }
        let is_access = matches!(insn.operand, Operand::Memory | Operand::AbsoluteMemory);
        let enclosing = self.functions.around(target);
        // A function that will not move keeps its address anyway, so uses of that address need not be followed far.
        let stays = self.functions.starting_at(target).is_some_and(|function| !self.wanted[function.index()]);
        let purpose = if is_access {
            Purpose::Read
        } else if self.pointers.concerns_code(target) {
            let depth = if stays || enclosing.is_none() { Depth::UntilCall } else { Depth::Whole };
            self.trace(region, |tracer| tracer.of_operand(insn, depth))
        } else {
            Purpose::Unknown
        };
        if !is_doubtful {
            if self.pointers.concerns_code(target) {
                self.found.mentions.push(Mention { site, target, purpose, may_be_number: !insn.is_pc_relative() });
            }
            if is_access {
                self.load(insn, target, region);
            }
        }
        if enclosing.is_none() {
            if insn.is_pc_relative() && self.head.contains(&target) {
                self.found.head_references.push(target);
            }
            self.found.bases.extend(region.owner.filter(|_| insn.operand != Operand::Memory).map(|id| (target, id)));
            return;
        }
        // A file without static relocations is usually a finished build, which may come with a snapshot of its heap, as
        // Emacs does. That holds the old addresses of functions, which work for calls but must still compare equal.
        let must_stay_equal = purpose == Purpose::Compared
            && self.image.lacks_only_offsets()
            && self.functions.starting_at(target).is_some();
        let usage = if stays || must_stay_equal { Usage::Arithmetic } else { self.usage(target, purpose) };
        match insn.operand {
            _ if is_doubtful && enclosing != region.owner => self.refer(target, site, How::Maybe),
            Operand::Address => {
                let len = if region.is_patchable { insn.len } else { 0 };
                let reference = Reference::new(target, site, How::Taken(usage));
                self.found.references.push(Reference { len, field: insn.field, ..reference });
            }
            _ if is_access => self.refer(target, site, How::Pins(Obstacle::ReadAsData)),
            // Static relocations say which immediates are addresses, and the scan of data records those. They do not
            // say what an address is used for, so any other use than keeping it falls to the next arm.
            Operand::Immediate if self.image.has_relocations && usage == Usage::Kept => {}
            _ => self.refer(target, site, How::Maybe),
        }
    }
}
