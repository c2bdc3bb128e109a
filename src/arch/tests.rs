//! What every target's encoder must do.

use super::testing::Asm::*;
use super::testing::DIALECTS;
use super::testing::Register::*;
use crate::base::{Addr, OutAddr};
use crate::ir::{Encoding, Features, LinkKind};

const SITE: OutAddr = OutAddr(1 << 40);

#[test]
fn every_link_reaches_as_far_as_its_target_says() {
    for dialect in DIALECTS {
        let arch = dialect.arch;
        let steps = [Jump("x"), Call("x"), BranchIfZero(A, "x"), BranchIfBelow(A, B, "x"), Address(A, "x")];
        for code in steps.into_iter().flat_map(dialect.assemble) {
            let Some((kind, _)) = code.link else { continue };
            let reach = arch.reach(kind, &code.bytes);
            let instructions = |distance: i64| {
                let (template, target, features) = (&code.bytes[..], SITE.offset(distance), Features::default());
                let encoding = Encoding { kind, template, site: SITE, target, at_least: 0, scratch: None, features };
                let mut insns = Vec::new();
                arch.decode(arch.encode(&encoding)?.bytes(), Addr(SITE.0), &mut insns);
                Some(insns.len())
            };
            let case = format!("{kind:?} on {}", arch.facts().name);
            for sign in [1, -1] {
                assert_eq!(instructions(sign * reach.in_one_step as i64), Some(1), "{case}");
                assert!(instructions(sign * reach.without_scratch as i64).is_some(), "{case}");
                assert_ne!(instructions(sign * 2 * reach.in_one_step as i64), Some(1), "{case}");
            }
        }
    }
}

#[test]
fn the_long_jump_has_the_stated_size_and_only_far_jumps_need_a_register() {
    for arch in DIALECTS.map(|dialect| dialect.arch) {
        let (kind, template, features) = (LinkKind::Jump, arch.jump(), Features::default());
        let size = |distance| {
            let target = SITE + distance;
            let encoding = Encoding { kind, template, site: SITE, target, at_least: 0, scratch: None, features };
            arch.encode(&encoding).map(|encoded| encoded.size())
        };
        assert_eq!(size(arch.reach(kind, template).without_scratch), Some(arch.facts().long_jump_size));
        assert_eq!(size(1 << 30).is_none(), arch.capabilities().far_jumps.is_some());
    }
}
