//! Finds each AArch64 instruction's control flow and the address that it refers to. Only a few encodings matter for
//! that, so they are matched by mask, which is quicker than a full decoder.

use super::words::{NOP, Word, first, words};
use crate::arch::{Guess, Swept};
use crate::base::Addr;
use crate::ir::{Insn, Kind, Operand, Reg};

pub fn sweep(bytes: &[u8], address: Addr, out: &mut Vec<Insn>) {
    let mut offset = 0;
    while offset < bytes.len() {
        let (addr, rest) = (address + offset as u64, &bytes[offset..]);
        let insn = match rest.get(4..).filter(|_| addr.0.is_multiple_of(4)) {
            Some(following) => decode(addr, first(rest), first(following)),
            None => Insn::new(addr, rest.len().min(4 - addr.0 as usize % 4) as u8, Kind::Invalid),
        };
        offset += usize::from(insn.len);
        out.push(insn);
    }
}

fn decode(addr: Addr, word: Word, next: Word) -> Insn {
    let insn = Insn::new(addr, 4, kind(word));
    let with = |len, operand, target| Insn { len, operand, target, kind: Kind::Plain, ..insn };
    match next.addend().filter(|_| word.is_adrp() && [next.rd(), next.rn()] == [word.rd(); 2]) {
        _ if insn.is_direct() => Insn { target: word.target(addr), ..insn },
        _ if (word.is_adr() || word.is_adrp()) && word.rd() == super::SP => Insn { kind: Kind::Invalid, ..insn },
        Some(low) => with(8, Operand::Address, word.target(addr) + low),
        // Linkers relax `adrp` and `add` to `nop` and `adr` when the target is near.
        _ if word == NOP && next.is_adr() && next.rd() != super::SP => with(8, Operand::Address, next.target(addr + 4)),
        _ if word.is_adrp() => with(4, Operand::High, word.target(addr)),
        _ if word.is_adr() => with(4, Operand::Address, word.target(addr)),
        _ if word.is_literal_load() && insn.kind == Kind::Plain => with(4, Operand::Memory, word.target(addr)),
        _ => insn,
    }
}

pub fn kind(word: Word) -> Kind {
    match word.0 {
        0..=0xffff => Kind::Trap,
        _ if word.is(0x3fa0_0000, 0x0800_0000) || word.is(0xbfa0_0000, 0x8820_0000) => {
            if word.bits(22, 1) == 1 {
                Kind::LoadExclusive
            } else {
                Kind::StoreExclusive
            }
        }
        // The first two forms sign or authenticate with their own address, so they cannot move. The third is an
        // unallocated literal load.
        _ if word.is(0xffc0_001f, 0xf380_001f)
            || word.is(0xffff_e01f, 0xdac1_801e)
            || word.is(0xff00_0000, 0xdc00_0000) =>
        {
            Kind::Invalid
        }
        _ if !word.is(0x1c00_0000, 0x1400_0000) => Kind::Plain,
        0x1400_0000..0x1800_0000 => Kind::Jump,
        0x9400_0000..0x9800_0000 => Kind::Call,
        0x5400_0000..0x5500_0000 if word.bits(1, 3) == 7 => Kind::Jump,
        0x5400_0000..0x5500_0000 => Kind::Branch,
        _ if word.is(0x7c00_0000, 0x3400_0000) => Kind::Branch,
        0xd503_201f => Kind::Nop,
        0xd503_241f | 0xd503_245f | 0xd503_249f | 0xd503_24df => Kind::LandingPad,
        0xd503_233f | 0xd503_237f => Kind::SigningPad,
        // pacm makes the next signature depend on its own address.
        0xd503_24ff => Kind::Invalid,
        _ if word.is(0xffff_f0ff, 0xd503_305f) => Kind::StoreExclusive,
        0xd500_0000..0xd580_0000 => Kind::Plain,
        _ if word.is(0xffe0_001f, 0xd400_0001) => Kind::SystemCall,
        _ if word.is(0xffe0_001f, 0xd420_0000) || word.is(0xffe0_001f, 0xd440_0000) => Kind::Breakpoint,
        _ if word.is(0xfeff_f000, 0xd61f_0000) => Kind::IndirectJump,
        _ if word.is(0xfeff_f000, 0xd63f_0000) => Kind::IndirectCall,
        0xd65f_0bff | 0xd65f_0fff => Kind::Return,
        _ if word.is(0xffff_fc1f, 0xd65f_0000) => Kind::Return,
        _ => Kind::Invalid,
    }
}

