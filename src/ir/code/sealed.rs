//! The compact form of code whose links will not change size again.
//!
//! The new code of every unit is in memory at once, from lowering until it is written. Once each link has its final size,
//! little of what describes the code is needed: a branch within a fragment is just bytes, a label is an offset, and the
//! runs are only ever read in order. That takes under half the memory, and later phases have fewer links to resolve.

use gimli::Reader as _;

use super::{Code, Fragment, Held, Label, Link, Origin, Run, Spill, Target};
use crate::base::{Addr, OutAddr, Reader, put_sleb, put_uleb, reader};
use crate::ir::{Encoded, Hook, LinkKind};

/// A fragment's ranges of bytes, links and marks are ranges of the code's bytes, of `fixups` and of `runs`.
pub(super) struct Sealed {
    fixups: Box<[Fixup]>,
    rare_targets: Box<[Target]>,
    /// Each label's offset in the bytes, plus the index of its fragment. That tells one fragment's end from the start of
    /// the next.
    labels: Box<[u32]>,
    runs: Box<[u8]>,
}

/// A link that is as long as its template. These take more memory than anything but the code itself.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
struct Fixup {
    at: u32,
    /// The address or the number of the target, or else its index in `rare_targets`.
    number: u32,
    class: TargetClass,
    kind: LinkKind,
    len: u8,
}

/// The commonest variants of [`Target`].
#[derive(Clone, Copy)]
enum TargetClass {
    Fixed,
    Code,
    Pointer,
    Counter,
    CheckAfter,
    Arrive,
    Rare,
}

// A packed run starts with its length, above these flags. Then comes the distance to its source, from where the last
// run's source leads, and then whatever the flags call for.
const IS_COPIED: u64 = 1;
const HAS_DETAILS: u64 = 2;
const IS_INLINED: u64 = 4;
const FLAG_BITS: u32 = 3;

impl Code {
    pub fn is_sealed(&self) -> bool {
        self.sealed.is_some()
    }

    /// Changes to the compact form, before any fragment has an address. `encode` gives the bytes of a link with this
    /// template, for this distance to its target. `visit` is shown each fragment's runs.
    ///
    /// Gives `None` and changes nothing if some link has no template of its final size.
    pub fn seal(
        &mut self,
        encode: impl Fn(&Link, &[u8], Option<i64>) -> Option<Encoded>,
        mut visit: impl FnMut(&[Run]),
    ) -> Option<()> {
        let mut bytes = Vec::with_capacity(self.offset(self.bytes.len() as u32, self.links.len() as u32) as usize);
        let (mut fixups, mut fragments) = (Vec::with_capacity(self.links.len()), self.fragments.clone());
        let mut rare_targets = Vec::new();
        for (number, fragment) in fragments.iter_mut().enumerate() {
            let (first_byte, first_fixup) = (bytes.len() as u32, fixups.len() as u32);
            let mut copied = fragment.bytes.start as usize;
            for link in &self.links[fragment.links.start as usize..fragment.links.end as usize] {
                let at = (bytes.len() + (link.at as usize - copied)) as u32;
                let distance = self.local_target(link, number).map(|target| i64::from(target) - i64::from(at));
                let mut kept = Link { at, template_len: link.size, ..*link };
                if distance.is_some() || link.size != link.template_len {
                    let encoded = self.final_form(link, distance, &mut kept, &encode)?;
                    bytes.extend_from_slice(&self.bytes[copied..link.at as usize]);
                    bytes.extend_from_slice(encoded.bytes());
                    // Padding has no template, and is written with the links.
                    bytes.resize(at as usize + usize::from(link.size), 0);
                    copied = link.at as usize + usize::from(link.template_len);
                }
                if distance.is_none() {
                    fixups.push(Fixup::new(&kept, &mut rare_targets));
                }
            }
            bytes.extend_from_slice(&self.bytes[copied..fragment.bytes.end as usize]);
            (fragment.bytes, fragment.links) = (first_byte..bytes.len() as u32, first_fixup..fixups.len() as u32);
        }

        let (mut packed, mut runs) =
            (Vec::with_capacity(4 * self.marks.len()), Vec::with_capacity(2 * self.marks.len()));
        for (old, new) in self.fragments.iter().zip(&mut fragments) {
            runs.clear();
            self.runs(old, |run| runs.push(run));
            visit(&runs);
            let first = packed.len() as u32;
            pack(&runs, &mut packed);
            new.marks = first..packed.len() as u32;
        }
        let labels = self.labels.iter().map(|place| self.offset(place.byte, place.link) + place.fragment).collect();
        let sealed = Sealed { fixups: fixups.into(), rare_targets: rare_targets.into(), labels, runs: packed.into() };
        *self = Self { bytes, fragments, sealed: Some(sealed), ..Self::default() };
        Some(())
    }

