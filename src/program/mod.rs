//! Everything that is known about the input before any function is lifted.

pub mod elf;
mod frames;
pub mod go;
pub mod hot_bounds;
mod load;
pub mod side_tables;
pub mod survey;
#[cfg(test)]
pub mod testing;

pub use frames::read_frame;
pub use load::{Binary, Purpose, find_debug_file, load};

use std::ops::Range;

use self::elf::{Function, Functions, Image, Names};
use self::survey::{Behaviour, Survey};
use crate::arch::Arch;
use crate::base::{Addr, UnitId};
use crate::format::unwind::FrameTable;
use crate::ir::Effect;
use crate::options::Patterns;

#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub arch: &'static dyn Arch,
    pub image: &'a Image<'a>,
    pub frames: &'a FrameTable<'a>,
    pub functions: &'a Functions,
    pub names: &'a Names<'a>,
    pub survey: &'a Survey,
}

impl<'a> Program<'a> {
    /// A unit's parts. The first is the function that holds its entry.
    pub fn parts(&self, unit: UnitId) -> impl Iterator<Item = &'a Function> + Clone + use<'a> {
        let functions = self.functions;
        self.survey.units.parts(unit).iter().map(move |&part| functions.get(part))
    }

    pub fn entry(&self, unit: UnitId) -> Addr {
        self.functions.get(self.survey.units.leader(unit)).start
    }

    pub fn size(&self, unit: UnitId) -> u64 {
        self.parts(unit).map(|part| part.end - part.start).sum()
    }

    pub fn unit_at(&self, address: Addr) -> Option<UnitId> {
        self.functions.around(address).map(|function| self.survey.units.of(function))
    }

    pub fn name(&self, unit: UnitId) -> String {
        self.names.display(self.survey.units.leader(unit))
    }

    /// Whether `patterns` match the start address, or any name, of any of the unit's parts.
    pub fn matches(&self, unit: UnitId, patterns: &Patterns) -> bool {
        self.survey.units.parts(unit).iter().any(|&part| {
            patterns.has_address(self.functions.get(part).start.0)
                || self.names.any(part, |name| patterns.matches(name))
        })
    }

    /// What the survey knows of the function that starts at `address`.
    pub fn callee(&self, address: Addr) -> Behaviour {
        self.survey.callee(self.functions, address)
    }

    /// The size in bytes of a jump between old and new code, or `None` if a jump that far needs a scratch register on
    /// this target.
    pub fn port_size(&self) -> Option<u8> {
        self.arch.capabilities().far_jumps.is_none().then_some(self.arch.facts().long_jump_size)
    }

    /// What each instruction in a range of code does.
    pub fn effects(&self, range: Range<Addr>) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.arch.effects(self.image.code(range.clone()), range.start, &mut effects);
        effects
    }

    /// What Go's runtime knows of the function that starts at `entry`, if it is one of Go's.
    pub fn go_function(&self, entry: Addr) -> Option<go::Function<'a>> {
        self.image.go.module()?.function_at(entry)
    }

    pub fn is_go(&self, unit: UnitId) -> bool {
        self.image.go.holds(self.entry(unit))
    }

    pub fn is_plt(&self, address: Addr) -> bool {
        self.functions.around(address).is_some_and(|function| self.functions.get(function).is_plt())
    }
}
