//! The runtime's `moduledata`, and its way from a pc to a function.

use std::ops::Range;

use goblin::elf::dynamic::{DT_RELA, DT_RELASZ};
use rustc_hash::FxHashMap;

use super::record::Record;
use crate::base::Addr;
use crate::format::go::{Field, Release};
use crate::verify::file::{File, RELOCATION_SIZE, range_of, word};
use crate::verify::map::holding;

/// The offsets of the fields that are in the same place in every release. A slice has a pointer, a length and a capacity.
const NAMES: u64 = 8;
pub const PC_TABLES: u64 = 80;
pub const RECORDS: u64 = 104;
pub const INDEX: u64 = 128;
pub const BUCKETS: u64 = 152;
const MIN_PC: u64 = 160;
pub const MAX_PC: u64 = 168;
const TEXT: u64 = 176;
pub const TEXT_END: u64 = 184;
const TYPES: u64 = 296;
const TYPES_END: u64 = 304;
const FUNC_DATA: u64 = 320;

const MAGIC: &[u8] = b"\xf1\xff\xff\xff\0\0";
/// An entry of `textsectmap` has the offsets into the text of a section's start and end, and then its address.
pub const SECTION_SIZE: u64 = 24;

/// Reads words as they are once the loader has relocated them, with a base of zero.
pub struct Pointers {
    /// For each place that has a relocation with an addend, the address of that relocation.
    pub relocations: FxHashMap<Addr, Addr>,
}

impl Pointers {
    fn of(file: &File<'_>) -> Self {
        let start = Addr(file.tag(DT_RELA).unwrap_or(0));
        let table = file.read(start..start + file.tag(DT_RELASZ).unwrap_or(0)).unwrap_or_default();
        let entries = table.chunks_exact(RELOCATION_SIZE as usize).zip(0..);
        Self {
            relocations: entries.map(|(it, index)| (Addr(word(&it[..8])), start + index * RELOCATION_SIZE)).collect(),
        }
    }

    /// Where the value of the word at `place` is stored.
    pub fn stored_at(&self, place: Addr) -> Addr {
        self.relocations.get(&place).map_or(place, |&relocation| relocation + 16)
    }

    pub fn read(&self, file: &File<'_>, place: Addr) -> Option<Addr> {
        file.word(self.stored_at(place), 8).map(Addr)
    }
}

pub struct Module<'a> {
    pub address: Addr,
    /// The offset of `textsectmap`, which depends on the release.
    pub sections_field: u64,
    pub pointers: Pointers,
    pub header: Addr,
    /// The unit in which tables count bytes of code.
    pub quantum: u8,
    pub names: &'a [u8],
    pub pc_tables: &'a [u8],
    pub records: &'a [u8],
    /// The runtime's `ftab`: an offset into the text and one into `records`. The last entry only marks the end.
    index: &'a [[u8; 8]],
    pub buckets: &'a [u8],
    pub pcs: Range<Addr>,
    pub text: Range<Addr>,
    pub types: Range<Addr>,
    pub func_data: Addr,
    /// Where `textsectmap` is, and its entries.
    pub section_list: Addr,
    pub sections: Vec<Section>,
    /// The addresses that the runtime takes for Go code, if `sections` are in order.
    pub code: Vec<Range<Addr>>,
}

pub struct Section {
    pub offsets: Range<u64>,
    pub address: Addr,
}

