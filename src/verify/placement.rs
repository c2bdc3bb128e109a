//! Checks the start-up hook that asks for huge pages, and the values given to `__hot_start` and `__hot_end`.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use goblin::elf::program_header::PT_INTERP;
use goblin::elf::section_header::{SHT_DYNSYM, SHT_RELA, SHT_SYMTAB};
use goblin::elf::{SectionHeader, Sym};
use object::elf::Machine;

use super::Subject;
use super::file::{File, RELOCATION_SIZE, range_of};
use crate::arch;
use crate::arch::Arch;
use crate::base::Addr;
use crate::format::malloc_parameters::Layout;
use crate::format::verifier_map::{HOT_BOUNDS, START_HOOK};

/// The size of the three 64-bit words that end the hook. They are offsets, from the first of them, to the start of the
/// pages to remap, to their end, and to the code that the hook continues with.
const HOOK_PARAMETERS: usize = 24;
/// The size of the four words before those in the hook of `-huge-heap`: whether to look for a shared glibc, the offset
/// to the parameters of the file's own malloc or else zero, and the offsets to the start and end of zero-filled data.
const HEAP_PARAMETERS: usize = 32;
/// That hook is compiled code, which may address its constants by their page.
const HEAP_HOOK_ALIGNMENT: u64 = 4096;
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
    pub(super) fn arch(&self) -> Option<&'static dyn Arch> {
        arch::for_machine(Machine(self.output.header.e_machine))
    }

    /// Returns the hook's range, if there is one, after checking that its code is rbolt's, that its parameters are harmless and
    /// that it continues with the code that it replaced.
    pub(super) fn check_hook(&self) -> Result<Option<Range<Addr>>> {
        let Some([replaced, start]) = self.map.placement.hook else { return Ok(None) };
        let facts = self.arch().context("there is no start-up hook for its processor")?.facts();
        let heap_hook = self.hook_at(start, facts.huge_heap, HEAP_PARAMETERS + HOOK_PARAMETERS);
        let asks_for_heap = heap_hook.is_some();
        let hook = heap_hook.or_else(|| self.hook_at(start, facts.hugify, HOOK_PARAMETERS));
        let hook = hook.with_context(|| format!("the code at {start} is not this rbolt's start-up hook"))?;
        let base = hook.end.offset(-(HOOK_PARAMETERS as i64));
        if asks_for_heap {
            ensure!(start.0 % HEAP_HOOK_ALIGNMENT == 0, "the start-up hook at {start} is not aligned");
            self.check_heap_parameters(start, base)?;
        }
        let [first, last, next] = [0, 8, 16].map(|offset| base + self.output.word(base + offset, 8).unwrap_or(0));
        let segment = self.output.load_at(start).map(|load| Addr(load.p_vaddr)..Addr(load.p_vaddr) + load.p_memsz);
        let is_inside = segment.is_some_and(|code| code.start <= first && first <= last && last <= code.end);
        ensure!(is_inside, "the start-up hook asks for huge pages outside the new code");
        let goes_on = next != start && self.map.keeps_pointer(replaced, next);
        ensure!(goes_on, "the start-up hook goes on to {next}, but the original starts at {replaced}");
        Ok(Some(hook))
    }

    /// The range of the hook at `start`, if it has the code of the embedded `image`, which ends in so many bytes of parameters.
    fn hook_at(&self, start: Addr, image: &[u8], parameters: usize) -> Option<Range<Addr>> {
        let image = File::parse(image).ok()?;
        let expected = image.contents(image.section(".text")?);
        let (code, len) = (start..start + expected.len() as u64, expected.len().checked_sub(parameters)?);
        (self.output.read(code.clone())?[..len] == expected[..len]).then_some(code)
    }

    /// `base` is the address that the offsets in the parameters count from.
    fn check_heap_parameters(&self, hook: Addr, base: Addr) -> Result<()> {
        let Self { original, output, .. } = self;
        let words = base.offset(-(HEAP_PARAMETERS as i64));
        let [loads_libc, malloc, first, last] = [0, 8, 16, 24].map(|at| output.word(words + at, 8).unwrap_or(0));
        // Only at the entry point does the stack hold the environment and the auxiliary vector.
        let is_entry = Addr(output.header.e_entry) == hook;
        let is_dynamic = output.segment(PT_INTERP).is_some();
        ensure!(
            loads_libc == 0 || is_entry && is_dynamic,
            "the start-up hook looks for libc, but starts no dynamic program"
        );
        ensure!(
            malloc == 0 || is_entry && !is_dynamic,
            "the start-up hook sets its own malloc, but starts no static program"
        );

        let writable_at = |at: Addr| original.load_at(at).filter(|load| load.is_write());
        let at = base + malloc;
        let words = original
            .from(at)
            .as_chunks()
            .0
            .first_chunk()
            .filter(|_| at.0.is_multiple_of(8) && writable_at(at).is_some());
        let is_malloc = words.and_then(|words| Layout::of(words, |&it| u64::from_le_bytes(it))).is_some();
        ensure!(malloc == 0 || is_malloc, "the start-up hook takes the data at {at} for malloc's parameters");

        let (first, last) = (base + first, base + last);
        let is_zero_filled = original.loads().filter(|load| load.is_write()).any(|load| {
            Addr(load.p_vaddr) + load.p_filesz <= first && first <= last && last <= Addr(load.p_vaddr) + load.p_memsz
        });
        ensure!(first == last || is_zero_filled, "the start-up hook asks for huge pages outside zero-filled data");
        Ok(())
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