    /// The final offset of a link's target, if it is a jump or a branch within its own fragment.
    fn local_target(&self, link: &Link, fragment: usize) -> Option<u32> {
        let Target::Label(label) = link.target else { return None };
        let place = self.labels[label.0 as usize];
        (link.kind.is_transfer() && place.fragment as usize == fragment).then(|| self.offset(place.byte, place.link))
    }

    /// The bytes of a local link. For any other, a template of its final size, and `kept` is changed to suit it.
    fn final_form(
        &self,
        link: &Link,
        distance: Option<i64>,
        kept: &mut Link,
        encode: &impl Fn(&Link, &[u8], Option<i64>) -> Option<Encoded>,
    ) -> Option<Encoded> {
        if matches!(link.kind, LinkKind::Padding(_)) {
            return Some(Encoded::default());
        }
        let encoded = encode(link, self.template(link), distance).filter(|encoded| encoded.size() == link.size)?;
        if let LinkKind::Branch { inverted } = &mut kept.kind {
            *inverted = false;
        }
        // A form of several instructions may not serve as a template.
        let serves = || encode(kept, encoded.bytes(), None).is_some_and(|it| it.bytes() == encoded.bytes());
        (distance.is_some() || serves()).then_some(encoded)
    }
}

impl Fixup {
    fn new(link: &Link, rare_targets: &mut Vec<Target>) -> Self {
        let short = |class, address: Addr| Some((class, u32::try_from(address.0).ok()?));
        let common = match link.target {
            Target::Fixed(address) => short(TargetClass::Fixed, address),
            Target::Code(address) => short(TargetClass::Code, address),
            Target::Pointer(address) => short(TargetClass::Pointer, address),
            Target::Counter(counter) => Some((TargetClass::Counter, counter)),
            Target::CheckAfter(address) => short(TargetClass::CheckAfter, address),
            Target::Runtime(Hook::Arrive) => Some((TargetClass::Arrive, 0)),
            _ => None,
        };
        let (class, number) = common.unwrap_or_else(|| {
            rare_targets.push(link.target);
            (TargetClass::Rare, rare_targets.len() as u32 - 1)
        });
        Self { at: link.at, number, class, kind: link.kind, len: link.size }
    }
}

impl Sealed {
    #[inline]
    pub fn link(&self, index: usize) -> Link {
        let Fixup { at, number, class, kind, len } = self.fixups[index];
        let target = match class {
            TargetClass::Fixed => Target::Fixed(Addr(number.into())),
            TargetClass::Code => Target::Code(Addr(number.into())),
            TargetClass::Pointer => Target::Pointer(Addr(number.into())),
            TargetClass::Counter => Target::Counter(number),
            TargetClass::CheckAfter => Target::CheckAfter(Addr(number.into())),
            TargetClass::Arrive => Target::Runtime(Hook::Arrive),
            TargetClass::Rare => self.rare_targets[number as usize],
        };
        Link { target, at, growth: 0, kind, template_len: len, size: len, scratch: None }
    }

    /// The index of a label's fragment, and its offset in the bytes.
    pub fn place(&self, fragments: &[Fragment], label: Label) -> (usize, u32) {
        let biased = self.labels[label.0 as usize];
        let (mut first, mut last) = (0, fragments.len() - 1);
        while first < last {
            let middle = (first + last) / 2;
            if biased <= fragments[middle].bytes.end + middle as u32 { last = middle } else { first = middle + 1 }
        }
        (first, biased - first as u32)
    }

    pub fn runs(&self, fragment: &Fragment, visit: &mut impl FnMut(Run)) {
        let mut packed = reader(&self.runs[fragment.marks.start as usize..fragment.marks.end as usize]);
        let (mut start, mut expected) = (fragment.address, Addr(0));
        while let Ok(run) = unpack(&mut packed, start, expected) {
            (start, expected) = (start + run.len.into(), run.source.advanced(run.len).address);
            visit(run);
        }
    }
}

