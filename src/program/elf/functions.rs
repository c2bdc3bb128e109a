//! Divides the executable sections into functions, by symbols, unwind tables and PLT entries.
//!
//! A wrong boundary costs speed and not correctness: control that crosses one becomes a jump between functions.

use std::ops::Range;

use object::elf;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Image, LE, Section, Sym, Symbols};
use crate::base::{Addr, FuncId};
use crate::format::unwind::{FdeId, FrameTable};

pub struct Functions {
    list: Vec<Function>,
    /// Indices into the symbol table, grouped by function.
    symbols: Vec<u32>,
    /// Each function's start and limit again, packed densely so that looking up an address seldom misses the cache.
    bounds: Vec<Range<Addr>>,
    /// An index for look-ups by address. `span` is cut into slices of `1 << bucket_shift` bytes, and each entry counts
    /// the functions that start before its slice.
    buckets: Vec<u32>,
    bucket_shift: u32,
    /// From the first executable byte to the last.
    pub span: Range<Addr>,
}

#[derive(Debug, Clone)]
pub struct Function {
    pub start: Addr,
    pub end: Addr,
    /// Where the next function starts, or the section ends.
    pub limit: Addr,
    /// The FDE that covers its start.
    pub fde: Option<FdeId>,
    pub evidence: Evidence,
    symbols: Range<u32>,
}

/// The evidence that a function starts at an address, from weakest to strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// A symbol with no type, which could equally mark data.
    Label,
    /// The start of an FDE.
    Unwind,
    /// A function symbol.
    Symbol,
    /// A PLT entry, with the index of the dynamic symbol that it leads to, or 0 if that is unknown.
    Plt(u32),
}

#[derive(Clone, Copy)]
struct FunctionStart {
    start: Addr,
    size: u64,
    evidence: Evidence,
    symbol: Option<u32>,
    is_local: bool,
}

impl Functions {
    pub fn discover(image: &Image<'_>, frames: &FrameTable<'_>) -> Self {
        let mut candidates = symbol_candidates(image);
        let unwound = frames.fdes.iter().map(|fde| (fde.start, fde.end - fde.start));
        candidates.extend(unwound.map(|(start, size)| FunctionStart {
            start,
            size,
            evidence: Evidence::Unwind,
            symbol: None,
            is_local: true,
        }));
        candidates.par_sort_unstable_by_key(|candidate| (candidate.start, candidate.symbol));
        drop_type_hashes(image, &mut candidates);

        let sections: Vec<_> = image.loaded_sections().filter(|section| section.is_code()).collect();
        let span = sections[0].address..sections[sections.len() - 1].end();
        let mut functions = Self {
            list: Vec::new(),
            symbols: Vec::new(),
            bounds: Vec::new(),
            buckets: Vec::new(),
            bucket_shift: 0,
            span,
        };
        let slots = plt_slots(image);
        for section in sections {
            let first = functions.list.len();
            if section.is_plt() {
                functions.add_plt(image, section, &slots);
            } else {
                let inside = |address| candidates.partition_point(|candidate| candidate.start < address);
                functions.add(&candidates[inside(section.address)..inside(section.end())], frames);
            }
            let mut limit = section.end();
            for function in functions.list[first..].iter_mut().rev() {
                function.end = if function.end > function.start { function.end.min(limit) } else { limit };
                function.limit = std::mem::replace(&mut limit, function.start);
            }
        }
        functions.index();
        functions
    }

    fn add(&mut self, candidates: &[FunctionStart], frames: &FrameTable<'_>) {
        let (mut covered, mut is_unsized) = (Addr(0), false);
        for group in candidates.chunk_by(|a, b| a.start == b.start) {
            let start = group[0].start;
            let evidence = group.iter().map(|candidate| candidate.evidence).fold(Evidence::Label, Ord::max);
            // Assemblers such as nasm give a function no size, and emit its inner labels as local symbols. Those start
            // no new function.
            let is_inner_label = is_unsized && group.iter().all(|it| it.evidence == Evidence::Label && it.is_local);
            if is_inner_label || (start < covered && evidence != Evidence::Symbol) {
                continue;
            }
            // Prefer the FDE's size. Some linkers leave a symbol's size stale after relaxation, but never an FDE's.
            let size = |evidence| group.iter().filter(|it| it.evidence == evidence).map(|it| it.size).max();
            let size = size(Evidence::Unwind).or(size(evidence)).unwrap_or(0);
            let end = if size == 0 && start < covered { covered } else { start + size };
            (covered, is_unsized) = (end, end == start && evidence == Evidence::Symbol);
            let first = self.symbols.len() as u32;
            self.symbols.extend(group.iter().filter_map(|candidate| candidate.symbol));
            let symbols = first..self.symbols.len() as u32;
            self.list.push(Function { start, end, limit: end, fde: frames.covering(start), evidence, symbols });
        }
    }

    fn add_plt(&mut self, image: &Image<'_>, section: &Section<'_>, slots: &FxHashMap<Addr, u32>) {
        let mut entries = vec![(section.address, 0)];
        image.arch.plt_entries(section.data, section.address, &mut |entry, slot| {
            entries.pop_if(|last| last.0 == entry);
            entries.push((entry, slots.get(&slot).copied().unwrap_or(0)));
        });
        self.list.extend(entries.into_iter().map(|(start, symbol)| Function {
            start,
            end: start,
            limit: start,
            fde: None,
            evidence: Evidence::Plt(symbol),
            symbols: 0..0,
        }));
    }

