//! Function names as llvm-bolt's profiles and patterns spell them.
//!
//! A global function keeps its name. A local one is `name/N`, where N counts the locals of that name from 1 in address
//! order. It is also `name/file/N`, counted within its source file. A PLT entry is `name@PLT`, and a function with no
//! symbol is `__BOLT_FDE_FUNCat` followed by its address in hexadecimal.
//!
//! A stripped file may be seen with its debug file on one machine, and without it on another. So the names that it has
//! when stripped are always understood, and a profile spells a name that only the debug file gives as `name@0xADDRESS`.

use std::borrow::Cow;
use std::sync::OnceLock;

use bstr::ByteSlice;
use object::elf;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Evidence, Functions, Image, Symbols};
use crate::base::{Addr, FuncId};

/// How the name of a function with no symbol starts.
pub const UNNAMED: &str = "__BOLT_FDE_FUNCat";
const BEFORE_ADDRESS: &str = "@0x";
/// Compilers end some names with one of these and a number that changes from build to build. A name's stem is the part
/// before that number.
const UNSTABLE: [&[u8]; 4] = [b".llvm.", b".lto_priv.", b".constprop.", b".__uniq."];

pub struct Names<'a> {
    image: &'a Image<'a>,
    functions: &'a Functions,
    table: Symbols<'a>,
    /// The symbols of each name, in address order.
    by_name: FxHashMap<&'a [u8], SmallVec<[Named; 1]>>,
    /// For each symbol of a function, the `N` that its name is spelled with, or 0 if it has none.
    numbers: Vec<u32>,
    /// The PLT entry for each imported name.
    imported: FxHashMap<&'a [u8], FuncId>,
    /// The indices of the `STT_FILE` symbols. Each names the source file of the locals that follow it.
    files: Vec<u32>,
    /// The function with each stem, or `None` if several have it. Built on first use.
    by_stem: OnceLock<FxHashMap<Box<[u8]>, Option<FuncId>>>,
    /// Built on first use.
    exports: OnceLock<Exports>,
}

/// The names that `.dynsym` alone would give.
#[derive(Default)]
struct Exports {
    by_name: FxHashMap<Box<[u8]>, FuncId>,
    /// Sorted by function.
    names: Vec<(FuncId, Box<[u8]>)>,
}

#[derive(Clone, Copy)]
struct Named {
    function: FuncId,
    symbol: u32,
    /// Whether the name is spelled with `/N`. That holds for locals, and for a second global of one name, which symbol
    /// versioning can give.
    numbered: bool,
}

impl<'a> Names<'a> {
    pub fn new(image: &'a Image<'a>, functions: &'a Functions) -> Self {
        let table = Functions::table(image);
        let mut by_name: FxHashMap<_, SmallVec<[Named; 1]>> = FxHashMap::default();
        by_name.reserve(functions.len());
        let (mut imported, mut numbers) = (FxHashMap::default(), vec![0; table.entries.len()]);
        for function in functions.ids() {
            let found = functions.get(function);
            if found.is_plt() {
                imported.extend(functions.plain_names(image, found).map(|name| (name, function)));
            }
            for &symbol in functions.symbols(found) {
                let entry = &table.entries[symbol as usize];
                let namesakes = by_name.entry(table.name(entry)).or_default();
                // At most one symbol of a name is not numbered, and that one is kept first in the list.
                let has_plain = namesakes.first().is_some_and(|it| !it.numbered);
                let numbered = entry.st_bind() == elf::STB_LOCAL || has_plain;
                namesakes.insert(if numbered { namesakes.len() } else { 0 }, Named { function, symbol, numbered });
                numbers[symbol as usize] = if numbered { namesakes.len() as u32 - u32::from(has_plain) } else { 0 };
            }
        }
        let is_file = |&index: &u32| table.entries[index as usize].st_type() == elf::STT_FILE;
        let files = (0..table.entries.len() as u32).filter(is_file).collect();
        Self {
            image,
            functions,
            table,
            by_name,
            numbers,
            imported,
            files,
            by_stem: OnceLock::new(),
            exports: OnceLock::new(),
        }
    }

