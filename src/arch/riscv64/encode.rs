//! The forms of each link.
//!
//! | link | forms, by reach |
//! | --- | --- |
//! | jump | `c.j` (2 KiB), `jal` (1 MiB), `auipc` and `jalr` through a free register |
//! | call | `jal`, then `auipc` and `jalr` through its own link register |
//! | branch | `c.beqz` or `c.bnez` (256 B), a full branch (4 KiB), its opposite in either size over a jump |
//! | lone `auipc` | `auipc` and `addi`, which give the same value from anywhere |

use super::ZERO;
use super::instruction::opcode::*;
use super::instruction::{B, CB, CJ, I, J, U, Word, addi, first};
use crate::arch::Reach;
use crate::ir::{Encoded, Encoding, LinkKind, Reg};

fn full(word: Word) -> Encoded {
    Encoded::of(&[&word.0.to_le_bytes()])
}

fn compressed(half: Word) -> Encoded {
    Encoded::of(&[&(half.0 as u16).to_le_bytes()])
}

/// Encodes `value` in two instructions: `upper` sets a register's upper 20 bits, and `lower` adds a signed 12-bit
/// number.
fn pair(upper: Word, lower: Word, value: i64) -> Option<Encoded> {
    let upper = upper.holding(U, value.checked_add(0x800)? & !0xfff)?;
    Some(Encoded::of(&[&upper.0.to_le_bytes(), &lower.with(I, value).0.to_le_bytes()]))
}

pub fn link(encoding: &Encoding<'_>) -> Option<Encoded> {
    let &Encoding { template, at_least, .. } = encoding;
    let (word, distance) = (first(template).word, encoding.target.from(encoding.site));
    let second = template.get(4..).filter(|rest| !rest.is_empty()).map(|rest| first(rest).word);
    match encoding.kind {
        LinkKind::Jump => jump(encoding, distance, at_least),
        LinkKind::Call => {
            let link = second.unwrap_or(word).rd();
            transfer(link, Some(link), distance, at_least)
        }
        LinkKind::Branch { inverted } => {
            let word = Word(word.0 ^ u32::from(inverted) << 12);
            branch(encoding, word, distance, at_least).or_else(|| branch_over_jump(encoding, word, distance))
        }
        LinkKind::Operand { .. } => pair(word, second.unwrap_or(addi(word.rd(), word.rd(), 0)), distance),
        LinkKind::Number { .. } => pair(word, second?, encoding.target.0 as i64),
        LinkKind::Fragile | LinkKind::Padding(_) => None,
    }
}

pub fn reach(kind: LinkKind, _: &[u8]) -> Reach {
    const BRANCH: u64 = (1 << 12) - 2;
    const JUMP: u64 = (1 << 20) - 2;
    const PAIR: u64 = (1 << 31) - (1 << 12);
    let (in_one_step, without_scratch) = match kind {
        LinkKind::Jump => (JUMP, JUMP),
        // The jump of the longer form is four bytes further on.
        LinkKind::Branch { .. } => (BRANCH, JUMP - 4),
        _ => (PAIR, PAIR),
    };
    Reach { in_one_step, without_scratch }
}

fn branch(encoding: &Encoding<'_>, word: Word, distance: i64, at_least: u8) -> Option<Encoded> {
    let compresses =
        encoding.features.compressed && word.funct3() < 2 && word.rs2() == ZERO && (8..16).contains(&word.rs1().0);
    let short = Word(0xc001 | word.funct3() << 13 | u32::from(word.rs1().0 & 7) << 7);
    let short = short.holding(CB, distance).filter(|_| compresses && at_least <= 2).map(compressed);
    short.or_else(|| word.holding(B, distance).filter(|_| at_least <= 4).map(full))
}