/// The release that `.go.buildinfo` names, in a short string after a header of 32 bytes.
fn release_of(file: &File<'_>) -> Option<&'static Release> {
    let mut rest = crate::base::reader(file.contents(file.section(".go.buildinfo")?).get(32..)?);
    let len = gimli::leb128::read::unsigned(&mut rest).ok()?;
    Release::of(str::from_utf8(rest.slice().get(..usize::try_from(len).ok()?)?).ok()?)
}

impl<'a> Module<'a> {
    /// `moduledata` starts with a pointer to the header of the tables, and one to the names that the header lists.
    pub fn find(file: &File<'a>) -> Option<Self> {
        let (release, pointers) = (release_of(file)?, Pointers::of(file));
        let data = range_of(file.section(".go.module").or_else(|| file.section(".noptrdata"))?);
        let data = data.start..data.start + file.read(data)?.len() as u64;
        let is_module = |&place: &Addr| {
            pointers.read(file, place).is_some_and(|header| {
                let names = || file.word(header + 32, 8).map(|offset| header + offset);
                file.from(header).starts_with(MAGIC) && pointers.read(file, place + NAMES) == names()
            })
        };
        let address = (data.start.0..data.end.0).step_by(8).map(Addr).find(is_module)?;
        Self::read(file, address, release.offset_of(Field::TextSections), pointers)
    }

    /// The module at the same address of another file.
    pub fn counterpart(&self, file: &File<'a>) -> Option<Self> {
        Self::read(file, self.address, self.sections_field, Pointers::of(file))
    }

    fn read(file: &File<'a>, address: Addr, sections_field: u64, pointers: Pointers) -> Option<Self> {
        let pointer = |field| pointers.read(file, address + field);
        let slice = |field, size: u64| {
            let start = pointer(field)?;
            file.read(start..start + file.word(address + field + 8, 8)?.checked_mul(size)?)
        };
        let (header, section_list) = (pointer(0)?, pointer(sections_field)?);
        let sections =
            slice(sections_field, SECTION_SIZE)?.chunks(SECTION_SIZE as usize).zip(0..).map(|(it, index)| {
                let address = pointers.read(file, section_list + index * SECTION_SIZE + 16)?;
                Some(Section { offsets: word(&it[..8])..word(&it[8..16]), address })
            });
        let sections: Vec<_> = sections.collect::<Option<_>>()?;
        let pcs = pointer(MIN_PC)?..pointer(MAX_PC)?;
        Some(Self {
            address,
            sections_field,
            header,
            quantum: *file.from(header).get(MAGIC.len()).filter(|&&quantum| quantum > 0)?,
            names: slice(NAMES, 1)?,
            pc_tables: slice(PC_TABLES, 1)?,
            records: slice(RECORDS, 1)?,
            index: Some(slice(INDEX, 8)?.as_chunks().0).filter(|index| index.len() > 1)?,
            buckets: file.from(pointer(BUCKETS)?),
            text: pointer(TEXT)?..pointer(TEXT_END)?,
            types: pointer(TYPES)?..pointer(TYPES_END)?,
            func_data: pointer(FUNC_DATA)?,
            code: code_of(&sections, &pcs),
            pcs,
            section_list,
            sections,
            pointers,
        })
    }

    pub fn holds(&self, pc: Addr) -> bool {
        holding(&self.code, pc).is_some()
    }

    pub fn function_count(&self) -> usize {
        self.index.len() - 1
    }

    /// Where an entry of the index starts. `position` may be that of the one which marks the end.
    pub fn start(&self, position: usize) -> Addr {
        self.text.start + word(&self.index[position][..4])
    }

    pub fn record(&self, position: usize) -> Option<Record<'_>> {
        Record::read(self, word(&self.index.get(position)?[4..]) as usize)
    }

    /// The entry of the index that `findfunc` comes to, given that its buckets start no search too late.
    pub fn position_of(&self, pc: Addr) -> Option<usize> {
        let after = self.index.partition_point(|entry| word(&entry[..4]) <= pc - self.text.start);
        after.checked_sub(1).filter(|&position| position < self.function_count() && self.holds(pc))
    }

    pub fn record_at(&self, pc: Addr) -> Option<Record<'_>> {
        self.record(self.position_of(pc)?)
    }
}

/// As in `findmoduledatap` and `textOff`: a lone section is ignored, and the last of several has no end of its own.
fn code_of(sections: &[Section], pcs: &Range<Addr>) -> Vec<Range<Addr>> {
    let [before @ .., last] = sections else { return vec![pcs.clone()] };
    let last = if before.is_empty() { pcs.clone() } else { last.address..pcs.end };
    let before = before.iter().map(|it| it.address..it.address + it.offsets.end.wrapping_sub(it.offsets.start));
    before.chain([last]).map(|it| it.start.max(pcs.start)..it.end.min(pcs.end)).collect()
}
