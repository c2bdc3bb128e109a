//! A unit's new code before it has an address: bytes, labels, and links that are still to be encoded.
//!
//! A link stands in the bytes as a template, usually the original instruction. Layout gives it a size, which only
//! grows. A place is therefore a byte offset plus the number of links before it, and its final offset is found by
//! adding what those links have grown by. Code whose links cannot grow any more may be *sealed*, into a smaller form.

mod sealed;

use std::ops::Range;

use self::sealed::Sealed;
use super::{Hook, LinkKind, Reg};
use crate::base::{Addr, OutAddr};

/// The bytes in a line of the instruction cache, on nearly every processor of every target.
pub const CACHE_LINE: u32 = 64;

#[derive(Default)]
pub struct Code {
    pub bytes: Vec<u8>,
    pub links: Vec<Link>,
    pub marks: Vec<Mark>,
    labels: Vec<Place>,
    pub fragments: Vec<Fragment>,
    /// The bytes of each inlined function, with the call that they replace.
    inlined: Vec<(Range<u32>, Addr)>,
    /// The marks before this index are finished: what follows them gets a mark of its own, even with the same origin.
    closed_marks: usize,
    /// If present, it stands for the links, the marks, the labels and the inlined ranges, which are empty.
    sealed: Option<Sealed>,
}

/// The new code that passes have made for one graph, until lowering copies it to where it belongs.
#[derive(Default)]
pub struct Snippets {
    code: Code,
    /// For each snippet, where its bytes, its links and its marks end.
    ends: Vec<[u32; 3]>,
}

/// A few new instructions. They have no labels of their own, but may branch to a block's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Snippet(u32);

impl Snippets {
    /// `emit` must start by saying what its code stands for.
    pub fn record(&mut self, emit: impl FnOnce(&mut Code)) -> Snippet {
        self.code.close_marks();
        emit(&mut self.code);
        let Code { bytes, links, marks, .. } = &self.code;
        self.ends.push([bytes.len(), links.len(), marks.len()].map(|len| len as u32));
        Snippet(self.ends.len() as u32 - 1)
    }

    /// Makes room for this many snippets of a few instructions and one link each.
    pub fn reserve(&mut self, snippets: usize) {
        self.ends.reserve(snippets);
        self.code.bytes.reserve(16 * snippets);
        self.code.links.reserve(snippets);
        self.code.marks.reserve(2 * snippets);
    }

    fn extent(&self, Snippet(index): Snippet, list: usize) -> Range<usize> {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before as usize][list]);
        start as usize..self.ends[index as usize][list] as usize
    }

    pub fn bytes(&self, snippet: Snippet) -> &[u8] {
        &self.code.bytes[self.extent(snippet, 0)]
    }

    /// Each of its links, with that one's offset in its bytes.
    pub fn links(&self, snippet: Snippet) -> impl Iterator<Item = (u32, &Link)> {
        let start = self.extent(snippet, 0).start as u32;
        self.code.links[self.extent(snippet, 1)].iter().map(move |link| (link.at - start, link))
    }

    /// How many links all the snippets have.
    pub fn link_count(&self) -> usize {
        self.code.links.len()
    }

    pub fn append_to(&self, snippet: Snippet, code: &mut Code) {
        let (from, to) = (self.extent(snippet, 0).start as u32, code.bytes.len() as u32);
        for mark in &self.code.marks[self.extent(snippet, 2)] {
            code.mark_at(to + (mark.at - from), mark.origin);
        }
        code.links.extend(self.links(snippet).map(|(offset, link)| Link { at: to + offset, ..*link }));
        code.put(self.bytes(snippet));
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Label(pub u32);

#[derive(Debug, Clone, Copy, Default)]
struct Place {
    byte: u32,
    link: u32,
    fragment: u32,
}

/// How often a fragment runs, which decides where it goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Temperature {
    Hot,
    Warm,
    Cold,
}

/// A stretch of code that is placed as a whole.
#[derive(Debug, Clone)]
pub struct Fragment {
    pub bytes: Range<u32>,
    pub links: Range<u32>,
    marks: Range<u32>,
    pub address: OutAddr,
    /// What that address must be a multiple of, for the padding inside it to be right.
    pub alignment: u64,
    pub temperature: Temperature,
    /// The most padding that it is worth to start it on a cache line, if a pass has worked that out.
    pub entry_padding: Option<u8>,
    /// How many bytes after it must hold no other code.
    pub trailer: u32,
}

