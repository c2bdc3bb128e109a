//! Function names as llvm-bolt's profiles and patterns spell them.
//!
//! A global keeps its name. A local is `name/N`, counting locals of that name from 1 in address order, and also
//! `name/file/N`. A PLT entry is `name@PLT`, and a function with no symbol `__BOLT_FDE_FUNCat` and its address.

use std::borrow::Cow;

use bstr::ByteSlice;
use object::elf;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Evidence, Functions, Image, Symbols};
use crate::base::{Addr, FuncId};

const UNNAMED: &str = "__BOLT_FDE_FUNCat";
/// Compilers end some names with one of these and a number that changes from build to build.
const UNSTABLE: [&[u8]; 4] = [b".llvm.", b".lto_priv.", b".constprop.", b".__uniq."];

pub struct Names<'a> {
    image: &'a Image<'a>,
    functions: &'a Functions,
    table: Symbols<'a>,
    /// The symbols of each name, in address order.
    by_name: FxHashMap<&'a [u8], SmallVec<[Named; 1]>>,
    imported: FxHashMap<&'a [u8], FuncId>,
    /// The indices of the FILE symbols.
    files: Vec<u32>,
    by_stem: std::sync::OnceLock<FxHashMap<Box<[u8]>, Option<FuncId>>>,
}

#[derive(Clone, Copy)]
struct Named {
    function: FuncId,
    symbol: u32,
    /// A second global of one name, as symbol versions give, is numbered like a local.
    numbered: bool,
}

impl<'a> Names<'a> {
    pub fn new(image: &'a Image<'a>, functions: &'a Functions) -> Self {
        let table = Functions::table(image);
        let mut by_name: FxHashMap<_, SmallVec<[Named; 1]>> = FxHashMap::default();
        by_name.reserve(functions.len());
        let mut imported = FxHashMap::default();
        for function in functions.ids() {
            let found = functions.get(function);
            if found.is_plt() {
                imported.extend(functions.plain_names(image, found).map(|name| (name, function)));
            }
            for &symbol in functions.symbols(found) {
                let entry = &table.entries[symbol as usize];
                let namesakes = by_name.entry(table.name(entry)).or_default();
                // At most one is not numbered, and it is kept first.
                let numbered = entry.st_bind() == elf::STB_LOCAL || namesakes.first().is_some_and(|it| !it.numbered);
                namesakes.insert(if numbered { namesakes.len() } else { 0 }, Named { function, symbol, numbered });
            }
        }
        let is_file = |&index: &u32| table.entries[index as usize].st_type() == elf::STT_FILE;
        let files = (0..table.entries.len() as u32).filter(is_file).collect();
        Self { image, functions, table, by_name, imported, files, by_stem: std::sync::OnceLock::new() }
    }

    /// The name to write in a profile or a message: a global's if there is one, and a function's before a label's.
    pub fn primary(&self, id: FuncId) -> Cow<'a, [u8]> {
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
            (_, best) => best.map(|symbol| self.spell(id, symbol)),
        };
        // A profile has no way to spell a line break.
        let usable = |name: &Cow<'_, [u8]>| !name.is_empty() && name.find_byteset(b"\r\n").is_none();
        name.filter(usable).unwrap_or_else(|| format!("{UNNAMED}{:x}", function.start.0).into_bytes().into())
    }

    pub fn display(&self, id: FuncId) -> String {
        self.primary(id).to_str_lossy().into_owned()
    }

    /// Whether any spelling of any of the function's names passes the test.
    pub fn any(&self, id: FuncId, test: impl Fn(&[u8]) -> bool) -> bool {
        let symbols = self.functions.symbols(self.functions.get(id));
        let with_file = |symbol| self.spell_with_file(symbol).is_some_and(|name| test(&name));
        test(&self.primary(id)) || symbols.iter().any(|&symbol| test(&self.spell(id, symbol)) || with_file(symbol))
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

    fn spell(&self, function: FuncId, symbol: u32) -> Cow<'a, [u8]> {
        let name = self.name(symbol);
        match self.numbered(name).binary_search_by_key(&(function, symbol), |it| (it.function, it.symbol)) {
            Ok(index) => [name, format!("/{}", index + 1).as_bytes()].concat().into(),
            Err(_) => name.into(),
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
        let global = self.by_name.get(name).map(|namesakes| namesakes[0]).filter(|first| !first.numbered);
        global
            .map(|it| it.function)
            .or_else(|| self.find_local(name))
            .or_else(|| self.imported.get(name.strip_suffix(b"@PLT")?).copied())
            .or_else(|| self.find_unnamed(name))
            .or_else(|| self.find_by_stem(name))
    }

    /// Every local function of this bare name.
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
        let digits = name.strip_prefix(UNNAMED.as_bytes())?.to_str().ok()?;
        self.functions.starting_at(Addr(u64::from_str_radix(digits, 16).ok()?))
    }

    /// Matches a name up to its unstable suffix, if only one function does.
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

fn stem(name: &[u8]) -> Option<&[u8]> {
    UNSTABLE.iter().filter_map(|suffix| Some(name.find(suffix)? + suffix.len())).min().map(|end| &name[..end])
}
