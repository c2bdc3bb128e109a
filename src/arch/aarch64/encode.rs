//! Encodes AArch64 links. One that is out of reach grows where it is, so no veneer has to be placed.
//!
//! | link | near | further | beyond 128 MiB |
//! | --- | --- | --- | --- |
//! | jump | `b` | | `adrp`, `add`, `br` through a free register |
//! | call | `bl` | | `adrp`, `add`, `blr` through the link register |
//! | branch | itself | its opposite over a jump | the same |
//! | `adr` | itself | `adrp`, `add` | the same |
//! | literal load | itself | `adrp`, `add`, load through its destination or a free register | the same |

use super::words::{B, BL, NOP, Word, add, adr, adrp, first};
use super::{LINK, SP};
use crate::arch::Reach;
use crate::base::OutAddr;
use crate::ir::{Encoded, Encoding, LinkKind, Reg};

const BR: Word = Word(0xd61f_0000);
const BLR: Word = Word(0xd63f_0000);
const RET: Word = Word(0xd65f_0000);

pub fn ends_page(address: OutAddr) -> bool {
    address.0 & 0xff8 == 0xff8
}

fn encoded(parts: &[&[Word]]) -> Encoded {
    let mut encoded = Encoded::default();
    parts.iter().copied().flatten().for_each(|word| encoded.push(&word.0.to_le_bytes()));
    encoded
}

fn address_in(to: Reg, site: OutAddr, target: OutAddr) -> Option<[Word; 2]> {
    Some([adrp(to).reaching(site, target)?, add(to, to, target.0 as u32)])
}

pub fn link(encoding: &Encoding<'_>) -> Option<Encoded> {
    let &Encoding { site, target, at_least, features, .. } = encoding;
    let word = first(encoding.template);
    let near = |word: Word| word.reaching(site, target).filter(|_| at_least <= 4).map(|word| encoded(&[&[word]]));
    let through = |opcode: Word, register: Reg| [opcode.with(5, 5, register.0.into())];
    match encoding.kind {
        LinkKind::Jump => jump(encoding, site, at_least),
        LinkKind::Call if features.landing_pads => near(BL).or_else(|| {
            // A function that is only ever called directly has no BTI landing pad, so `blr` would fault there. `ret`
            // needs no pad, so the far call sets the link register itself and branches with `ret`.
            let scratch = encoding.scratch.filter(|_| !features.shadow_stack)?;
            Some(encoded(&[
                &address_in(scratch, site, target)?,
                &[adr(LINK).reaching(site, site + 8)?],
                &through(RET, scratch),
            ]))
        }),
        LinkKind::Call => near(BL).or_else(|| Some(encoded(&[&address_in(LINK, site, target)?, &through(BLR, LINK)]))),
        LinkKind::Branch { inverted } => {
            let opposite = |word: Word| Word(word.0 ^ if word.bits(29, 1) == 1 { 1 << 24 } else { 1 });
            let word = if inverted { opposite(word) } else { word };
            near(word).or_else(|| {
                let jump = jump(encoding, site + 4, at_least.saturating_sub(4))?;
                let skip = opposite(word).reaching(site, site + 4 + jump.size().into())?;
                Some(Encoded::of(&[&skip.0.to_le_bytes(), jump.bytes()]))
            })
        }
        LinkKind::Fragile => {
            // Pad the `adrp` with up to two no-ops, so that it is not in the last two words of a page.
            let mut forms = (usize::from(at_least / 4).max(1)..=3).flat_map(|len| (0..len).map(move |at| (len, at)));
            let (len, at) = forms.find(|&(_, at)| !ends_page(site + 4 * at as u64))?;
            let mut words = [NOP; 3];
            words[at] = word.reaching(site + 4 * at as u64, target)?;
            Some(encoded(&[&words[..len]]))
        }
        LinkKind::Operand { .. } if encoding.template.len() == 8 => {
            Some(encoded(&[&address_in(first(&encoding.template[4..]).rd(), site, target)?]))
        }
        LinkKind::Operand { .. } => near(word).or_else(|| match word {
            _ if word.is_adr() => Some(encoded(&[&address_in(word.rd(), site, target)?])),
            _ if word.is_literal_load() => far_load(encoding, word),
            _ => None,
        }),
        LinkKind::Number { .. } | LinkKind::Padding(_) => None,
    }
}

pub fn reach(kind: LinkKind, template: &[u8]) -> Reach {
    const JUMP: u64 = (1 << 27) - 4;
    const ADR: u64 = (1 << 20) - 4;
    const ADRP: u64 = (1 << 32) - (1 << 12);
    let word = first(template);
    let (in_one_step, without_scratch) = match kind {
        // With landing pads, a far call needs a scratch register too.
        LinkKind::Jump | LinkKind::Call => (JUMP, JUMP),
        // The jump of the longer form is one word further on.
        LinkKind::Branch { .. } => (word.reach(), JUMP - 4),
        _ if template.len() == 8 || word.is_adrp() => (ADRP, ADRP),
        _ if word.is_adr() => (ADR, ADRP),
        _ if far_load_needs_scratch(word) => (word.reach(), word.reach()),
        _ => (word.reach(), ADRP),
    };
    Reach { in_one_step, without_scratch }
}