/// Asks for no-ops up to a power of two, unless that takes too many.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Boundary {
    pub log2: u8,
    pub most_padding: u8,
}

#[derive(Debug, Clone, Copy)]
pub struct Link {
    pub target: Target,
    /// Where the template is.
    pub at: u32,
    /// What this link and all before it have grown by.
    growth: i32,
    pub kind: LinkKind,
    pub template_len: u8,
    pub size: u8,
    /// A register that a far jump may overwrite.
    pub scratch: Option<Reg>,
}

// There are ten million of these in a large instrumented program.
const _: () = assert!(size_of::<Link>() <= 32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Target {
    Label(Label),
    /// A value that stays as it is.
    Fixed(Addr),
    /// Code that is jumped to or called: its new copy, if it has one.
    Code(Addr),
    /// An address that the program can keep and compare: the new one only if every reference is redirected.
    Pointer(Addr),
    /// The copy of one of the unit's jump tables.
    Table(u32),
    /// The distance from the original table to that copy.
    TableShift(u32),
    /// One of the unit's counters.
    Counter(u32),
    /// One of the unit's slots, which count the targets of indirect calls and jumps.
    Slot(u32, SlotPart),
    /// The number of one of the unit's indirect calls or jumps among those of all units.
    Site(u32),
    /// That number plus the address of the counters, for a target that forms an address more easily than a number.
    SiteAsAddress(u32),
    /// The check after a direct call of the function at this address. It becomes a no-op if the call needs none.
    CheckAfter(Addr),
    /// The word that holds the address of the cache of indirect targets.
    CacheAddress,
    Runtime(Hook),
}

/// What a link to a slot yields.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SlotPart {
    /// The address of its key, which its count follows.
    Pair,
    /// The address of its entry in the cache.
    Entry,
    /// Its number among the slots of all units.
    Number,
    /// These three are offsets from the cache: of the target in the slot's entry, of the place to enter that target at,
    /// and of the slot's count.
    CachedTarget,
    CachedEntry,
    Count,
}

/// Says where the bytes from `at` to the next mark come from.
#[derive(Debug, Clone, Copy)]
pub struct Mark {
    at: u32,
    origin: Origin,
}

/// What a run of new code stands for in the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(Rust, packed(4))]
pub struct Origin {
    /// The instruction whose unwind row and call site hold here.
    pub address: Addr,
    /// Whether the run is a byte-for-byte image of the input from `address` on, apart from patched fields.
    pub copied: bool,
    /// If it is not, the length of the instruction that it is another form of, or 0 if it was added.
    pub replaced: u8,
    pub spill: Spill,
}

/// What added code has done to the frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Spill {
    /// How far the stack pointer has been lowered.
    pub depth: u8,
    pub held: Held,
}

/// What added code holds besides the stack that it has taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Held {
    #[default]
    Nothing,
    /// The link register's value is in the word at the stack pointer.
    Link,
    /// A value is where Go's runtime would lose it, or its collector would not see it, if the goroutine were preempted.
    Hidden,
}

/// One entry of the address map: `len` bytes of output at `start`.
#[derive(Debug, Clone, Copy)]
pub struct Run {
    pub start: OutAddr,
    pub len: u32,
    /// What it stands for in its own function.
    pub origin: Origin,
    /// The same, but for inlined code what it stands for in the callee.
    pub source: Origin,
}

impl Code {
    /// Starts a unit whose first `labels` labels are spoken for, with room for about this many bytes and links.
    pub fn new(labels: usize, bytes: usize, links: usize) -> Self {
        Self {
            labels: vec![Place::default(); labels],
            bytes: Vec::with_capacity(bytes),
            links: Vec::with_capacity(links),
            marks: Vec::with_capacity(2 * links),
            ..Self::default()
        }
    }

    pub fn new_label(&mut self) -> Label {
        self.labels.push(Place::default());
        Label(self.labels.len() as u32 - 1)
    }

    pub fn bind(&mut self, label: Label) {
        let (byte, link) = (self.bytes.len() as u32, self.links.len() as u32);
        self.labels[label.0 as usize] = Place { byte, link, fragment: self.fragments.len() as u32 };
    }

