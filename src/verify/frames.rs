//! A file's unwind tables, as gimli reads and evaluates them.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::{
    BaseAddresses, CallFrameInstruction, CfaRule, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Pointer, Register, RegisterRule, UnwindContext, UnwindContextStorage,
    UnwindExpression, UnwindSection, UnwindTableRow, Vendor,
};
use goblin::elf::program_header::PT_GNU_EH_FRAME;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::file::{File, word};
use crate::base::Addr;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
pub type Fde<'a> = FrameDescriptionEntry<Slice<'a>>;

pub struct Frames<'a> {
    /// The section as gimli is shown it. gimli refuses the augmentation letters `B` and `G`. They carry no data, so
    /// they are replaced by `S`, which carries none either.
    bytes: Cow<'a, [u8]>,
    unedited: &'a [u8],
    address: Addr,
    bases: BaseAddresses,
    vendor: Vendor,
    /// The FDEs that cover at least one byte, in address order.
    pub entries: Vec<FdeEntry>,
    /// The addresses of those FDEs' exception tables, sorted.
    lsdas: Vec<Addr>,
}

/// The code that an FDE covers, and the FDE's offset in `.eh_frame`.
#[derive(Clone)]
pub struct FdeEntry {
    pub code: Range<Addr>,
    offset: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule<'a> {
    Undefined,
    Same,
    /// Saved in memory at this offset from the CFA.
    At(i64),
    /// Equal to the CFA plus this offset.
    Is(i64),
    Register(u16, i64),
    AtExpression(&'a [u8]),
    Expression(&'a [u8]),
    Constant(u64),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Row<'a> {
    cfa: Rule<'a>,
    registers: SmallVec<[(u16, Rule<'a>); 4]>,
    args_size: u64,
}

/// Storage for gimli's evaluator that grows as needed. Its default holds only four remembered states.
struct Unbounded;

impl UnwindContextStorage<usize> for Unbounded {
    type Rules = Vec<(Register, RegisterRule<usize>)>;
    type Stack = Vec<UnwindTableRow<usize, Self>>;
}

/// The letters of the augmentation string of the CIE at offset `cie`, which follow its length, id and version.
fn augmentation(bytes: &[u8], cie: usize) -> impl Iterator<Item = u8> {
    bytes.iter().skip(cie + 9).copied().take_while(|&letter| letter != 0)
}

impl<'a> Frames<'a> {
    pub fn read(file: &File<'a>, vendor: Vendor) -> Result<Self> {
        let (address, unedited) = file.section(".eh_frame").map_or((0, &[][..]), |it| (it.sh_addr, file.contents(it)));
        let (mut bytes, mut at) = (Cow::Borrowed(unedited), 0);
        while let Some(length) = unedited.get(at..at + 4).map(word) {
            if length != 0 && unedited.get(at + 4..at + 8) == Some(&[0; 4]) {
                for (index, _) in augmentation(unedited, at).enumerate().filter(|(_, it)| matches!(it, b'B' | b'G')) {
                    bytes.to_mut()[at + 9 + index] = b'S';
                }
            }
            at += 4 + length as usize;
        }
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut frames =
            Self { bytes, unedited, address: Addr(address), bases, vendor, entries: Vec::new(), lsdas: Vec::new() };
        (frames.entries, frames.lsdas) = frames.index().context("its .eh_frame is malformed")?;
        Ok(frames)
    }

    fn section(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        section.set_address_size(8);
        section.set_vendor(self.vendor);
        section
    }

    /// Lists the FDEs and their exception tables. gimli's own iterator would stop at a zero terminator, but an unwinder
    /// that uses `.eh_frame_hdr` finds the FDEs after one too.
    fn index(&self) -> gimli::Result<(Vec<FdeEntry>, Vec<Addr>)> {
        let mut lsdas = Vec::new();
        let (section, mut entries, mut offset, mut cies) = (self.section(), Vec::new(), 0, FxHashMap::default());
        let mut cie = |_: &_, _: &_, at: EhFrameOffset| {
            cies.entry(at.0).or_insert_with(|| section.cie_from_offset(&self.bases, at)).clone()
        };
        while let Some(length) = self.bytes.get(offset..offset + 4).map(word) {
            if length != 0 && self.bytes.get(offset + 4..offset + 8) != Some(&[0; 4]) {
                let fde = section.fde_from_offset(&self.bases, EhFrameOffset(offset), &mut cie)?;
                let code = Addr(fde.initial_address())..Addr(fde.end_address());
                if !code.is_empty() && !self.is_null(code.start) {
                    entries.push(FdeEntry { code, offset });
                    lsdas.extend(self.lsda(&fde));
                }
            }
            offset += 4 + length as usize;
        }
        entries.sort_by_key(|entry| entry.code.start);
        lsdas.sort_unstable();
        Ok((entries, lsdas))
    }

    /// The range from the exception table at `lsda` to the start of the next, which bounds its size.
    pub fn table_place(&self, lsda: Addr) -> Range<Addr> {
        lsda..self.lsdas.get(self.lsdas.partition_point(|&other| other <= lsda)).copied().unwrap_or(Addr(u64::MAX))
    }

    /// Whether a decoded pointer was null. gimli adds the base even to a pc-relative pointer of zero, which then points
    /// into `.eh_frame` itself.
    fn is_null(&self, pointer: Addr) -> bool {
        pointer == Addr(0) || pointer - self.address < self.bytes.len() as u64
    }

    /// Checks that `.eh_frame_hdr` lists exactly the FDEs of `.eh_frame`, since unwinders find an FDE through it.
    pub fn check_search_table(&self, file: &File<'_>) -> Result<()> {
        let Some(segment) = file.segment(PT_GNU_EH_FRAME) else {
            ensure!(self.entries.is_empty(), "it has no PT_GNU_EH_FRAME segment");
            return Ok(());
        };
        let (start, bases) = (Addr(segment.p_vaddr), self.bases.clone().set_eh_frame_hdr(segment.p_vaddr));
        let bytes = file.read(start..start + segment.p_filesz).unwrap_or_default();
        if bytes.is_empty() && self.entries.is_empty() {
            return Ok(());
        }
        let header = EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).context("its .eh_frame_hdr is malformed")?;
        ensure!(header.eh_frame_ptr() == Pointer::Direct(self.address.0), ".eh_frame_hdr does not lead to .eh_frame");
        let table = header.table();
        let mut listed = table.as_ref().map(|table| table.iter(&bases));
        let mut next = || listed.as_mut().and_then(|listed| listed.next().ok()?);
        for FdeEntry { code, offset } in &self.entries {
            let wanted = [code.start, self.address + *offset as u64].map(|it| Pointer::Direct(it.0));
            ensure!(next() == Some(wanted.into()), ".eh_frame_hdr does not lead to the FDE for {}", code.start);
        }
        ensure!(next().is_none(), ".eh_frame_hdr lists an FDE that .eh_frame lacks");
        Ok(())
    }

    /// The last FDE that starts at or before an address.
    pub fn before(&self, address: Addr) -> Option<&FdeEntry> {
        self.entries[..self.entries.partition_point(|entry| entry.code.start <= address)].last()
    }

    pub fn address_of(&self, entry: &FdeEntry) -> Addr {
        self.address + entry.offset as u64
    }

    pub fn fde(&self, entry: &FdeEntry) -> gimli::Result<Fde<'_>> {
        self.section().fde_from_offset(&self.bases, EhFrameOffset(entry.offset), EhFrame::cie_from_offset)
    }

    pub fn lsda(&self, fde: &Fde<'_>) -> Option<Addr> {
        fde.lsda().map(|pointer| Addr(pointer.pointer())).filter(|&address| !self.is_null(address))
    }

    /// What the CIE says about a frame besides its rows: its flag letters and its return-address column.
    pub fn traits(&self, fde: &Fde<'_>) -> (SmallVec<[u8; 8]>, Register) {
        let letters = augmentation(self.unedited, fde.cie().offset()).filter(|letter| !b"zRLP".contains(letter));
        (letters.collect(), fde.cie().return_address_register())
    }

    /// Whether two FDEs have the same CFI instructions, and so the same rows. This is much quicker than evaluating
    /// them. A false result proves nothing.
    pub fn is_same_program(&self, fde: &Fde<'_>, others: &Self, other: &Fde<'_>) -> bool {
        use CallFrameInstruction::{DefCfaExpression, Expression, ValExpression};
        let (ours, theirs) = (self.section(), others.section());
        let factors = |it: &Fde<'_>| (it.cie().code_alignment_factor(), it.cie().data_alignment_factor());
        let programs = [
            (fde.cie().instructions(&ours, &self.bases), other.cie().instructions(&theirs, &others.bases)),
            (fde.instructions(&ours, &self.bases), other.instructions(&theirs, &others.bases)),
        ];
        let is_same = programs.into_iter().all(|(mut ours, mut theirs)| {
            loop {
                match (ours.next(), theirs.next()) {
                    (Ok(None), Ok(None)) => break true,
                    (Ok(Some(DefCfaExpression { .. } | Expression { .. } | ValExpression { .. })), _) => break false,
                    (Ok(a), Ok(b)) if a == b => {}
                    _ => break false,
                }
            }
        });
        is_same && factors(fde) == factors(other)
    }

    /// Each row of an FDE, with the address from which it applies. The last may start at the FDE's end.
    pub fn rows(&self, fde: &Fde<'_>) -> gimli::Result<Vec<(Addr, Row<'_>)>> {
        let (section, mut context, mut rows) = (self.section(), UnwindContext::<_, Unbounded>::new_in(), Vec::new());
        let mut table = fde.rows(&section, &self.bases, &mut context)?;
        let bytes = |expression: UnwindExpression<usize>| expression.get(&section).map(|it| it.0.slice());
        while let Some(row) = table.next_row()?.filter(|row| row.start_address() <= fde.end_address()) {
            let cfa = match *row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => Rule::Register(register.0, offset),
                CfaRule::Expression(expression) => Rule::Expression(bytes(expression)?),
            };
            let mut registers = SmallVec::<[_; 4]>::new();
            for (register, rule) in row.registers() {
                let rule = match *rule {
                    RegisterRule::Constant(0) => continue,
                    RegisterRule::Constant(value) => Rule::Constant(value),
                    RegisterRule::SameValue => Rule::Same,
                    RegisterRule::Offset(offset) => Rule::At(offset),
                    RegisterRule::ValOffset(offset) => Rule::Is(offset),
                    RegisterRule::Register(other) => Rule::Register(other.0, 0),
                    RegisterRule::Expression(expression) => Rule::AtExpression(bytes(expression)?),
                    RegisterRule::ValExpression(expression) => Rule::Expression(bytes(expression)?),
                    _ => Rule::Undefined,
                };
                registers.push((register.0, rule));
            }
            registers.sort_unstable_by_key(|&(register, _)| register);
            rows.push((Addr(row.start_address()), Row { cfa, registers, args_size: row.saved_args_size() }));
        }
        if rows.iter().any(|(_, row)| row.args_size != 0) {
            self.correct_args_sizes(fde, &mut rows)?;
        }
        Ok(rows)
    }

    /// Recomputes each row's `DW_CFA_GNU_args_size`. gimli saves and restores it with `DW_CFA_remember_state`, and real
    /// unwinders do not.
    fn correct_args_sizes(&self, fde: &Fde<'_>, rows: &mut [(Addr, Row<'_>)]) -> gimli::Result<()> {
        let section = self.section();
        let (mut program, mut size) = (fde.instructions(&section, &self.bases), 0);
        for (_, row) in rows {
            while let Some(instruction) = program.next()? {
                match instruction {
                    CallFrameInstruction::ArgsSize { size: new } => size = new,
                    CallFrameInstruction::AdvanceLoc { .. } | CallFrameInstruction::SetLoc { .. } => break,
                    _ => {}
                }
            }
            row.args_size = size;
        }
        Ok(())
    }
}