/// The far form of a literal load builds the address in the load's destination, if that is a general register.
fn far_load_needs_scratch(literal: Word) -> bool {
    let is_vector = literal.bits(26, 1) == 1;
    let is_prefetch = !is_vector && literal.bits(30, 2) == 3;
    is_vector || (literal.rd() == SP && !is_prefetch)
}

fn jump(encoding: &Encoding<'_>, site: OutAddr, at_least: u8) -> Option<Encoded> {
    if let Some(word) = B.reaching(site, encoding.target).filter(|_| at_least <= 4) {
        return Some(encoded(&[&[word]]));
    }
    let (scratch, features) = (encoding.scratch?, encoding.features);
    // With BTI, `br` must arrive at a landing pad and `ret` need not. A guarded control stack forbids that use of
    // `ret`.
    let opcode = if features.landing_pads { Some(RET).filter(|_| !features.shadow_stack)? } else { BR };
    Some(encoded(&[&address_in(scratch, site, encoding.target)?, &[opcode.with(5, 5, scratch.0.into())]]))
}

/// A literal load from too far away. The literal is not copied, because the loader may relocate it where it is.
fn far_load(encoding: &Encoding<'_>, literal: Word) -> Option<Encoded> {
    let is_vector = literal.bits(26, 1) == 1;
    let load = match (is_vector, literal.bits(30, 2)) {
        (false, 0) => 0xb940_0000,
        (false, 1) => 0xf940_0000,
        (false, 2) => 0xb980_0000,
        // A prefetch is only a hint, so it can be dropped.
        (false, _) => return Some(encoded(&[&[NOP]])),
        (true, 0) => 0xbd40_0000,
        (true, 1) => 0xfd40_0000,
        (true, _) => 0x3dc0_0000,
    };
    let base = if far_load_needs_scratch(literal) { encoding.scratch? } else { literal.rd() };
    Some(encoded(&[&address_in(base, encoding.site, encoding.target)?, &[Word(load).on(literal.rd(), base, Reg(0))]]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::aarch64::decode::sweep;
    use crate::base::Addr;
    use crate::ir::{Features, Kind, Operand};

    #[test]
    fn every_form_reaches_its_target() {
        let mut rng = fastrand::Rng::with_seed(5);
        let branch = LinkKind::Branch { inverted: false };
        let operand = LinkKind::Operand { field: 0 };
        let links = [
            (LinkKind::Jump, B),
            (LinkKind::Call, BL),
            (branch, Word(0x5400_0001)),
            (branch, Word(0x3608_0003)),
            (branch, Word(0xb500_0002)),
            (operand, adr(Reg(3))),
            (operand, Word(0x5c00_0001)),
        ];
        for _ in 0..20_000 {
            let (kind, word) = links[rng.usize(..links.len())];
            let site = Addr(0x1_0000_0000 + 4 * rng.u64(..2048));
            let target = site.offset(4 * (rng.i64(-1 << 29..1 << 29) >> rng.u32(..28)));
            let features = Features { landing_pads: rng.bool(), ..Features::default() };
            let encoding = Encoding {
                kind,
                template: &word.0.to_le_bytes(),
                site: site.in_output(),
                target: target.in_output(),
                at_least: 0,
                scratch: Some(Reg(9)),
                features,
            };
            let encoded = link(&encoding).unwrap();
            let mut insns = Vec::new();
            sweep(encoded.bytes(), site, &mut insns);
            if let [skip, _, ..] = insns[..]
                && skip.kind == Kind::Branch
            {
                assert_eq!(insns.remove(0).target, site + encoded.size().into());
            }
            assert!(insns[0].is_direct() || insns[0].operand != Operand::None);
            assert_eq!(insns[0].target, target);
            let needs_pad = insns.iter().any(|insn| matches!(insn.kind, Kind::IndirectJump | Kind::IndirectCall));
            assert!(!(features.landing_pads && needs_pad));
            assert_eq!(link(&Encoding { at_least: encoded.size(), ..encoding }).unwrap().bytes(), encoded.bytes());
        }
    }

    #[test]
    fn a_fragile_adrp_never_ends_a_page() {
        for (offset, at_least) in (0xff0..0x1004).step_by(4).flat_map(|offset| [(offset, 4), (offset, 8), (offset, 12)])
        {
            let (site, template) = (Addr(offset), adrp(Reg(1)).0.to_le_bytes());
            let encoding = Encoding {
                kind: LinkKind::Fragile,
                template: &template,
                site: site.in_output(),
                target: OutAddr(0x9000),
                at_least,
                scratch: None,
                features: Features::default(),
            };
            let mut insns = Vec::new();
            sweep(link(&encoding).unwrap().bytes(), site, &mut insns);
            insns.retain(|insn| insn.kind != Kind::Nop);
            assert!(matches!(insns[..], [page] if page.target == Addr(0x9000) && !ends_page(page.addr.in_output())));
        }
    }
}
