//! Follows a PLT entry to the file's own function, for an output whose calls were bound to those.
//!
//! That is what the loader would do unless another module interposed the function, which the user has ruled out.

use goblin::elf::section_header::{SHN_UNDEF, SHT_DYNSYM, SHT_RELA};
use goblin::elf::sym::STT_FUNC;
use rustc_hash::FxHashMap;

use super::file::{File, range_of};
use super::reuse::relocations;
use crate::arch::verify::{Op, Step};
use crate::base::Addr;

#[derive(Default)]
pub struct OwnFunctions {
    plt_sections: Vec<std::ops::Range<Addr>>,
    /// For each GOT slot whose symbol is a function that the file defines, that function.
    by_slot: FxHashMap<Addr, Addr>,
}

impl OwnFunctions {
    pub fn of(file: &File<'_>) -> Self {
        let Some(table) = file.loaded_sections().find(|it| it.sh_type == SHT_DYNSYM) else { return Self::default() };
        let symbols: Vec<_> = file.symbols(table).collect();
        let all = file.loaded_sections().filter(|it| it.sh_type == SHT_RELA).flat_map(|it| relocations(file, it));
        let by_slot = all.filter_map(|(slot, symbol, addend)| {
            let symbol = symbols.get(symbol)?;
            let is_own = symbol.st_type() == STT_FUNC && symbol.st_shndx != SHN_UNDEF as usize && addend == 0;
            is_own.then_some((slot, Addr(symbol.st_value)))
        });
        let plt_sections = file.loaded_sections().filter(|it| file.name(it).starts_with(b".plt")).map(range_of);
        Self { plt_sections: plt_sections.collect(), by_slot: by_slot.collect() }
    }

    /// Where control goes from `address`, if the `step` there is a PLT entry's load of such a slot.
    pub fn destination(&self, address: Addr, step: &Step) -> Option<Addr> {
        let is_load = step.op == Op::Memory && self.plt_sections.iter().any(|section| section.contains(&address));
        is_load.then(|| self.by_slot.get(&step.target).copied())?
    }
}