fn pack(runs: &[Run], out: &mut Vec<u8>) {
    let mut expected = Addr(0);
    for &Run { len, origin, source, .. } in runs {
        let Origin { address, copied, replaced, spill } = source;
        let (has_details, is_inlined) = (replaced > 0 || spill != Spill::default(), origin != source);
        let flags =
            u64::from(copied) * IS_COPIED + u64::from(has_details) * HAS_DETAILS + u64::from(is_inlined) * IS_INLINED;
        put_uleb(out, u64::from(len) << FLAG_BITS | flags);
        put_sleb(out, address.from(expected));
        if has_details {
            out.extend_from_slice(&[replaced, spill.depth, spill.held as u8]);
        }
        if is_inlined {
            put_sleb(out, { origin.address }.from(address));
        }
        expected = source.advanced(len).address;
    }
}

/// Fails after the last run.
fn unpack(packed: &mut Reader<'_>, start: OutAddr, expected: Addr) -> gimli::Result<Run> {
    let head = packed.read_uleb128()?;
    let address = expected.offset(packed.read_sleb128()?);
    let [replaced, depth, held] = if head & HAS_DETAILS != 0 { packed.read_u8_array()? } else { [0; 3] };
    let spill = Spill { depth, held: [Held::Nothing, Held::Link, Held::Hidden][usize::from(held)] };
    let source = Origin { address, copied: head & IS_COPIED != 0, replaced, spill };
    let origin = if head & IS_INLINED != 0 { Origin::added(address.offset(packed.read_sleb128()?)) } else { source };
    Ok(Run { start, len: (head >> FLAG_BITS) as u32, origin, source })
}

#[cfg(test)]
mod tests {
    use super::super::{Boundary, Temperature};
    use super::*;

    /// A jump of two or five bytes, of which the last holds its distance.
    fn encode(link: &Link, _: &[u8], distance: Option<i64>) -> Option<Encoded> {
        Some(Encoded::of(&[&[0xe9; 4][..usize::from(link.size) - 1], &[distance.unwrap_or(0) as u8]]))
    }

    /// Two fragments, with one of each thing that sealing has to keep.
    fn sample() -> Code {
        let mut code = Code::new(4, 0, 0);
        code.bind(Label(0));
        code.copying(Addr(0x100));
        code.put(&[1, 2, 3]);
        code.link(LinkKind::Jump, &[0xeb, 0], Target::Label(Label(1)));
        code.link(LinkKind::Jump, &[0xeb, 0], Target::Label(Label(3)));
        code.pad(Boundary { log2: 4, most_padding: 15 });
        code.bind(Label(1));
        code.adding(Addr(0x90));
        code.stack(136);
        code.put(&[4]);
        code.bind(Label(2));
        code.end_fragment(Temperature::Hot);
        code.bind(Label(3));
        code.start_inlined(Addr(0x180));
        code.replacing(Addr(0x7000), 5);
        code.link(LinkKind::Call, &[0xe8, 0, 0, 0, 0], Target::Code(Addr(0x9000)));
        code.link(LinkKind::Call, &[0xe8, 0, 0, 0, 0], Target::Code(Addr(1 << 32)));
        code.end_inlined();
        code.end_fragment(Temperature::Cold);
        code.links[1].size = 5;
        code.settle();
        code
    }

    #[test]
    fn sealing_resolves_local_jumps_and_keeps_every_address() {
        let (mut open, mut sealed) = (sample(), sample());
        sealed.seal(encode, |_| {}).unwrap();
        let [before, after] = [&mut open, &mut sealed].map(|code| {
            (code.fragments[0].address, code.fragments[1].address) = (OutAddr(0x1000), OutAddr(0x2000));
            let (mut runs, mut links) = (Vec::new(), Vec::new());
            for fragment in &code.fragments {
                code.runs(fragment, |run| runs.push((run.start, run.len, run.origin, run.source)));
                links.extend(code.links_of(fragment).map(|(_, link, site)| (site, link.size, link.target)));
            }
            let labels = [0, 1, 2, 3].map(|label| (code.address(Label(label)), code.fragment_of(Label(label))));
            (runs, labels, links)
        });
        assert_eq!((&after.0, after.1, &after.2[..]), (&before.0, before.1, &before.2[1..]));
        assert_eq!(after.1[2..], [(OutAddr(0x1011), 0), (OutAddr(0x2000), 1)]);
        assert_eq!(sealed.bytes[..5], [1, 2, 3, 0xe9, 13]);
    }

    #[test]
    fn code_stays_open_if_a_longer_form_cannot_be_its_own_template() {
        let mut code = sample();
        let only_from_short =
            |link: &Link, template: &[u8], to| encode(link, template, to).filter(|_| template.len() == 2);
        assert!(code.seal(only_from_short, |_| {}).is_none());
        assert!(!code.is_sealed() && code.links.len() == 5);
    }
}