/// Finds the addresses that are formed by an `adrp` and a later, separate instruction that adds the low 12 bits. The
/// code is read in address order, without following branches, so the results are guesses.
pub fn split_addresses(swept: &Swept<'_>, visit: &mut dyn FnMut(Addr, Addr, Guess)) {
    let Some(start) = swept.insns.first().map(|insn| insn.addr) else { return };
    // A register keeps its page here when it is overwritten, since a branch may lead around the write.
    let mut pages = [None; Reg::GENERAL];
    // The registers that have received a whole address since the last jump or return, and so hold no page.
    let mut completed = [false; Reg::GENERAL];
    for insn in swept.insns {
        if !insn.falls_through() {
            completed.fill(false);
        }
        if insn.kind != Kind::Plain && !insn.is_direct() {
            continue;
        }
        let word = first(&swept.bytes[(insn.addr - start) as usize..]);
        if insn.is_direct() {
            // If a branch leads to the second half of an `adrp` and `add`, the two cannot be rewritten as one, so their
            // target must keep its address.
            let before = swept
                .insns
                .partition_point(|it| it.addr < insn.target)
                .checked_sub(1)
                .filter(|_| insn.kind != Kind::Call);
            if let Some(pair) = before.map(|index| &swept.insns[index]).filter(|pair| insn.target < pair.end()) {
                visit(insn.addr, pair.target, Guess::Likely);
            }
        } else if insn.operand != Operand::None {
            pages[word.rd().index()] = (insn.operand == Operand::High).then_some(insn.target);
            completed[word.rd().index()] = insn.operand == Operand::Address;
        } else if let (Some(page), Some(low)) = (pages[word.rn().index()], word.addend().or(word.memory_offset())) {
            if word.addend().is_some() {
                visit(insn.addr, page + low, Guess::Likely);
                completed[word.rd().index()] = true;
            } else if !completed[word.rn().index()] || swept.code.contains(&(page + low)) {
                // A wrong guess about data would credit this load with whatever function's address lies there.
                visit(insn.addr, page + low, Guess::Accessed);
            }
            if word.rd() == word.rn() {
                pages[word.rn().index()] = None;
            }
        }
    }
}

const BTI_C: Word = Word(0xd503_245f);
const BR_X16: Word = Word(0xd61f_0200);

pub fn see_through(insn: &Insn, bytes: &[u8]) -> Option<Insn> {
    let skipped = if first(bytes) == BTI_C { 4 } else { 0 };
    let (at, bytes) = (insn.target + skipped as u64, &bytes[skipped..]);
    let word = |index: usize| first(bytes.get(4 * index..).unwrap_or_default());
    let literal = || {
        let offset = usize::try_from(word(0).target(at) - at).ok().filter(|_| word(0).is(0xff00_001f, 0x5800_0010))?;
        Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
    };
    let target = match [word(1), word(2), word(3)] {
        [_, BR_X16, _] if word(0).rd() == Reg(16) => {
            Some(decode(at, word(0), word(1))).filter(|pair| pair.len == 8)?.target
        }
        // adr x17, .; add x16, x16, x17
        [Word(0x1000_0011), Word(0x8b11_0210), BR_X16] => at + 4 + literal()?,
        // The veneer loads its target from a literal. One that the loader relocates may be zero in the file, and then
        // says nothing.
        [BR_X16, ..] => Addr(literal().filter(|&address| address != 0)?),
        // A linker's patch for an erratum holds the displaced instruction and a jump back.
        [back, ..] => {
            let (displaced, back) = (decode(at, word(0), Word(0)), decode(at + 4, back, Word(0)));
            let is_patch =
                insn.kind == Kind::Jump && skipped == 0 && (back.kind, back.target) == (Kind::Jump, insn.end());
            let is_plain = (displaced.kind, displaced.operand) == (Kind::Plain, Operand::None)
                && word(0).memory_offset().is_some();
            return (is_patch && is_plain).then_some(Insn { kind: Kind::Plain, operand: Operand::Displaced, ..*insn });
        }
    };
    Some(Insn { target, ..*insn })
}

pub fn plt_entries(bytes: &[u8], address: Addr, visit: &mut dyn FnMut(Addr, Addr)) {
    let all: Vec<_> = words(bytes).collect();
    for (index, pair) in all.windows(2).enumerate().filter(|(_, pair)| pair[0].is_adrp()) {
        let site = address + 4 * index as u64;
        if let Some(low) = pair[1].memory_offset() {
            visit(if all[..index].last() == Some(&BTI_C) { site.offset(-4) } else { site }, pair[0].target(site) + low);
        }
    }
}

/// Whether `bytes` start with the sequence of Cortex-A53 erratum 843419: an `adrp`, a load or store, and then within
/// two instructions a load or store through the `adrp`'s register. If the `adrp` is in the last two words of a page,
/// that access may use a wrong address.
pub fn starts_erratum_843419(bytes: &[u8]) -> bool {
    let (page, mut following) = (first(bytes), words(bytes).skip(1));
    let uses_page = |word: Word| word.memory_offset().is_some() && word.rn() == page.rd();
    page.is_adrp() && following.next().is_some_and(Word::is_load_or_store) && following.take(2).any(uses_page)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Arch;
    use crate::arch::aarch64::AArch64;

    fn accessed(words: &[u32]) -> Vec<Addr> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let (mut insns, mut found) = (Vec::new(), Vec::new());
        AArch64.decode(&bytes, Addr(0), &mut insns);
        let swept =
            Swept { bytes: &bytes, insns: &insns, trusted: true, fixed_address: false, code: Addr(0)..Addr(64) };
        split_addresses(&swept, &mut |_, target, guess| found.extend((guess == Guess::Accessed).then_some(target)));
        found
    }

    #[test]
    fn a_load_through_a_whole_address_is_not_paired_with_an_earlier_page() {
        const ADRP_X1: u32 = 0xb000_0001;
        const ADRP_X21: u32 = 0xb000_0015;
        const NOP: u32 = 0xd503_201f;
        const ADD_X1_X21: u32 = 0x911a_02a1;
        const RET: u32 = 0xd65f_03c0;
        const LDR_X1_X1_96: u32 = 0xf940_3021;
        assert_eq!(accessed(&[ADRP_X1, ADRP_X21, NOP, ADD_X1_X21, LDR_X1_X1_96]), []);
        assert_eq!(accessed(&[ADRP_X1, ADRP_X21, NOP, ADD_X1_X21, RET, LDR_X1_X1_96]), [Addr(0x1060)]);
    }
}
