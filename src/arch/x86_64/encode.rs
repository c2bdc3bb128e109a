//! Encodes x86-64 links: the short and long forms of jumps and branches, and 32-bit displacements.

use crate::arch::Reach;
use crate::ir::{Encoded, Encoding, LinkKind};

pub fn link(encoding: &Encoding<'_>) -> Option<Encoded> {
    let template = encoding.template;
    match encoding.kind {
        LinkKind::Jump => short(encoding, &[0xeb]).or_else(|| long(encoding, &[0xe9])),
        LinkKind::Call if template.len() == 5 => long(encoding, &[0xe8]),
        LinkKind::Call => long(encoding, &template[..template.len() - 4]),
        LinkKind::Operand { field } => with_field(template, field, distance(encoding, template.len())),
        LinkKind::Fragile | LinkKind::Padding(_) => None,
        LinkKind::Number { field } => with_field(template, field, encoding.target.0 as i64),
        LinkKind::Branch { inverted } => match (branch(template), inverted) {
            (Branch::Condition(condition), _) => {
                let condition = condition ^ u8::from(inverted);
                short(encoding, &[0x70 | condition]).or_else(|| long(encoding, &[0x0f, 0x80 | condition]))
            }
            // `jrcxz` and `loop` have no opposite and only an 8-bit displacement. To go further they branch to an
            // ordinary jump, and to be inverted they branch over one.
            (Branch::Counted(opcode), false) => {
                short(encoding, opcode).or_else(|| long(encoding, &[opcode, &[2, 0xeb, 5, 0xe9]].concat()))
            }
            (Branch::Counted(opcode), true) => long(encoding, &[opcode, &[5, 0xe9]].concat()),
            (Branch::Transaction, false) => long(encoding, &[0xc7, 0xf8]),
            (Branch::Transaction, true) => long(encoding, &[0xc7, 0xf8, 5, 0, 0, 0, 0xe9]),
        },
    }
}

pub fn reach(kind: LinkKind, template: &[u8]) -> Reach {
    // Displacements count from the end of a form, so these leave a margin for its length.
    const SHORT: u64 = (1 << 7) - 16;
    const LONG: u64 = (1 << 31) - 32;
    let in_one_step = match kind {
        LinkKind::Branch { inverted } => match branch(template) {
            Branch::Condition(_) => LONG,
            Branch::Counted(_) | Branch::Transaction if inverted => 0,
            Branch::Counted(_) => SHORT,
            Branch::Transaction => LONG,
        },
        _ => LONG,
    };
    Reach { in_one_step, without_scratch: LONG }
}

/// A displacement counts from the end of its form.
fn distance(encoding: &Encoding<'_>, size: usize) -> i64 {
    encoding.target.from(encoding.site + size as u64)
}

// When inlined, these two copy a constant number of bytes. That matters, because placing a large program calls them
// tens of millions of times.
#[inline(always)]
fn short(encoding: &Encoding<'_>, opcode: &[u8]) -> Option<Encoded> {
    let size = opcode.len() + 1;
    let distance = i8::try_from(distance(encoding, size)).ok().filter(|_| size >= encoding.at_least.into())?;
    Some(Encoded::of(&[opcode, &distance.to_le_bytes()]))
}

#[inline(always)]
fn long(encoding: &Encoding<'_>, opcode: &[u8]) -> Option<Encoded> {
    Some(Encoded::of(&[opcode, &i32::try_from(distance(encoding, opcode.len() + 4)).ok()?.to_le_bytes()]))
}

fn with_field(template: &[u8], field: u8, value: i64) -> Option<Encoded> {
    let mut encoded = Encoded::of(&[template]);
    encoded.bytes_mut()[field.into()..][..4].copy_from_slice(&i32::try_from(value).ok()?.to_le_bytes());
    Some(encoded)
}

enum Branch<'a> {
    Condition(u8),
    /// `jrcxz` or `loop`, with its prefixes.
    Counted(&'a [u8]),
    Transaction,
}

fn branch(template: &[u8]) -> Branch<'_> {
    let opcode = template.iter().position(|&byte| !super::modrm::is_prefix(byte)).unwrap_or(0);
    match template[opcode..] {
        [0x0f, second, ..] => Branch::Condition(second & 0xf),
        [first @ 0x70..=0x7f, ..] => Branch::Condition(first & 0xf),
        [0xc7, ..] => Branch::Transaction,
        _ => Branch::Counted(&template[..=opcode]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::x86_64::decode::sweep;
    use crate::base::{Addr, OutAddr};
    use crate::ir::{Insn, Kind};

    /// Follows the encoded instructions, taking each branch or not, and says where control leaves them.
    fn leaves_at(insns: &[Insn], taken: bool) -> Addr {
        let mut at = insns[0].addr;
        while let Some(insn) = insns.iter().find(|insn| insn.addr == at) {
            at = if insn.kind == Kind::Jump || taken { insn.target } else { insn.end() };
        }
        at
    }

    #[test]
    fn every_branch_form_reaches_its_target() {
        let mut rng = fastrand::Rng::with_seed(1);
        let templates: [&[u8]; 5] =
            [&[0x74, 0], &[0x0f, 0x85, 0, 0, 0, 0], &[0xe3, 0], &[0x67, 0xe2, 0], &[0xc7, 0xf8, 0, 0, 0, 0]];
        for _ in 0..5000 {
            let (template, inverted, at_least) = (templates[rng.usize(..5)], rng.bool(), rng.u8(..6));
            let site = Addr(0x4000_0000);
            let distance = (rng.i64(20..1 << 30) >> rng.u32(..26)).max(20);
            let target = site.offset(if rng.bool() { distance } else { -distance });
            let kind = LinkKind::Branch { inverted };
            let encoded = link(&Encoding {
                kind,
                template,
                site: site.in_output(),
                target: target.in_output(),
                at_least,
                scratch: None,
                features: Default::default(),
            })
            .unwrap();
            assert!(encoded.size() >= at_least);
            let mut insns = Vec::new();
            sweep(encoded.bytes(), site, &mut insns);
            let flips_condition = matches!(branch(template), Branch::Condition(_));
            let to_target = flips_condition || !inverted;
            assert_eq!(leaves_at(&insns, to_target), target);
            assert_eq!(leaves_at(&insns, !to_target), site + encoded.size().into());
        }
    }

    #[test]
    fn a_target_beyond_two_gigabytes_is_refused() {
        let encoding = |target| Encoding {
            kind: LinkKind::Jump,
            template: &[0xeb, 0],
            site: OutAddr(0),
            target,
            at_least: 0,
            scratch: None,
            features: Default::default(),
        };
        assert_eq!(link(&encoding(OutAddr(0x8000_0004))).unwrap().bytes(), [0xe9, 0xff, 0xff, 0xff, 0x7f]);
        assert!(link(&encoding(OutAddr(0x8000_0005))).is_none());
    }
}
