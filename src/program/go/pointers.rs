//! Finds the pointers to Go functions that no relocation describes.
//!
//! Go's linker keeps no static relocations, and a word that only looks like an address must never be changed. But the
//! runtime's own lists lead to nearly every real pointer: the method tables of types, the itabs, and the descriptors of
//! functions that are used as values. A pointer that is missed leads to its function's old entry, and so costs a jump.

use rustc_hash::FxHashSet;

use super::Module;
use crate::base::Addr;
use crate::format::go::{Field, WRAPPED_FUNCTION};
use crate::program::elf::Image;

/// Offsets in a type's descriptor, which `internal/abi/type.go` defines.
const FLAGS: u64 = 20;
const KIND: u64 = 23;
const EQUALITY: u64 = 24;
const POINTERS_ELEMENT: u64 = 48;
const INTERFACES_METHOD_COUNT: u64 = 64;
const MAPS_HASHER: u64 = 72;
const HAS_METHODS: u64 = 1;
const KIND_MASK: u64 = 31;

/// The kinds of type that this module tells apart.
const ARRAY: u64 = 17;
const CHANNEL: u64 = 18;
const FUNCTION: u64 = 19;
const INTERFACE: u64 = 20;
const MAP: u64 = 21;
const POINTER: u64 = 22;
const SLICE: u64 = 23;
const STRING: u64 = 24;
const STRUCT: u64 = 25;

/// An itab has its interface type, its concrete type and a hash, and then the addresses of the methods.
const ITABS_METHODS: u64 = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PointerForm {
    /// 64 bits.
    Address,
    /// 32 bits, from the start of the text.
    TextOffset,
}

pub struct FunctionPointer {
    pub place: Addr,
    pub entry: Addr,
    pub form: PointerForm,
}

struct Finder<'a> {
    image: &'a Image<'a>,
    module: &'a Module<'a>,
    found: Vec<FunctionPointer>,
}

/// A pointer may be listed twice. In a position-independent file, relocations describe those that are addresses.
pub fn function_pointers(image: &Image<'_>, module: &Module<'_>) -> Vec<FunctionPointer> {
    let mut finder = Finder { image, module, found: Vec::new() };
    for place in module.functions().filter_map(|function| function.func_data_at(WRAPPED_FUNCTION)) {
        finder.add(place, PointerForm::TextOffset);
    }
    let itabs: Vec<_> = finder.list(Field::ItabLinks, 8).filter_map(|place| finder.pointer(place)).collect();
    let types = finder.types(&itabs);
    for &descriptor in &types {
        finder.methods(descriptor);
    }
    if !image.is_position_independent() {
        for itab in itabs {
            finder.itab(itab);
        }
        finder.function_values(&types);
    }
    finder.found
}

impl Finder<'_> {
    fn pointer(&self, place: Addr) -> Option<Addr> {
        self.module.words.pointer(self.image, place)
    }

    fn list(&self, field: Field, size: u64) -> impl Iterator<Item = Addr> + use<> {
        self.module.elements(self.image, field, size).into_iter().flatten()
    }

    fn kind(&self, descriptor: Addr) -> Option<u64> {
        Some(self.image.word(descriptor + KIND, 1)? & KIND_MASK)
    }

    /// Records the pointer at `place`, if it leads to a function's entry.
    fn add(&mut self, place: Addr, form: PointerForm) -> Option<()> {
        let entry = match form {
            PointerForm::Address => self.pointer(place)?,
            PointerForm::TextOffset => self.module.text.start + self.image.word(place, 4)?,
        };
        self.module.function_at(entry).map(|_| self.found.push(FunctionPointer { place, entry, form }))
    }

    /// The types that may have methods, sorted. The runtime lists only unnamed types, but the compiler gives each named
    /// type a pointer type.
    fn types(&self, itabs: &[Addr]) -> Vec<Addr> {
        let base = self.pointer(self.module.place_of(Field::Types));
        let listed = self.list(Field::TypeLinks, 4).filter_map(|place| Some(base? + self.image.word(place, 4)?));
        let mut types: Vec<_> = listed.chain(itabs.iter().filter_map(|&itab| self.pointer(itab + 8))).collect();
        let pointers = types.iter().filter(|&&descriptor| self.kind(descriptor) == Some(POINTER));
        types.extend(pointers.filter_map(|&it| self.pointer(it + POINTERS_ELEMENT)).collect::<Vec<_>>());
        types.sort_unstable();
        types.dedup();
        types
    }

    /// Each method has a name, a type, the function that an interface calls, and the one that reflection calls.
    fn methods(&mut self, descriptor: Addr) -> Option<()> {
        self.image.word(descriptor + FLAGS, 1).filter(|flags| flags & HAS_METHODS != 0)?;
        let descriptor_size = match self.kind(descriptor)? {
            FUNCTION | POINTER | SLICE => 56,
            CHANNEL => 64,
            ARRAY => 72,
            INTERFACE | STRUCT => 80,
            MAP => 112,
            _ => 48,
        };
        let uncommon = descriptor + descriptor_size;
        let (count, first) = (self.image.word(uncommon + 4, 2)?, uncommon + self.image.word(uncommon + 8, 4)?);
        for method in (0..count).map(|index| first + 16 * index) {
            self.add(method + 8, PointerForm::TextOffset);
            self.add(method + 12, PointerForm::TextOffset);
        }
        Some(())
    }

    fn itab(&mut self, itab: Addr) -> Option<()> {
        let count = self.image.word(self.pointer(itab)? + INTERFACES_METHOD_COUNT, 8)?;
        (0..count).try_for_each(|index| self.add(itab + ITABS_METHODS + 8 * index, PointerForm::Address))
    }

    /// A func value points to a word that holds its function's address. The linker puts those words side by side, and
    /// before Go 1.26 mixes them with the funcdata of the same size. The comparison of strings is sure to be one of them.
    fn function_values(&mut self, types: &[Addr]) -> Option<()> {
        for &descriptor in types {
            let hasher = (self.kind(descriptor) == Some(MAP)).then_some(MAPS_HASHER);
            for field in hasher.into_iter().chain([EQUALITY]) {
                self.pointer(descriptor + field).and_then(|value| self.add(value, PointerForm::Address));
            }
        }
        let string = types.iter().find(|&&descriptor| self.kind(descriptor) == Some(STRING))?;
        let known = self.pointer(*string + EQUALITY)?;
        let functions = self.module.functions();
        let func_data: FxHashSet<_> =
            functions.flat_map(|it| (0..it.func_data.len()).filter_map(move |index| it.func_data_at(index))).collect();
        for step in [-8, 8] {
            let mut place = known.offset(step);
            while func_data.contains(&place) || self.add(place, PointerForm::Address).is_some() {
                place = place.offset(step);
            }
        }
        Some(())
    }
}