    /// Closes the fragment that holds everything since the last one.
    pub fn end_fragment(&mut self, temperature: Temperature) {
        let (bytes, links, marks) =
            self.fragments.last().map_or((0, 0, 0), |last| (last.bytes.end, last.links.end, last.marks.end));
        let boundaries = self.links[links as usize..].iter().filter_map(|link| match link.kind {
            LinkKind::Padding(boundary) => Some(1 << boundary.log2),
            _ => None,
        });
        self.fragments.push(Fragment {
            alignment: boundaries.max().unwrap_or(1),
            bytes: bytes..self.bytes.len() as u32,
            links: links..self.links.len() as u32,
            marks: marks..self.marks.len() as u32,
            address: OutAddr(0),
            temperature,
            entry_padding: None,
            trailer: 0,
        });
        self.close_marks();
    }

    /// What follows is a copy of the input from `address` on.
    pub fn copying(&mut self, address: Addr) {
        self.mark(Origin { copied: true, ..Origin::added(address) });
    }

    /// What follows is new, and runs in the state that the instruction at `address` starts in.
    pub fn adding(&mut self, address: Addr) {
        self.mark(Origin::added(address));
    }

    /// What follows is another form of the `len` bytes of the instruction at `address`.
    pub fn replacing(&mut self, address: Addr, len: u8) {
        self.mark(Origin { replaced: len, ..Origin::added(address) });
    }

    /// What follows, up to [`Code::end_inlined`], has its origins in a function that has been inlined at `call`.
    pub fn start_inlined(&mut self, call: Addr) {
        self.close_marks();
        self.inlined.push((self.bytes.len() as u32..u32::MAX, call));
    }

    pub fn end_inlined(&mut self) {
        self.close_marks();
        if let Some((bytes, _)) = self.inlined.last_mut() {
            bytes.end = self.bytes.len() as u32;
        }
    }

    fn close_marks(&mut self) {
        self.closed_marks = self.marks.len();
    }

    /// From here on, added code has changed the frame like this.
    pub fn spilled(&mut self, spill: Spill) {
        if let Some(&Mark { origin, .. }) = self.marks.last() {
            self.mark(Origin { spill, ..origin });
        }
    }

    /// From here on, added code holds `depth` bytes of stack.
    pub fn stack(&mut self, depth: u8) {
        self.spilled(Spill { depth, held: Held::Nothing });
    }

    /// From here on, added code must not be preempted.
    pub fn hiding(&mut self) {
        self.spilled(Spill { depth: 0, held: Held::Hidden });
    }

    fn mark(&mut self, origin: Origin) {
        self.mark_at(self.bytes.len() as u32, origin);
    }

    fn mark_at(&mut self, at: u32, origin: Origin) {
        if let Some(last) = self.marks[self.closed_marks..].last_mut() {
            if last.origin.advanced(at - last.at) == origin {
                return;
            }
            if last.at == at {
                last.origin = origin;
                return;
            }
        }
        self.marks.push(Mark { at, origin });
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn link(&mut self, kind: LinkKind, template: &[u8], target: Target) {
        let (at, len) = (self.bytes.len() as u32, template.len() as u8);
        self.links.push(Link { target, at, growth: 0, kind, template_len: len, size: len, scratch: None });
        self.put(template);
    }

    /// Its size follows from the links before it, so it is the one link that may shrink.
    pub fn pad(&mut self, boundary: Boundary) {
        self.link(LinkKind::Padding(boundary), &[], Target::Fixed(Addr(0)));
    }

    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
        self.links.shrink_to_fit();
        self.marks.shrink_to_fit();
    }

    /// Brings offsets up to date after links have changed size.
    pub fn settle(&mut self) {
        let mut growth = 0;
        for fragment in &self.fragments {
            let start = fragment.bytes.start.wrapping_add_signed(growth);
            for link in &mut self.links[fragment.links.start as usize..fragment.links.end as usize] {
                if let LinkKind::Padding(Boundary { log2, most_padding }) = link.kind {
                    let needed = start.wrapping_sub(link.at.wrapping_add_signed(growth)) % (1 << log2);
                    link.size = if needed <= most_padding.into() { needed as u8 } else { 0 };
                }
                growth += i32::from(link.size) - i32::from(link.template_len);
                link.growth = growth;
            }
        }
    }

    fn offset(&self, byte: u32, links_before: u32) -> u32 {
        byte.wrapping_add_signed(links_before.checked_sub(1).map_or(0, |last| self.links[last as usize].growth))
    }

    fn address_in(&self, fragment: &Fragment, byte: u32, links_before: u32) -> OutAddr {
        if self.is_sealed() {
            return fragment.address + (byte - fragment.bytes.start).into();
        }
        let start = self.offset(fragment.bytes.start, fragment.links.start);
        fragment.address + (self.offset(byte, links_before) - start).into()
    }

