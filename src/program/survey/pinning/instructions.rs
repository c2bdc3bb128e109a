//! Decodes the few functions whose instructions a rule has to look at.

use rustc_hash::FxHashMap;

use crate::base::{Addr, FuncId};
use crate::ir::{Insn, Kind};
use crate::program::elf::{Functions, Image};

pub struct Instructions<'a> {
    image: &'a Image<'a>,
    functions: &'a Functions,
    /// Each function, and the gap after it, as a linear sweep reads them.
    swept: FxHashMap<FuncId, Vec<Insn>>,
}

impl<'a> Instructions<'a> {
    pub fn new(image: &'a Image<'a>, functions: &'a Functions) -> Self {
        Self { image, functions, swept: FxHashMap::default() }
    }

    /// The instructions from the start of the function up to and including the one that starts at this address.
    fn up_to(&mut self, address: Addr) -> Option<&[Insn]> {
        let (image, id) = (self.image, self.functions.around(address)?);
        let function = self.functions.get(id);
        let insns = self.swept.entry(id).or_insert_with(|| {
            let mut insns = Vec::new();
            for range in [function.range(), function.end..function.limit] {
                image.arch.decode(image.code(range.clone()), range.start, &mut insns);
            }
            insns
        });
        let index = insns.binary_search_by_key(&address, |insn| insn.addr).ok()?;
        (insns[index].kind != Kind::Invalid).then(|| &insns[..=index])
    }

    pub fn is_boundary(&mut self, address: Addr) -> bool {
        self.up_to(address).is_some()
    }

    /// Whether only padding lies from here to the function's end. A function whose symbol has no size takes that in.
    pub fn is_trailing_padding(&mut self, address: Addr, end: Addr) -> bool {
        let Some(id) = self.functions.around(address).filter(|_| self.is_padding(address) && self.is_boundary(address))
        else {
            return false;
        };
        let mut last_first = self.swept[&id].iter().rev().skip_while(|insn| insn.addr >= end);
        last_first
            .find(|insn| !insn.is_padding(self.image.code(insn.addr..insn.end())))
            .is_none_or(|last| last.addr < address && !last.falls_through())
    }

    /// Whether the instruction here may fault or block, and is reached from the one before. A fault table lists such
    /// instructions, whereas a switch's case or a computed goto's label mostly follows a jump.
    pub fn looks_like_fault_site(&mut self, address: Addr) -> bool {
        let Some([before @ .., _]) = self.up_to(address) else { return false };
        let previous = before.iter().rfind(|insn| insn.kind != Kind::Nop);
        previous.is_none_or(Insn::falls_through) && self.may_fault(address)
    }

    /// Whether the instruction here touches memory other than by a push or a pop, or enters the kernel.
    pub fn may_fault(&self, address: Addr) -> bool {
        let Some(insn) = self.one(address) else { return false };
        let mut effects = Vec::new();
        self.image.arch.effects(self.image.code(insn.addr..insn.end()), insn.addr, &mut effects);
        insn.kind == Kind::SystemCall || effects.iter().any(|effect| effect.memory.is_some())
    }

    /// Whether a no-op, a trap or zeros start here, so that nobody would call this address.
    pub fn is_padding(&self, address: Addr) -> bool {
        self.one(address).is_some_and(|insn| insn.is_padding(self.image.code(insn.addr..insn.end())))
    }

    /// Whether the code here is that of an empty function: a return, with perhaps landing pads and no-ops before it.
    pub fn only_returns(&self, mut address: Addr) -> bool {
        while let Some(insn) = self.one(address) {
            match insn.kind {
                Kind::Nop | Kind::LandingPad => address = insn.end(),
                kind => return kind == Kind::Return,
            }
        }
        false
    }

    fn one(&self, address: Addr) -> Option<Insn> {
        const LONGEST: u64 = 16;
        let section = self.image.section_at(address).filter(|section| section.is_code())?;
        let mut insns = Vec::new();
        self.image.arch.decode(self.image.code(address..section.end().min(address + LONGEST)), address, &mut insns);
        insns.first().copied()
    }
}