fn branch_over_jump(encoding: &Encoding<'_>, word: Word, distance: i64) -> Option<Encoded> {
    // The sizes of the two instructions, shortest sum first.
    let mut forms =
        [(2, 4), (4, 4), (2, 8), (4, 8)].into_iter().filter(|(skip, jump)| skip + jump >= encoding.at_least);
    forms.find_map(|(skip_size, jump_size)| {
        let skip = branch(encoding, Word(word.0 ^ 1 << 12), (skip_size + jump_size).into(), skip_size)?;
        let jump = jump(encoding, distance - i64::from(skip_size), jump_size)?;
        ((skip.size(), jump.size()) == (skip_size, jump_size)).then(|| Encoded::of(&[skip.bytes(), jump.bytes()]))
    })
}

fn jump(encoding: &Encoding<'_>, distance: i64, at_least: u8) -> Option<Encoded> {
    let short = Word(0xa001).holding(CJ, distance).filter(|_| encoding.features.compressed && at_least <= 2);
    short.map(compressed).or_else(|| transfer(ZERO, encoding.scratch, distance, at_least))
}

fn transfer(link: Reg, scratch: Option<Reg>, distance: i64, at_least: u8) -> Option<Encoded> {
    let near = Word::new(JAL, 0, link, ZERO, ZERO).holding(J, distance).filter(|_| at_least <= 4);
    near.map(full)
        .or_else(|| pair(Word::new(AUIPC, 0, scratch?, ZERO, ZERO), Word::new(JALR, 0, link, scratch?, ZERO), distance))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::riscv64::decode::sweep;
    use crate::base::{Addr, OutAddr};
    use crate::ir::{Features, Kind};

    #[test]
    fn every_form_reaches_its_target() {
        let mut rng = fastrand::Rng::with_seed(6);
        let branch = LinkKind::Branch { inverted: false };
        let links: [(LinkKind, &[u8], Kind); 6] = [
            (LinkKind::Jump, &[0x6f, 0, 0, 0], Kind::Jump),
            (LinkKind::Call, &[0xef, 0x02, 0, 0], Kind::Call),
            (LinkKind::Call, &[0x97, 0, 0, 0, 0xe7, 0x80, 0, 0], Kind::Call),
            (branch, &[0x01, 0xc1], Kind::Branch),
            (branch, &[0x63, 0x60, 0xb5, 0], Kind::Branch),
            (LinkKind::Operand { field: 0 }, &[0x97, 0x07, 0, 0], Kind::Plain),
        ];
        for _ in 0..20_000 {
            let (kind, template, becomes) = links[rng.usize(..links.len())];
            let site = Addr(0x1_0000_0000 + 2 * rng.u64(..2048));
            let target = site.offset(2 * (rng.i64(-1 << 29..1 << 29) >> rng.u32(..28)));
            let features = Features { compressed: rng.bool(), ..Features::default() };
            let encoding = Encoding {
                kind,
                template,
                site: site.in_output(),
                target: target.in_output(),
                at_least: 0,
                scratch: Some(Reg(6)),
                features,
            };
            let encoded = link(&encoding).unwrap();
            assert!(features.compressed || encoded.size().is_multiple_of(4));
            let mut insns = Vec::new();
            sweep(encoded.bytes(), site, &mut insns);
            assert_eq!(insns[0].kind, becomes);
            if let [skip, jump] = insns[..] {
                assert_eq!((skip.target, jump.kind), (jump.end(), Kind::Jump));
                assert_eq!(first(encoded.bytes()).word.funct3(), first(template).word.funct3() ^ 1);
            }
            assert_eq!(insns.last().unwrap().target, target);
            assert_eq!(link(&Encoding { at_least: encoded.size(), ..encoding }).unwrap().bytes(), encoded.bytes());
        }
    }

    #[test]
    fn a_far_jump_needs_a_free_register() {
        let (site, target, features) = (OutAddr(0), OutAddr(1 << 20), Features::default());
        let encoding = Encoding {
            kind: LinkKind::Jump,
            template: &[0x6f, 0, 0, 0],
            site,
            target,
            at_least: 0,
            scratch: None,
            features,
        };
        assert!(link(&encoding).is_none());
        assert_eq!(link(&Encoding { target: target.offset(-2), ..encoding }).unwrap().size(), 4);
    }
}