    pub fn size(&self, fragment: &Fragment) -> u64 {
        self.address_in(fragment, fragment.bytes.end, fragment.links.end) - fragment.address
    }

    fn place(&self, label: Label) -> Place {
        let Some(sealed) = &self.sealed else { return self.labels[label.0 as usize] };
        let (fragment, byte) = sealed.place(&self.fragments, label);
        Place { byte, link: 0, fragment: fragment as u32 }
    }

    pub fn fragment_of(&self, label: Label) -> usize {
        self.place(label).fragment as usize
    }

    /// The input instruction whose state holds at this offset in the bytes. `None` once the code is sealed.
    pub fn origin_at(&self, byte: u32) -> Option<Addr> {
        let mark = self.marks[..self.marks.partition_point(|mark| mark.at <= byte)].last()?;
        Some(mark.origin.advanced(byte - mark.at).address)
    }

    pub fn origin_of(&self, label: Label) -> Option<Addr> {
        self.origin_at(self.place(label).byte)
    }

    #[inline]
    pub fn address(&self, label: Label) -> OutAddr {
        let place = self.place(label);
        self.address_in(&self.fragments[place.fragment as usize], place.byte, place.link)
    }

    /// A fragment's links, each with its index and its address.
    pub fn links_of(&self, fragment: &Fragment) -> impl Iterator<Item = (usize, Link, OutAddr)> {
        fragment.links.clone().map(|index| index as usize).map(|index| {
            let link = self.sealed.as_ref().map_or_else(|| self.links[index], |sealed| sealed.link(index));
            (index, link, self.address_in(fragment, link.at, index as u32))
        })
    }

    pub fn link_address(&self, fragment: &Fragment, index: usize) -> OutAddr {
        self.address_in(fragment, self.links[index].at, index as u32)
    }

    pub fn template(&self, link: &Link) -> &[u8] {
        &self.bytes[link.at as usize..][..link.template_len.into()]
    }

    /// A fragment's part of the address map, in output order and without gaps.
    pub fn runs(&self, fragment: &Fragment, mut visit: impl FnMut(Run)) {
        if let Some(sealed) = &self.sealed {
            return sealed.runs(fragment, &mut visit);
        }
        let marks = &self.marks[fragment.marks.start as usize..fragment.marks.end as usize];
        let links = &self.links[fragment.links.start as usize..fragment.links.end as usize];
        let mut resized = links.iter().filter(|link| link.size != link.template_len).peekable();
        let mut start = fragment.address;
        let mut emit = |len: u32, source: Origin, call: Option<Addr>| {
            if len > 0 {
                visit(Run { start, len, origin: call.map_or(source, Origin::added), source });
                start = start + len.into();
            }
        };
        for (index, mark) in marks.iter().enumerate() {
            let end = marks.get(index + 1).map_or(fragment.bytes.end, |next| next.at);
            let inlined = self.inlined.get(self.inlined.partition_point(|(bytes, _)| bytes.end <= mark.at));
            let (call, mut at) = (inlined.filter(|(bytes, _)| bytes.start <= mark.at).map(|it| it.1), mark.at);
            while let Some(link) = resized.next_if(|link| link.at < end) {
                emit(link.at - at, mark.origin.advanced(at - mark.at), call);
                let replaced = if mark.origin.copied { link.template_len } else { mark.origin.replaced };
                emit(
                    link.size.into(),
                    Origin { copied: false, replaced, ..mark.origin.advanced(link.at - mark.at) },
                    call,
                );
                at = link.at + u32::from(link.template_len);
            }
            emit(end - at, mark.origin.advanced(at - mark.at), call);
        }
    }

    /// Every place where the input's byte at `old` has been copied to.
    pub fn copies_of(&self, old: Addr, mut visit: impl FnMut(OutAddr)) {
        for fragment in &self.fragments {
            self.runs(fragment, |run| {
                let inside = old - run.origin.address;
                if run.origin.copied && inside < run.len.into() {
                    visit(run.start + inside);
                }
            });
        }
    }
}

impl Origin {
    pub fn added(address: Addr) -> Self {
        Self { address, copied: false, replaced: 0, spill: Spill::default() }
    }

    /// What holds this many bytes further into the run.
    pub fn advanced(self, distance: u32) -> Self {
        if self.copied { Self { address: self.address + distance.into(), ..self } } else { self }
    }
}
