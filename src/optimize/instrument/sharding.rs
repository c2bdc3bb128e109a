//! What holds for a whole file in which each thread counts in a shard of its own.

use std::sync::atomic::AtomicBool;

use object::read::elf::Sym;

use crate::arch::capabilities::Shards;
use crate::base::{Addr, UnitId};
use crate::ir::{Insn, Kind};
use crate::lift::flag_arguments::FlagArguments;
use crate::program::Program;
use crate::program::elf::LE;

/// The imported functions that return on the thread and in the process that called them, and leave its registers to it.
/// A function that they call back has its own checks.
#[rustfmt::skip]
const ORDINARY_IMPORTS: &[&str] = &[
    "memcpy", "memmove", "memset", "memcmp", "bcmp", "memchr", "memrchr", "mempcpy",
    "__memcpy_chk", "__memmove_chk", "__memset_chk",
    "strlen", "strnlen", "strcmp", "strncmp", "strcasecmp", "strncasecmp", "strcoll", "strchr", "strrchr", "strstr",
    "strcpy", "strncpy", "strspn", "strcspn", "strpbrk", "strtod", "strtol",
    "malloc", "calloc", "realloc", "free", "malloc_usable_size",
    // The plain, sized and aligned forms of `operator new` and `operator delete`.
    "_Znwm", "_Znam", "_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm", "_ZnwmSt11align_val_t", "_ZdlPvSt11align_val_t",
    "_ZdlPvmSt11align_val_t",
    "pthread_mutex_lock", "pthread_mutex_trylock", "pthread_mutex_unlock", "pthread_getspecific", "pthread_self",
    "__errno_location", "__tls_get_addr", "__ctype_b_loc", "__ctype_tolower_loc", "__ctype_toupper_loc",
    "floor", "ceil", "fmod", "sqrt", "pow", "exp", "log", "sin", "cos",
    // A tracer finds these calls by their bytes.
    "mcount", "__fentry__",
];

pub struct Sharding {
    pub(super) shards: &'static dyn Shards,
    pub(super) flag_arguments: FlagArguments,
    /// For each function, whether its direct calls get room for a check. It changes only while no unit is being made.
    pub(super) may_need_check: Vec<AtomicBool>,
    /// The GOT slots of the ordinary imports, sorted.
    ordinary_slots: Vec<Addr>,
    /// The GOT slots that hold addresses within the file, sorted, each with that address.
    own_slots: Vec<(Addr, Addr)>,
}

impl Sharding {
    /// `None` if the target has no shards, or if the checks could not keep this file's threads apart.
    pub fn new(program: Program<'_>, selected: &[UnitId]) -> Option<Self> {
        let (image, shards) = (program.image, program.arch.capabilities().shards?);
        // Threads are told apart by their thread pointers, and one that `clone` starts may keep its creator's.
        let imports = image.dynsym.entries.iter().filter(|symbol| symbol.is_undefined(LE));
        let mut is_unsafe = imports.map(|it| image.dynsym.name(it)).any(|name| matches!(name, b"clone" | b"__clone"));
        for section in image.loaded_sections().filter(|section| section.is_code()) {
            shards.base_changes(image.code(section.range()), &mut |offset| {
                is_unsafe |= may_start_instruction(program, section.address + offset as u64);
            });
        }
        // Go's runtime starts its threads by itself, and a goroutine's stack has no room for a check.
        if is_unsafe || image.go.module().is_some() || calls_own_clone(program) {
            return None;
        }
        let symbol = |index: u32| image.dynsym.entries.get(index as usize).filter(|symbol| symbol.is_undefined(LE));
        let got = image.section(".got").map(|got| got.range()).unwrap_or_default();
        let in_got = || image.dynamic.relocations(image).filter(|it| got.contains(&it.place));
        let slots = in_got().filter(|it| symbol(it.symbol).is_some_and(|it| is_ordinary(image.dynsym.name(it))));
        let mut ordinary_slots: Vec<_> = slots.map(|relocation| relocation.place).collect();
        ordinary_slots.sort_unstable();
        let slots = in_got().filter(|it| it.kind == program.arch.facts().relative_relocation);
        let mut own_slots: Vec<_> =
            slots.map(|relocation| (relocation.place, Addr(relocation.addend as u64))).collect();
        own_slots.sort_unstable();
        let may_need_check = super::callees::foresee(program, selected).into_iter().map(AtomicBool::new).collect();
        Some(Self { may_need_check, own_slots, shards, flag_arguments: FlagArguments::find(program), ordinary_slots })
    }

    /// Whether an indirect call or jump goes through the GOT to an ordinary import, as `-fno-plt` has it.
    pub(super) fn reaches_ordinary_import(&self, insn: &Insn) -> bool {
        insn.is_pc_relative() && self.ordinary_slots.binary_search(&insn.target).is_ok()
    }

    /// Where an indirect call or jump goes, if it goes through the GOT to a place in the same file.
    pub(super) fn own_target(&self, insn: &Insn) -> Option<Addr> {
        let index = self.own_slots.binary_search_by_key(&insn.target, |&(slot, _)| slot).ok();
        index.filter(|_| insn.is_pc_relative()).map(|index| self.own_slots[index].1)
    }
}

pub(super) fn is_ordinary(import: &[u8]) -> bool {
    ORDINARY_IMPORTS.iter().any(|known| known.as_bytes() == import)
}

/// Whether a static program calls `clone`, other than for glibc's own threads.
fn calls_own_clone(program: Program<'_>) -> bool {
    let functions = program.functions;
    let has_name = |id, test: fn(&[u8]) -> bool| functions.plain_names(program.image, functions.get(id)).any(test);
    let Some(clone) = functions.ids().find(|&id| has_name(id, |name| name == b"clone")) else { return false };
    let entry = functions.get(clone).start;
    let mut uses =
        program.survey.calls.iter().filter(|call| call.target == entry).chain(program.survey.references_at(entry));
    uses.any(|it| functions.around(it.site).is_some_and(|id| !has_name(id, |name| name.starts_with(b"__clone"))))
}

fn may_start_instruction(program: Program<'_>, address: Addr) -> bool {
    let Some(function) = program.functions.around(address).map(|id| program.functions.get(id)) else { return true };
    let mut insns = Vec::new();
    program.arch.decode(program.image.code(function.range()), function.start, &mut insns);
    address >= function.end || insns.iter().any(|insn| insn.addr == address || insn.kind == Kind::Invalid)
}
