//! Sizes the links that stay within a fragment. That needs no address, so each unit does it for itself, in parallel.

use crate::base::OutAddr;
use crate::ir::code::{Code, Link, Target};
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
    // The runtime's entry points have landing pads.
    let landing_pads = image.features.landing_pads && !matches!(link.target, Target::Runtime(_));
    let (template, features) = (code.template(link), Features { landing_pads, ..image.features });
    Encoding { kind: link.kind, template, site, target, at_least, scratch: link.scratch, features }
}

/// Sizes the links that stay within a fragment, and gives the others a first size.
pub(super) fn relax_within(image: &Image<'_>, code: &mut Code) {
    let mut local = Vec::new();
    for (number, fragment) in code.fragments.clone().iter().enumerate() {
        for index in fragment.links.clone().map(|index| index as usize) {
            let link = code.links[index];
            let is_local = matches!(link.target, Target::Label(label) if code.fragment_of(label) == number);
            if link.kind.is_transfer() {
                let target = OutAddr(if is_local { 0 } else { ELSEWHERE });
                code.links[index].size =
                    encode(image, code, &link, OutAddr(0), target, 0).map_or(link.size, |it| it.size());
            }
            local.extend(is_local.then_some((number, index)));
        }
    }
    loop {
        code.settle();
        let grown = local.iter().filter_map(|&(fragment, index)| {
            let link = &code.links[index];
            let Target::Label(label) = link.target else { return None };
            let size = encode(
                image,
                code,
                link,
                code.link_address(&code.fragments[fragment], index),
                code.address(label),
                link.size,
            )?
            .size();
            (size > link.size).then_some((index, size))
        });
        let grown: Vec<_> = grown.collect();
        if grown.is_empty() {
            return;
        }
        grown.into_iter().for_each(|(index, size)| code.links[index].size = size);
    }
}