    fn index(&mut self) {
        self.bounds = self.list.iter().map(|function| function.start..function.limit).collect();
        let width = self.span.end - self.span.start;
        self.bucket_shift = (width / (2 * self.list.len() as u64 + 1) + 1).next_power_of_two().ilog2();
        let mut before = 0;
        for bucket in 0..=(width >> self.bucket_shift) + 1 {
            let start = self.span.start + (bucket << self.bucket_shift);
            before += self.list[before..].iter().take_while(|function| function.start < start).count();
            self.buckets.push(before as u32);
        }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn all(&self) -> &[Function] {
        &self.list
    }

    pub fn ids(&self) -> impl Iterator<Item = FuncId> + use<> {
        (0..self.list.len()).map(FuncId::new)
    }

    pub fn get(&self, id: FuncId) -> &Function {
        &self.list[id.index()]
    }

    /// The function that contains `address`. The gap after a function counts as part of it.
    pub fn around(&self, address: Addr) -> Option<FuncId> {
        if !self.span.contains(&address) {
            return None;
        }
        let bucket = ((address - self.span.start) >> self.bucket_shift) as usize;
        let (first, end) = (self.buckets[bucket] as usize, self.buckets[bucket + 1] as usize);
        let index =
            (first + self.bounds[first..end].partition_point(|bounds| bounds.start <= address)).checked_sub(1)?;
        (address < self.bounds[index].end).then(|| FuncId::new(index))
    }

    pub fn starting_at(&self, address: Addr) -> Option<FuncId> {
        self.around(address).filter(|id| self.bounds[id.index()].start == address)
    }

    /// The indices of the symbols at a function's start, in the table of [`Functions::table`].
    pub fn symbols(&self, function: &Function) -> &[u32] {
        &self.symbols[function.symbols.start as usize..function.symbols.end as usize]
    }

    /// The symbol table that functions are taken from: the full one, unless it has been stripped.
    pub fn table<'a>(image: &Image<'a>) -> Symbols<'a> {
        if image.symtab.entries.len() > 1 { image.symtab } else { image.dynsym }
    }

    /// Whether one of a function's symbols has this name. It is quicker than searching [`Functions::plain_names`],
    /// which scans for the end of each name.
    pub fn is_named(&self, image: &Image<'_>, function: &Function, name: &[u8]) -> bool {
        let table = Self::table(image);
        self.symbols(function).iter().any(|&index| table.is_named(&table.entries[index as usize], &[name]))
    }

    /// A function's names as its symbols spell them. For a PLT entry, the name of the function that it imports.
    pub fn plain_names<'a>(&self, image: &Image<'a>, function: &Function) -> impl Iterator<Item = &'a [u8]> {
        let (table, dynsym) = (Self::table(image), image.dynsym);
        let imported = match function.evidence {
            Evidence::Plt(symbol @ 1..) => dynsym.entries.get(symbol as usize).map(|symbol| dynsym.name(symbol)),
            _ => None,
        };
        self.symbols(function).iter().map(move |&index| table.name(&table.entries[index as usize])).chain(imported)
    }
}

impl Function {
    pub fn range(&self) -> Range<Addr> {
        self.start..self.end
    }

    pub fn is_plt(&self) -> bool {
        matches!(self.evidence, Evidence::Plt(_))
    }
}

fn symbol_candidates(image: &Image<'_>) -> Vec<FunctionStart> {
    let table = Functions::table(image);
    let candidate = |(index, symbol): (usize, &Sym)| {
        let start = Symbols::address(symbol)?;
        // A symbol at the very end of one section must not name a function at the start of the next.
        let section = image.sections.get(usize::from(symbol.st_shndx.get(LE).0))?;
        let evidence = match symbol.st_type() {
            _ if !section.is_code() || !section.range().contains(&start) => return None,
            // These only mark the bounds of Go's text.
            _ if image.go.module().is_some() && table.is_named(symbol, &[b"runtime.text", b"runtime.etext"]) => {
                return None;
            }
            _ if Symbols::is_function(symbol) => Evidence::Symbol,
            elf::STT_NOTYPE if !table.is_marker(symbol) => Evidence::Label,
            _ => return None,
        };
        let size = symbol.st_size.get(LE).min(section.end() - start);
        Some(FunctionStart {
            start,
            size,
            evidence,
            symbol: Some(index as u32),
            is_local: symbol.st_bind() == elf::STB_LOCAL,
        })
    };
    table.entries.par_iter().enumerate().filter_map(candidate).collect()
}

/// Drops the candidates that are not code but type hashes. `-fsanitize=kcfi` puts a hash of each function's type before
/// its entry, under a function symbol `__cfi_NAME`. Callers only read those bytes, so they are treated as a gap between
/// functions.
fn drop_type_hashes(image: &Image<'_>, candidates: &mut Vec<FunctionStart>) {
    let table = Functions::table(image);
    let symbol = |candidate: &FunctionStart| candidate.symbol.map(|index| &table.entries[index as usize]);
    let is_hash = |candidate: &FunctionStart| {
        let Some(function) = symbol(candidate).and_then(|symbol| table.name_after(symbol, b"__cfi_")) else {
            return false;
        };
        let end = candidate.start + candidate.size;
        let following = candidates[candidates.partition_point(|next| next.start < end)..].iter();
        following.take_while(|next| next.start == end).filter_map(symbol).any(|next| table.name(next) == function)
    };
    let mut verdicts = candidates.par_iter().map(is_hash).collect::<Vec<_>>().into_iter();
    candidates.retain(|_| verdicts.next() == Some(false));
}

/// The dynamic symbol that each GOT slot is bound to.
fn plt_slots(image: &Image<'_>) -> FxHashMap<Addr, u32> {
    let bound = image.dynamic.relocations(image).filter(|relocation| relocation.symbol != 0);
    bound.map(|relocation| (relocation.place, relocation.symbol)).collect()
}
