//! An index of `.eh_frame` or `.debug_frame`. It records where each pointer is, so that the section can be moved.
//!
//! gimli's own parser hides those places and rejects the `B` augmentation, so only its primitives are used.

use std::ops::Range;

use anyhow::{Context, Result};
use gimli::constants::*;
use gimli::{DwEhPe, Reader as _, Register};
use rayon::prelude::*;

use super::pointer;
use super::pointer::Pointer;
use crate::base::{Addr, Reader, reader};

#[derive(Default)]
pub struct FrameTable<'a> {
    /// The section's entries, without its terminator.
    pub bytes: &'a [u8],
    pub address: Addr,
    pub cies: Vec<Cie<'a>>,
    /// In address order, without those that cover nothing.
    pub fdes: Vec<Fde<'a>>,
    /// The addresses of their exception tables, sorted.
    lsdas: Vec<Addr>,
    /// The start addresses of the FDEs that cover no code. They too must be rewritten if the section moves.
    empty: Vec<Pointer>,
    /// Whether code starts at address 0, where linkers otherwise put what they have discarded.
    starts_at_zero: bool,
    /// Whether it is `.debug_frame`, whose entries name their CIE by its offset and not its distance.
    pub is_debug: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FdeId(u32);

impl FdeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone)]
pub struct Cie<'a> {
    pub offset: u32,
    /// The augmentation letters that have no data, such as `S` for a signal frame.
    pub letters: Vec<u8>,
    pub has_augmentation_data: bool,
    pub code_factor: u64,
    pub data_factor: i64,
    pub return_address: Register,
    pub address_encoding: DwEhPe,
    pub lsda_encoding: Option<DwEhPe>,
    pub personality: Option<Pointer>,
    pub program: &'a [u8],
}

#[derive(Debug, Clone)]
pub struct Fde<'a> {
    pub offset: u32,
    pub cie: u32,
    pub start: Addr,
    pub end: Addr,
    pub lsda: Option<Pointer>,
    pub program: &'a [u8],
}

impl<'a> FrameTable<'a> {
    /// Reads an `.eh_frame` section. `starts_at_zero` says that there is code at address 0, as in the embedded runtime.
    pub fn parse(bytes: &'a [u8], address: Addr, starts_at_zero: bool) -> Result<Self> {
        Self { bytes, address, starts_at_zero, ..Self::default() }.read(".eh_frame")
    }

    pub fn parse_debug(bytes: &'a [u8]) -> Result<Self> {
        Self { bytes, is_debug: true, ..Self::default() }.read(".debug_frame")
    }

    fn read(self, name: &str) -> Result<Self> {
        let (bytes, mut table) = (self.bytes, self);
        let (mut rest, mut end) = (reader(bytes), 0);
        while let Ok(length) = rest.read_u32() {
            // A stray terminator may be followed by more entries, which only the binary search table would find.
            if length != 0 {
                let offset = rest.offset_from(reader(bytes)) - 4;
                let parsed =
                    rest.split(length as usize).ok().and_then(|entry| table.entry(entry, u32::try_from(offset).ok()?));
                parsed.with_context(|| format!("malformed or unsupported entry at offset {offset:#x} of {name}"))?;
                end = offset + 4 + length as usize;
            }
        }
        table.bytes = &bytes[..end];
        table.fdes.par_sort_by_key(|fde| fde.start);
        table.lsdas = table.fdes.iter().filter_map(|fde| Some(fde.lsda?.value)).collect();
        table.lsdas.sort_unstable();
        Ok(table)
    }

    fn pointer(&self, input: &mut Reader<'a>, encoding: DwEhPe) -> Option<Pointer> {
        Pointer::read(input, encoding, reader(self.bytes), self.address)
    }

    fn entry(&mut self, mut input: Reader<'a>, offset: u32) -> Option<()> {
        let distance = input.read_u32().ok()?;
        if distance == if self.is_debug { u32::MAX } else { 0 } {
            self.cies.push(self.cie(input, offset)?);
            return Some(());
        }
        let cie_offset = if self.is_debug { distance } else { (offset + 4).checked_sub(distance)? };
        let index = self.cies.binary_search_by_key(&cie_offset, |cie| cie.offset).ok()?;
        let cie = &self.cies[index];
        let start = self.pointer(&mut input, cie.address_encoding)?;
        let size = pointer::read_number(&mut input, cie.address_encoding)?;
        let mut lsda = None;
        if cie.has_augmentation_data {
            let mut data = counted(&mut input)?;
            if let Some(encoding) = cie.lsda_encoding {
                lsda = Some(self.pointer(&mut data, encoding)?).filter(|lsda| lsda.value != Addr(0));
            }
        }
        let end = Addr(start.value.0.saturating_add(size));
        if size == 0 || (start.value == Addr(0) && !self.starts_at_zero) {
            self.empty.push(start);
        } else {
            self.fdes.push(Fde { offset, cie: index as u32, start: start.value, end, lsda, program: input.slice() });
        }
        Some(())
    }

