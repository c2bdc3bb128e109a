//! The program that a profile is for: its functions, and the instructions in them that steer control.

use std::borrow::Cow;
use std::sync::OnceLock;

use crate::base::{Addr, FuncId};
use crate::ir::{Insn, Kind};
use crate::program::elf::{Functions, Image, Names};

type NameOf<'a> = Box<dyn Fn(FuncId) -> Cow<'a, [u8]> + Sync + 'a>;

pub struct Original<'a> {
    /// The program itself, or an optimized form of it.
    pub(super) image: &'a Image<'a>,
    /// In address order.
    pub(super) extents: Vec<Extent>,
    name_of: NameOf<'a>,
    /// The original bytes of each place where `image` has been patched, in address order.
    pub(super) replaced: Vec<(Addr, &'a [u8])>,
    outlines: Vec<OnceLock<Outline>>,
}

/// A function's place. Padding lies between `end` and `limit`.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    pub start: Addr,
    pub end: Addr,
    pub limit: Addr,
}

/// What is kept of a function's decoding.
struct Outline {
    /// Transfers, and the instructions that a copy may leave out.
    notable: Vec<Insn>,
    /// The instructions that never go on to the next.
    stops: Vec<Addr>,
}

pub fn is_transfer(insn: &Insn) -> bool {
    insn.is_direct() || matches!(insn.kind, Kind::IndirectJump | Kind::IndirectCall | Kind::Return)
}

impl<'a> Original<'a> {
    pub fn new(image: &'a Image<'a>, functions: &Functions, names: &'a Names<'a>) -> Self {
        let extents = functions.all().iter().map(|it| Extent { start: it.start, end: it.end, limit: it.limit });
        Self::from_parts(image, extents.collect(), Box::new(|id| names.primary(id)), Vec::new())
    }

    pub(super) fn from_parts(
        image: &'a Image<'a>,
        extents: Vec<Extent>,
        name_of: NameOf<'a>,
        replaced: Vec<(Addr, &'a [u8])>,
    ) -> Self {
        Self { image, outlines: extents.iter().map(|_| OnceLock::new()).collect(), extents, name_of, replaced }
    }

    pub(super) fn function_at(&self, address: Addr) -> Option<FuncId> {
        let index = self.extents.partition_point(|extent| extent.start <= address).checked_sub(1)?;
        (address < self.extents[index].limit).then(|| FuncId::new(index))
    }

    pub(super) fn extent(&self, id: FuncId) -> Extent {
        self.extents[id.index()]
    }

    pub(super) fn is_entry(&self, address: Addr) -> bool {
        self.function_at(address).is_some_and(|id| self.extent(id).start == address)
    }

    pub(super) fn name(&self, id: FuncId) -> Cow<'a, [u8]> {
        (self.name_of)(id)
    }

    pub(super) fn decode(&self, id: FuncId) -> Vec<Insn> {
        let Extent { start, end, .. } = self.extent(id);
        let mut bytes = Cow::from(self.image.code(start..end));
        let first = self.replaced.partition_point(|&(at, old)| at + old.len() as u64 <= start);
        for &(at, old) in self.replaced[first..].iter().take_while(|&&(at, _)| at < end) {
            crate::base::overlay(bytes.to_mut(), start, old, at);
        }
        let mut insns = Vec::new();
        self.image.arch.decode(&bytes, start, &mut insns);
        insns
    }

    fn outline(&self, id: FuncId) -> &Outline {
        self.outlines[id.index()].get_or_init(|| {
            let insns = self.decode(id);
            let is_notable = |insn: &&Insn| is_transfer(insn) || insn.kind == Kind::Nop || insn.is_landing_pad();
            Outline {
                notable: insns.iter().filter(is_notable).copied().collect(),
                stops: insns.iter().filter(|insn| !insn.falls_through()).map(|insn| insn.addr).collect(),
            }
        })
    }

    /// The notable instructions of a function that end after this address in it.
    fn onward(&self, address: Addr) -> &[Insn] {
        let notable = self.function_at(address).map_or(&[][..], |id| &self.outline(id).notable);
        &notable[notable.partition_point(|insn| insn.end() <= address)..]
    }

    /// The transfer, no-op or landing pad that holds this byte.
    pub(super) fn notable_at(&self, address: Addr) -> Option<Insn> {
        self.onward(address).first().filter(|insn| insn.addr <= address).copied()
    }

    pub(super) fn next_transfer(&self, address: Addr) -> Option<Insn> {
        self.onward(address).iter().copied().find(is_transfer)
    }

    /// Whether control can get from one place to another without taking a branch.
    pub(super) fn runs_straight(&self, from: Addr, to: Addr) -> bool {
        self.function_at(from).is_some_and(|id| {
            let stops = &self.outline(id).stops;
            let stop = stops.get(stops.partition_point(|&stop| stop < from)).copied();
            // Where a jump is a pair of instructions, it is the second that a processor names.
            let is_reached = |stop| to <= stop || self.notable_at(stop).is_some_and(|jump| to < jump.end());
            from <= to && to <= self.extent(id).limit && stop.is_none_or(is_reached)
        })
    }
}
