//! Sizes the links that stay within a fragment. That needs no address, so each unit does it for itself, in parallel.

use crate::base::OutAddr;
use crate::ir::code::{Code, Label, Link, Target};
use crate::ir::{Encoded, Encoding, Features};
use crate::program::elf::Image;

/// Where a jump to another fragment is first assumed to go: beyond the shortest forms.
pub const ELSEWHERE: u64 = 1 << 16;

fn encode(
    image: &Image<'_>,
    code: &Code,
    link: &Link,
    site: OutAddr,
    target: OutAddr,
    at_least: u8,
) -> Option<Encoded> {
    image.arch.encode(&encoding(image, code, link, site, target, at_least))
}

/// What the target needs to know to encode a link at `site`.
pub fn encoding<'a>(
    image: &Image<'_>,
    code: &'a Code,
    link: &Link,
    site: OutAddr,
    target: OutAddr,
    at_least: u8,
) -> Encoding<'a> {
    with_template(image, code.template(link), link, site, target, at_least)
}

pub(super) fn with_template<'a>(
    image: &Image<'_>,
    template: &'a [u8],
    link: &Link,
    site: OutAddr,
    target: OutAddr,
    at_least: u8,
) -> Encoding<'a> {
    // The runtime's entry points have landing pads.
    let landing_pads = image.features.landing_pads && !matches!(link.target, Target::Runtime(_));
    let features = Features { landing_pads, ..image.features };
    Encoding { kind: link.kind, template, site, target, at_least, scratch: link.scratch, features }
}

/// A link to a label in its own fragment.
struct Local {
    fragment: usize,
    index: usize,
    label: Label,
    /// The distance that it was last sized for.
    fits: Option<i64>,
}

/// Sizes the links that stay within a fragment, and gives the others a first size.
pub(super) fn relax_within(image: &Image<'_>, code: &mut Code) {
    let mut local = Vec::with_capacity(code.links.len());
    for fragment in 0..code.fragments.len() {
        for index in code.fragments[fragment].links.clone().map(|index| index as usize) {
            let (link, mut target) = (code.links[index], OutAddr(ELSEWHERE));
            if let Target::Label(label) = link.target
                && code.fragment_of(label) == fragment
            {
                target = OutAddr(0);
                local.push(Local { fragment, index, label, fits: None });
            }
            if link.kind.is_transfer() {
                code.links[index].size =
                    encode(image, code, &link, OutAddr(0), target, 0).map_or(link.size, |it| it.size());
            }
        }
    }
    // Offsets change only when the code is settled, so every link of a round sees the same ones.
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        code.settle();
        for Local { fragment, index, label, fits } in &mut local {
            let (site, target) = (code.link_address(&code.fragments[*fragment], *index), code.address(*label));
            let (link, distance) = (&code.links[*index], Some(target.from(site)));
            // The form of a jump or a branch depends on nothing but its distance.
            if *fits == distance && link.kind.is_transfer() {
                continue;
            }
            *fits = distance;
            if let Some(longer) = encode(image, code, link, site, target, link.size).filter(|it| it.size() > link.size)
            {
                (code.links[*index].size, has_grown) = (longer.size(), true);
            }
        }
    }
}