    fn cie(&self, mut input: Reader<'a>, offset: u32) -> Option<Cie<'a>> {
        let version = input.read_u8().ok().filter(|version| matches!(version, 1 | 3 | 4))?;
        let augmentation = input.read_null_terminated_slice().ok()?.slice();
        // The sizes of an address and of a segment selector.
        if version == 4 {
            input.read_u16().ok().filter(|&sizes| sizes == 8)?;
        }
        let mut cie = Cie {
            offset,
            letters: Vec::new(),
            has_augmentation_data: !augmentation.is_empty(),
            code_factor: input.read_uleb128().ok().filter(|factor| (1..=16).contains(factor))?,
            data_factor: input.read_sleb128().ok().filter(|factor| (1..=16).contains(&factor.unsigned_abs()))?,
            return_address: Register(if version == 1 {
                input.read_u8().ok()?.into()
            } else {
                input.read_uleb128_u16().ok()?
            }),
            address_encoding: DW_EH_PE_absptr,
            lsda_encoding: None,
            personality: None,
            program: &[],
        };
        if cie.has_augmentation_data {
            let mut data = counted(&mut input)?;
            let encoding = |data: &mut Reader<'_>| data.read_u8().ok().map(DwEhPe);
            for &letter in augmentation.strip_prefix(b"z")? {
                match letter {
                    b'R' => cie.address_encoding = encoding(&mut data)?,
                    b'L' => cie.lsda_encoding = Some(encoding(&mut data)?).filter(|&it| it != DW_EH_PE_omit),
                    b'P' => {
                        let encoding = encoding(&mut data)?;
                        cie.personality = Some(self.pointer(&mut data, encoding)?);
                    }
                    b'S' | b'B' | b'G' => cie.letters.push(letter),
                    _ => return None,
                }
            }
        }
        cie.program = input.slice();
        Some(cie)
    }

    pub fn covering(&self, address: Addr) -> Option<FdeId> {
        let index = self.fdes.partition_point(|fde| fde.start <= address).checked_sub(1)?;
        (address < self.fdes[index].end).then_some(FdeId(index as u32))
    }

    pub fn first_within(&self, range: Range<Addr>) -> Option<FdeId> {
        let index = self.fdes.partition_point(|fde| fde.start < range.start);
        (self.fdes.get(index)?.start < range.end).then_some(FdeId(index as u32))
    }

    /// Where the exception table after this one starts.
    pub fn next_lsda(&self, lsda: Addr) -> Addr {
        self.lsdas.get(self.lsdas.partition_point(|&other| other <= lsda)).copied().unwrap_or(Addr(u64::MAX))
    }

    pub fn fde(&self, id: FdeId) -> &Fde<'a> {
        &self.fdes[id.0 as usize]
    }

    /// Makes an FDE cover nothing, in a copy of the section.
    pub fn retire(&self, fde: &Fde<'_>, copy: &mut [u8]) {
        let width = pointer::width(self.cies[fde.cie as usize].address_encoding).unwrap_or(0);
        copy[fde.offset as usize + 8 + width..][..width].fill(0);
    }

    /// A copy without some FDEs, whose bytes are put in `storage`. Its pointers are still to be written.
    pub fn without<'b>(&self, is_dropped: impl Fn(&Fde<'_>) -> bool, storage: &'b mut Vec<u8>) -> FrameTable<'b>
    where
        'a: 'b,
    {
        let word = |at: usize| self.bytes[at..].first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
        let (dropped, mut fdes): (Vec<_>, Vec<_>) = self.fdes.iter().cloned().partition(is_dropped);
        let mut dropped: Vec<_> = dropped.iter().map(|fde| fde.offset).collect();
        dropped.sort_unstable();
        // For each dropped FDE, how many bytes have been dropped up to its end.
        let gone = dropped.iter().scan(0, |sum, &offset| {
            *sum += 4 + word(offset as usize);
            Some(*sum)
        });
        let gone: Vec<_> = [0].into_iter().chain(gone).collect();
        let moved = |offset: u32| offset - gone[dropped.partition_point(|&it| it < offset)];
        let mut at = 0;
        while at < self.bytes.len() {
            let (start, end) = (storage.len(), at + 4 + word(at) as usize);
            if dropped.binary_search(&(at as u32)).is_err() {
                storage.extend(&self.bytes[at..end]);
                if word(at) != 0 && word(at + 4) != 0 {
                    let to_cie = start as u32 + 4 - moved(at as u32 + 4 - word(at + 4));
                    storage[start + 4..start + 8].copy_from_slice(&to_cie.to_le_bytes());
                }
            }
            at = end;
        }
        let (mut cies, mut empty) = (self.cies.clone(), self.empty.clone());
        let in_cies = cies.iter_mut().map(|cie| (&mut cie.offset, &mut cie.personality));
        for (offset, pointer) in in_cies.chain(fdes.iter_mut().map(|fde| (&mut fde.offset, &mut fde.lsda))) {
            *offset = moved(*offset);
            pointer.iter_mut().for_each(|pointer| pointer.offset = moved(pointer.offset));
        }
        empty.iter_mut().for_each(|pointer| pointer.offset = moved(pointer.offset));
        FrameTable { bytes: storage, address: self.address, cies, fdes, empty, lsdas: self.lsdas.clone(), ..*self }
    }

    /// Every pointer in the section.
    pub fn pointers(&self) -> impl Iterator<Item = Pointer> {
        let start = |fde: &Fde<'_>| Pointer {
            offset: fde.offset + 8,
            encoding: self.cies[fde.cie as usize].address_encoding,
            value: fde.start,
        };
        let in_fdes = self.fdes.iter().flat_map(move |fde| [start(fde)].into_iter().chain(fde.lsda));
        self.cies.iter().filter_map(|cie| cie.personality).chain(self.empty.iter().copied()).chain(in_fdes)
    }
}

/// Splits off a block of bytes that follows its length.
pub fn counted<'a>(input: &mut Reader<'a>) -> Option<Reader<'a>> {
    let length = usize::try_from(input.read_uleb128().ok()?).ok()?;
    input.split(length).ok()
}
