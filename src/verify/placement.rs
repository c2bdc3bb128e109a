//! Checks the start-up hook that asks for huge pages, and the values given to `__hot_start` and `__hot_end`.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use goblin::elf::section_header::{SHT_DYNSYM, SHT_RELA, SHT_SYMTAB};
use goblin::elf::{SectionHeader, Sym};
use object::elf::Machine;

use super::Subject;
use super::file::{File, RELOCATION_SIZE, range_of};
use crate::arch;
use crate::arch::Arch;
use crate::base::Addr;
use crate::format::verifier_map::{HOT_BOUNDS, START_HOOK};

/// The size of the three 64-bit words that end the hook. They are offsets, from the first of them, to the start of the
/// pages to remap, to their end, and to the code that the hook continues with.
const HOOK_PARAMETERS: usize = 24;
const BOUND_NAMES: [&str; 2] = ["__hot_start", "__hot_end"];

#[derive(Default)]
pub struct Claims {
    bounds: Option<[Addr; 2]>,
    /// The address that the hook runs in place of, and the hook's own address.
    hook: Option<[Addr; 2]>,
}

impl Claims {
    pub fn record(&mut self, tag: u64, pair: [Addr; 2]) -> Option<()> {
        match tag {
            HOT_BOUNDS => self.bounds.replace(pair).is_none().then_some(()),
            START_HOOK => self.hook.replace(pair).is_none().then_some(()),
            _ => None,
        }
    }

    /// Whether a pointer may change from `old` to `new` because `new` is the hook, or is a bound of the hot code.
    pub fn replaces(&self, old: Addr, new: Addr) -> bool {
        self.hook == Some([old, new]) || (old == Addr(0) && self.bounds.is_some_and(|bounds| bounds.contains(&new)))
    }
}

/// The index in [`BOUND_NAMES`] of an undefined symbol's name.
fn bound_of(file: &File<'_>, table: &SectionHeader, symbol: &Sym) -> Option<usize> {
    BOUND_NAMES.iter().position(|name| symbol.st_shndx == 0 && file.symbol_name(table, symbol) == name)
}

impl Subject<'_> {
    fn arch(&self) -> Option<&'static dyn Arch> {
        arch::for_machine(Machine(self.output.header.e_machine))
    }

    /// Returns the hook's range, if there is a hook, after checking that its code is rbolt's and that it continues with
    /// the code that it replaced.
    pub(super) fn check_hook(&self) -> Result<Option<Range<Addr>>> {
        let Some([replaced, start]) = self.map.placement.hook else { return Ok(None) };
        let image = self.arch().and_then(|arch| File::parse(arch.facts().hugify).ok());
        let code = image.and_then(|image| Some(image.contents(image.section(".text")?)));
        let code = code.context("the embedded hook is damaged")?;
        let (len, end) = (code.len() - HOOK_PARAMETERS, start + code.len() as u64);
        let is_same = self.output.read(start..end).is_some_and(|bytes| bytes[..len] == code[..len]);
        ensure!(is_same, "the code at {start} is not this rbolt's start-up hook");
        let base = start + len as u64;
        let [first, last, next] = [0, 8, 16].map(|offset| base + self.output.word(base + offset, 8).unwrap_or(0));
        let segment = self.output.load_at(start).map(|load| Addr(load.p_vaddr)..Addr(load.p_vaddr) + load.p_memsz);
        let is_inside = segment.is_some_and(|code| code.start <= first && first <= last && last <= code.end);
        ensure!(is_inside, "the start-up hook asks for huge pages outside the new code");
        let goes_on = next != start && self.map.keeps_pointer(replaced, next);
        ensure!(goes_on, "the start-up hook goes on to {next}, but the original starts at {replaced}");
        Ok(Some(start..end))
    }

    pub(super) fn check_bounds(&self) -> Result<()> {
        let Some([start, end]) = self.map.placement.bounds else { return Ok(()) };
        let original = &self.original;
        let mut tables = original.sections.iter().filter(|it| matches!(it.sh_type, SHT_SYMTAB | SHT_DYNSYM));
        let is_asked = tables.any(|table| original.symbols(table).any(|it| bound_of(original, table, &it).is_some()));
        ensure!(is_asked, "it fills in the bounds of hot code, which the original does not refer to");
        let is_code = [start, end.offset(-1)].iter().all(|&at| self.map.fragment_at(at).is_some());
        ensure!(start == end || (start < end && is_code), "the bounds of hot code do not enclose new code");
        Ok(())
    }

    /// The end of the dynamic relocation that contains the byte at `at`, if it was against `__hot_start` or `__hot_end`
    /// and is now a relative one with the right value.
    pub(super) fn bound_relocation_over(&self, at: Addr, slide: u64) -> Option<Addr> {
        let Self { original, output, .. } = self;
        let section = original.loaded_sections().find(|it| it.sh_type == SHT_RELA && range_of(it).contains(&at))?;
        let start = at.offset(-(((at - Addr(section.sh_addr)) % RELOCATION_SIZE) as i64));
        let words = |file: &File<'_>, start: Addr| [0, 8, 16].map(|offset| file.word(start + offset, 8));
        let [place, info, addend] = words(original, start);
        let table = original.sections.iter().find(|it| it.sh_type == SHT_DYNSYM)?;
        let bound = bound_of(original, table, &original.symbols(table).nth((info? >> 32) as usize)?)?;
        let relative = self.arch()?.facts().relative_relocation.0;
        let wanted = [place, Some(relative.into()), Some(self.map.placement.bounds?[bound].0)];
        (addend == Some(0) && words(output, start + slide) == wanted).then_some(start + RELOCATION_SIZE)
    }
}