    /// The name to write in a profile.
    pub fn primary(&self, id: FuncId) -> Cow<'a, [u8]> {
        let (name, function) = (self.plain(id), self.functions.get(id));
        let is_borrowed = self.image.has_borrowed_symbols && !function.is_plt();
        if !is_borrowed || name.starts_with(UNNAMED.as_bytes()) || self.exports().by_name.get(&*name) == Some(&id) {
            return name;
        }
        [&name, format!("{BEFORE_ADDRESS}{:x}", function.start.0).as_bytes()].concat().into()
    }

    /// The name for a message or a pattern. A function symbol is preferred to an untyped one, and then a global to a
    /// local.
    pub fn plain(&self, id: FuncId) -> Cow<'a, [u8]> {
        let function = self.functions.get(id);
        let rank = |&symbol: &u32| {
            let entry = &self.table.entries[symbol as usize];
            (!Symbols::is_function(entry), entry.st_bind() == elf::STB_LOCAL)
        };
        let best = self.functions.symbols(function).iter().copied().min_by_key(rank);
        let name = match (function.evidence, best) {
            (Evidence::Plt(_), _) => {
                self.functions.plain_names(self.image, function).next().map(|name| [name, b"@PLT"].concat().into())
            }
            (_, best) => best.map(|symbol| self.spell(symbol)),
        };
        // A profile has no way to escape a line break, so a function with one in its name is spelled by its address.
        let usable = |name: &Cow<'_, [u8]>| !name.is_empty() && name.find_byteset(b"\r\n").is_none();
        name.filter(usable).unwrap_or_else(|| self.unnamed(id).into())
    }

    fn unnamed(&self, id: FuncId) -> Vec<u8> {
        format!("{UNNAMED}{:x}", self.functions.get(id).start.0).into_bytes()
    }

    pub fn display(&self, id: FuncId) -> String {
        self.plain(id).to_str_lossy().into_owned()
    }

    /// Whether any spelling of any of the function's names passes the test.
    pub fn any(&self, id: FuncId, test: impl Fn(&[u8]) -> bool) -> bool {
        let symbols = self.functions.symbols(self.functions.get(id));
        let with_file = |symbol| self.spell_with_file(symbol).is_some_and(|name| test(&name));
        test(&self.plain(id))
            || symbols.iter().any(|&symbol| test(&self.spell(symbol)) || with_file(symbol))
            || self.image.has_borrowed_symbols && self.any_when_stripped(id, test)
    }

    /// The same for the names that the function has without the debug file.
    fn any_when_stripped(&self, id: FuncId, test: impl Fn(&[u8]) -> bool) -> bool {
        let names = &self.exports().names;
        let own = &names[names.partition_point(|it| it.0 < id)..names.partition_point(|it| it.0 <= id)];
        match own {
            [] => !self.functions.get(id).is_plt() && test(&self.unnamed(id)),
            _ => own.iter().any(|(_, name)| test(name)),
        }
    }

    fn exports(&self) -> &Exports {
        self.exports.get_or_init(|| {
            let table = self.image.dynsym;
            let symbols = table.entries.iter().filter(|symbol| !table.is_marker(symbol));
            let mut symbols: Vec<_> = symbols
                .filter_map(|symbol| Some((self.functions.starting_at(Symbols::address(symbol)?)?, table.name(symbol))))
                .collect();
            symbols.sort_by_key(|&(function, _)| function);
            let (mut exports, mut counts) = (Exports::default(), FxHashMap::<_, u32>::default());
            for (function, name) in symbols {
                let spelled: Box<[u8]> = match *counts.entry(name).and_modify(|count| *count += 1).or_default() {
                    0 => name.into(),
                    number => [name, format!("/{number}").as_bytes()].concat().into(),
                };
                exports.by_name.insert(spelled.clone(), function);
                exports.names.push((function, spelled));
            }
            exports
        })
    }

    fn name(&self, symbol: u32) -> &'a [u8] {
        self.table.name(&self.table.entries[symbol as usize])
    }

    fn numbered(&self, name: &[u8]) -> &[Named] {
        let all = self.by_name.get(name).map_or(&[][..], |namesakes| namesakes);
        &all[usize::from(all.first().is_some_and(|first| !first.numbered))..]
    }

    fn file(&self, symbol: u32) -> &'a [u8] {
        let before = self.files.partition_point(|&file| file < symbol);
        before.checked_sub(1).map_or(&[], |file| self.name(self.files[file]))
    }

    fn spell(&self, symbol: u32) -> Cow<'a, [u8]> {
        match self.numbers[symbol as usize] {
            0 => self.name(symbol).into(),
            number => [self.name(symbol), format!("/{number}").as_bytes()].concat().into(),
        }
    }

    fn spell_with_file(&self, symbol: u32) -> Option<Vec<u8>> {
        let (name, file) = (self.name(symbol), self.file(symbol));
        let index =
            self.numbered(name).iter().filter(|it| self.file(it.symbol) == file).position(|it| it.symbol == symbol)?;
        Some([name, b"/", file, format!("/{}", index + 1).as_bytes()].concat())
    }

    /// The function that a profile means by this name.
    pub fn find(&self, name: &[u8]) -> Option<FuncId> {
        match name.rsplit_once_str(BEFORE_ADDRESS).and_then(|(name, digits)| Some((name, parse_address(digits)?))) {
            // A program that is restored from its output has symbols with the very names of profiles.
            Some(_) if self.by_name.contains_key(name) => self.find_plain(name),
            // The name outlives the build, and the address does not.
            Some((plain, _)) if self.image.symtab.entries.len() > 1 => self.find_plain(plain),
            Some((_, address)) => self.functions.starting_at(address),
            None => self.find_plain(name),
        }
    }

    fn find_plain(&self, name: &[u8]) -> Option<FuncId> {
        let global = self.by_name.get(name).map(|namesakes| namesakes[0]).filter(|first| !first.numbered);
        global
            .map(|it| it.function)
            .or_else(|| self.find_local(name))
            .or_else(|| self.imported.get(name.strip_suffix(b"@PLT")?).copied())
            .or_else(|| self.find_unnamed(name))
            .or_else(|| self.exports().by_name.get(name).copied())
            .or_else(|| self.find_by_stem(name))
    }

    /// Every local function whose symbol is `name`, with no `/N`.
    pub fn locals(&self, name: &[u8]) -> impl Iterator<Item = FuncId> {
        self.numbered(name).iter().map(|it| it.function)
    }

    fn find_local(&self, spelled: &[u8]) -> Option<FuncId> {
        let (name, number) = spelled.rsplit_once_str("/")?;
        let index = number.to_str().ok()?.parse::<usize>().ok()?.checked_sub(1)?;
        let in_file = |slash: usize| {
            self.numbered(&name[..slash]).iter().filter(|it| self.file(it.symbol) == &name[slash + 1..]).nth(index)
        };
        self.numbered(name).get(index).or_else(|| name.find_iter("/").find_map(in_file)).map(|it| it.function)
    }

    fn find_unnamed(&self, name: &[u8]) -> Option<FuncId> {
        self.functions.starting_at(parse_address(name.strip_prefix(UNNAMED.as_bytes())?)?)
    }

    /// Finds the function whose name has the same stem (see [`UNSTABLE`]), if there is exactly one.
    fn find_by_stem(&self, name: &[u8]) -> Option<FuncId> {
        let wanted = stem(name)?;
        let by_stem = self.by_stem.get_or_init(|| {
            let mut by_stem = FxHashMap::default();
            for (name, namesakes) in &self.by_name {
                if let Some(stem) = stem(name) {
                    let only = (namesakes.len() == 1).then(|| namesakes[0].function);
                    by_stem.entry(stem.into()).and_modify(|found| *found = None).or_insert(only);
                }
            }
            by_stem
        });
        *by_stem.get(wanted)?
    }
}

fn parse_address(digits: &[u8]) -> Option<Addr> {
    u64::from_str_radix(digits.to_str().ok()?, 16).ok().map(Addr)
}

fn stem(name: &[u8]) -> Option<&[u8]> {
    UNSTABLE.iter().filter_map(|suffix| Some(name.find(suffix)? + suffix.len())).min().map(|end| &name[..end])
}
