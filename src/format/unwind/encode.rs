//! Encodes the FDE and the exception table of one output fragment.

use std::ops::Range;

use gimli::DwEhPe;

use super::pointer::{self, Pointer};
use super::row::Interner;
use super::{FdeId, FrameTable, cfi};
use crate::base::Addr;

/// Bytes whose pointers can be filled in only once their own address is known.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Blob {
    pub bytes: Vec<u8>,
    pointers: Vec<Pointer>,
}

impl Blob {
    pub(super) fn pointer(&mut self, encoding: DwEhPe, value: Addr) {
        self.pointers.push(Pointer { offset: self.bytes.len() as u32, encoding, value });
        self.bytes.resize(self.bytes.len() + pointer::width(encoding).unwrap_or(0), 0);
    }

    /// Appends the bytes to a section. Gives `None` if a pointer does not fit.
    fn append_to(&self, section: &mut Vec<u8>, section_address: Addr) -> Option<()> {
        let offset = section.len();
        section.extend_from_slice(&self.bytes);
        self.pointers
            .iter()
            .try_for_each(|pointer| pointer.write(&mut section[offset..], section_address + offset as u64))
    }
}

/// The encoded FDE of one fragment, and its exception table if it has one.
#[derive(PartialEq, Eq, Hash)]
pub struct FragmentTables {
    pub code: Range<Addr>,
    pub cie: u32,
    pub program: Vec<u8>,
    pub lsda: Lsda,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Lsda {
    None,
    Old(Addr),
    New(Blob),
}

impl FrameTable<'_> {
    /// A new FDE for old code in which `patches` have been overwritten with jumps. Gives `None` if the old one is still
    /// right, because no row changes within a patch.
    pub fn with_patches(&self, id: FdeId, patches: &[Range<Addr>]) -> Option<FragmentTables> {
        let (fde, mut interner, mut rows) = (self.fde(id), Interner::default(), Vec::new());
        let cie = &self.cies[fde.cie as usize];
        let initial = cfi::evaluate(cie, fde, &mut interner, &mut rows)?;
        let mut writer = cfi::Writer::new(cie, &interner.pool, initial, fde.start);
        let mut changed = false;
        for (at, row) in rows {
            let before = patches[..patches.partition_point(|patch| patch.start < at)].last();
            let delayed = before.map_or(at, |patch| patch.end.max(at));
            changed |= delayed != at;
            writer.row(delayed, row, None);
        }
        let lsda = fde.lsda.map_or(Lsda::None, |lsda| Lsda::Old(lsda.value));
        changed.then_some(FragmentTables { code: fde.start..fde.end, cie: fde.cie, program: writer.bytes, lsda })
    }
}

impl FragmentTables {
    /// Appends the exception table, if there is one, and gives its address or else 0.
    pub fn append_lsda(&self, section: &mut Vec<u8>, section_address: Addr) -> Option<Addr> {
        let address = section_address + section.len() as u64;
        match &self.lsda {
            Lsda::None => Some(Addr(0)),
            Lsda::Old(address) => Some(*address),
            Lsda::New(lsda) => lsda.append_to(section, section_address).map(|()| address),
        }
    }

    /// The most bytes that the FDE can take.
    pub fn fde_size_bound(&self) -> usize {
        // Two words, three pointers, the length of the augmentation data, and padding.
        2 * 4 + 3 * 8 + 1 + 7 + self.program.len()
    }

    /// Appends the FDE to a section that starts with a copy of `table`.
    pub fn append_fde(
        &self,
        table: &FrameTable<'_>,
        lsda: Addr,
        section: &mut Vec<u8>,
        section_address: Addr,
    ) -> Option<()> {
        let cie = &table.cies[self.cie as usize];
        let mut fde = Blob { bytes: Vec::with_capacity(self.fde_size_bound()), pointers: Vec::new() };
        fde.bytes.extend([0; 4]);
        let cie_pointer = if table.is_debug { cie.offset as usize } else { section.len() + 4 - cie.offset as usize };
        fde.bytes.extend(u32::try_from(cie_pointer).ok()?.to_le_bytes());
        fde.pointer(cie.address_encoding, self.code.start);
        fde.pointer(cie.address_encoding.format(), Addr(self.code.end - self.code.start));
        if cie.has_augmentation_data {
            fde.bytes.push(cie.lsda_encoding.and_then(pointer::width).unwrap_or(0) as u8);
            cie.lsda_encoding.into_iter().for_each(|encoding| fde.pointer(encoding, lsda));
        }
        fde.bytes.extend(&self.program);
        fde.bytes.resize(fde.bytes.len().next_multiple_of(if table.is_debug { 8 } else { 4 }), gimli::DW_CFA_nop.0);
        let length = u32::try_from(fde.bytes.len() - 4).ok()?;
        fde.bytes[..4].copy_from_slice(&length.to_le_bytes());
        fde.append_to(section, section_address)
    }
}
