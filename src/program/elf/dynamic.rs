//! The dynamic section and the relocations that are applied at load time.

use anyhow::{Context, Result, ensure};
use object::elf::{self, DynamicTag, RelocationType};
use object::{LittleEndian, U64};

use super::{Dyn, Image, LE, Rela, records};
use crate::base::Addr;
use crate::format::android_relocations::{
    self, DT_ANDROID_RELA, DT_ANDROID_RELASZ, DT_ANDROID_RELR, DT_ANDROID_RELRSZ,
};

#[derive(Default)]
pub struct Dynamic<'a> {
    /// The entries before `DT_NULL`.
    pub entries: &'a [Dyn],
    /// `DT_RELA`'s table, less any part that `DT_JMPREL` covers too.
    pub eager: Table<'a>,
    /// `DT_JMPREL`'s table, or the IFUNC relocations of a static executable.
    pub lazy: Table<'a>,
    /// `DT_RELR`'s table.
    packed: &'a [U64<LittleEndian>],
    /// `DT_ANDROID_RELA`'s table.
    pub android: Vec<DynamicRelocation>,
}

#[derive(Default, Clone, Copy)]
pub struct Table<'a> {
    pub address: Addr,
    pub entries: &'a [Rela],
}

#[derive(Debug, Clone, Copy)]
pub struct DynamicRelocation {
    pub place: Addr,
    pub kind: RelocationType,
    pub symbol: u32,
    pub addend: i64,
    /// The address at which the addend is stored. For a RELR relocation that is `place` itself. `None` if the addend
    /// cannot be changed, because it is part of a stream of differences in Android's format.
    pub addend_at: Option<Addr>,
}

impl<'a> Dynamic<'a> {
    pub(super) fn read(image: &Image<'a>) -> Result<Self> {
        let Some(segment) = image.segment(elf::PT_DYNAMIC) else {
            let section = image.loaded_sections().find(|section| section.kind == elf::SHT_RELA);
            let lazy = section.map(|section| Table { address: section.address, entries: records(section.data) });
            return Ok(Self { lazy: lazy.unwrap_or_default(), ..Self::default() });
        };
        let all: &[Dyn] = records(image.read(segment.address, segment.file_size).context("damaged dynamic section")?);
        let count = all.iter().position(|entry| entry.d_tag.get(LE) == elf::DT_NULL);
        let mut dynamic = Self { entries: &all[..count.context("damaged dynamic section")?], ..Self::default() };
        // Formats that rbolt does not read: `DT_ANDROID_REL`, `DT_CREL` and `DT_REL`.
        let unreadable = |tag: i64| matches!(tag, 0x6000_000f | 0x4000_0026) || tag == elf::DT_REL.0;
        let readable = !dynamic.entries.iter().any(|entry| unreadable(entry.d_tag.get(LE).0));
        ensure!(readable, "its dynamic relocations are in REL or CREL form, which rbolt does not read");
        let range = |address, size| (Addr(dynamic.value(address).unwrap_or(0)), dynamic.value(size).unwrap_or(0));
        let read = |(address, size)| match size {
            0 => Ok(&[][..]),
            _ => image.read(address, size).context("a dynamic relocation table lies outside the file"),
        };
        let (mut eager, lazy) = (range(elf::DT_RELA, elf::DT_RELASZ), range(elf::DT_JMPREL, elf::DT_PLTRELSZ));
        if lazy.1 > 0 && lazy.0 - eager.0 < eager.1 {
            eager.1 = lazy.0 - eager.0;
        }
        let android_range = |address, size| range(DynamicTag(address), DynamicTag(size));
        let relr = [range(elf::DT_RELR, elf::DT_RELRSZ), android_range(DT_ANDROID_RELR, DT_ANDROID_RELRSZ)];
        ensure!(relr.iter().any(|&(_, size)| size == 0), "it has two RELR tables");
        let (relr, android) =
            (read(relr[usize::from(relr[0].1 == 0)])?, read(android_range(DT_ANDROID_RELA, DT_ANDROID_RELASZ))?);
        dynamic.packed = records(relr);
        if !android.is_empty() {
            let all = android_relocations::unpack(android, image.bytes.len()).context("damaged packed relocations")?;
            dynamic.android.extend(all.into_iter().map(|it| DynamicRelocation {
                place: Addr(it.offset),
                kind: RelocationType(it.info as u32),
                symbol: (it.info >> 32) as u32,
                addend: it.addend,
                addend_at: None,
            }));
        }
        dynamic.eager = Table { address: eager.0, entries: records(read(eager)?) };
        dynamic.lazy = Table { address: lazy.0, entries: records(read(lazy)?) };
        Ok(dynamic)
    }

    pub fn value(&self, tag: DynamicTag) -> Option<u64> {
        self.entries.iter().find(|entry| entry.d_tag.get(LE) == tag).map(|entry| entry.d_val.get(LE))
    }

    /// Every dynamic relocation, once.
    pub fn relocations<'b>(&'b self, image: &'b Image<'a>) -> impl Iterator<Item = DynamicRelocation> + 'b {
        let listed = [self.eager, self.lazy].into_iter().flat_map(|table| {
            table.entries.iter().enumerate().map(move |(index, rela)| DynamicRelocation {
                place: Addr(rela.r_offset.get(LE)),
                kind: rela.r_type(LE, false),
                symbol: rela.r_sym(LE, false),
                addend: rela.r_addend.get(LE),
                addend_at: Some(
                    table.address + (index * size_of::<Rela>() + std::mem::offset_of!(Rela, r_addend)) as u64,
                ),
            })
        });
        let kind = image.arch.facts().relative_relocation;
        listed.chain(self.android.iter().copied()).chain(self.packed_places().map(move |place| {
            let addend = image.word(place, 8).unwrap_or(0) as i64;
            DynamicRelocation { place, kind, symbol: 0, addend, addend_at: Some(place) }
        }))
    }

    /// Decodes the RELR table. An even entry is an address to relocate. An odd one is a bitmap of the 63 words that
    /// follow those already described.
    fn packed_places(&self) -> impl Iterator<Item = Addr> {
        let mut next = Addr(0);
        self.packed.iter().flat_map(move |entry| {
            let entry = entry.get(LE);
            let (first, bits, words) = if entry & 1 == 0 { (Addr(entry), 1, 1) } else { (next, entry >> 1, 63) };
            next = first + words * 8;
            (0..words).filter(move |word| bits >> word & 1 == 1).map(move |word| first + word * 8)
        })
    }
}
