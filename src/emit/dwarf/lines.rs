//! Writes a unit's new line program: its old header, its old rows, and rows for the new code.
//!
//! A debugger puts a line's breakpoint at the lowest address, in each scope, whose row has `is_stmt` set. Old code lies
//! below new code, so it would get the breakpoint and never hit it. The old rows of a moved function therefore keep
//! their lines, but lose `is_stmt`.

use std::ops::Range;

use anyhow::{Result, ensure};
use gimli::constants::*;
use gimli::{ColumnType, Format, IncompleteLineProgram, LineEncoding, LineProgramHeader, LineRow, Section};

use super::Reader;
use super::edit::set_length;
use crate::base::{Addr, OutAddr, put_sleb, put_uleb};
use crate::format::debug_sections::Dwarf;
use crate::place::{Mapping, RangeIndex};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LineTableRow<A = Addr> {
    pub address: A,
    pub position: SourcePosition,
    pub marks: Marks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SourcePosition {
    pub file: u32,
    pub line: u32,
    pub column: u32,
    discriminator: u32,
}

/// The flags of a row that tell a debugger where it may stop.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub struct Marks {
    pub starts_statement: bool,
    pub ends_prologue: bool,
    pub begins_epilogue: bool,
}

/// A range of old code that has a new copy, and the indices of the rows of the sequence that covers it.
struct MovedRange<'a> {
    piece: &'a Mapping,
    old: Range<Addr>,
    rows: Range<usize>,
}

impl LineTableRow {
    pub fn of(row: &LineRow) -> Self {
        let column = match row.column() {
            ColumnType::LeftEdge => 0,
            ColumnType::Column(column) => column.get() as u32,
        };
        let (file, line) = (row.file_index() as u32, row.line().map_or(0, |line| line.get() as u32));
        let marks = Marks {
            starts_statement: row.is_stmt(),
            ends_prologue: row.prologue_end(),
            begins_epilogue: row.epilogue_begin(),
        };
        Self {
            address: Addr(row.address()),
            position: SourcePosition { file, line, column, discriminator: row.discriminator() as u32 },
            marks,
        }
    }
}

/// Where a line program is in its section, with its header.
pub fn extent(header: &LineProgramHeader<Reader<'_>>) -> Range<usize> {
    let start = header.offset().0;
    start..start + usize::from(header.format().initial_length_size()) + header.unit_length()
}

pub fn rewrite(
    dwarf: &Dwarf<'_>,
    program: IncompleteLineProgram<Reader<'_>>,
    addresses: &RangeIndex,
) -> Result<Vec<u8>> {
    rewrite_with(dwarf, program, |writer, rows, old| {
        writer.old_sequence(rows, old, addresses);
        addresses.mappings(old).collect()
    })
}

/// `sequence` is given the rows and the range of each old sequence. It writes what is to remain of that, and returns the
/// new code that gets its rows from it.
pub fn rewrite_with<'m>(
    dwarf: &Dwarf<'_>,
    program: IncompleteLineProgram<Reader<'_>>,
    sequence: impl Fn(&mut LineWriter, &[LineTableRow], &Range<Addr>) -> Vec<&'m Mapping>,
) -> Result<Vec<u8>> {
    let header = program.header();
    ensure!(header.opcode_base() >= 10, "its header is of an unknown kind");
    let (all, format) = (extent(header), header.format());
    let bytes = dwarf.debug_line.reader().slice()[all.start..all.end - header.raw_program_buf().len()].to_vec();
    let (encoding, opcode_base, files) = (header.line_encoding(), header.opcode_base(), header.file_names().len());
    let mut writer = LineWriter::new(bytes, encoding, opcode_base);

    let (mut reader, mut rows, mut parts, mut first) = (program.rows(), Vec::<LineTableRow>::new(), Vec::new(), 0);
    while let Some((_, row)) = reader.next_row()? {
        if !row.end_sequence() {
            rows.push(LineTableRow::of(row));
        } else if let Some(start) = rows.get(first) {
            let (old, own) = (start.address..Addr(row.address()), first..rows.len());
            parts.extend(sequence(&mut writer, &rows[own.clone()], &old).into_iter().map(|piece| {
                let old = old.start.max(piece.old.start)..old.end.min(piece.old.end);
                MovedRange { piece, old, rows: own.clone() }
            }));
            first = rows.len();
        }
    }
    ensure!(reader.header().file_names().len() == files, "it defines files as it goes");

    parts.sort_unstable_by_key(|part| part.piece.position(part.old.start));
    let mut end = OutAddr(0);
    for MovedRange { piece, old, rows: own } in parts {
        let new = piece.position(old.start)..piece.position(old.end);
        if new.start != end {
            writer.end_sequence(end);
        }
        // An instruction that was encoded afresh gets one row, even if several started within its old bytes.
        let old = if piece.is_copy { old } else { old.start..old.start + 1 };
        for row in covering(&rows[own], &old) {
            let marks = if piece.is_own { row.marks } else { Marks::default() };
            writer.row(LineTableRow { address: piece.position(row.address), marks, position: row.position });
        }
        end = new.end;
    }
    writer.end_sequence(end);
    writer.finish(format)
}

/// The rows that cover `range`. If none starts exactly at its start, the row before is repeated there, without its
/// flags.
pub fn covering<'a>(rows: &'a [LineTableRow], range: &Range<Addr>) -> impl Iterator<Item = LineTableRow> + use<'a> {
    let (before, rest) = rows.split_at(rows.partition_point(|row| row.address < range.start));
    let inherited = before.last().filter(|_| rest.first().is_none_or(|row| row.address > range.start));
    let (inherited, end) =
        (inherited.map(|&row| LineTableRow { address: range.start, marks: Marks::default(), ..row }), range.end);
    inherited.into_iter().chain(rest.iter().copied().take_while(move |row| row.address < end))
}

pub struct LineWriter {
    bytes: Vec<u8>,
    encoding: LineEncoding,
    opcode_base: u8,
    /// The last row of the open sequence.
    last: Option<LineTableRow<OutAddr>>,
}

impl LineWriter {
    /// `header` must give the same encoding and opcode base. Its length is filled in at the end.
    pub fn new(header: Vec<u8>, encoding: LineEncoding, opcode_base: u8) -> Self {
        Self { bytes: header, encoding, opcode_base, last: None }
    }

    pub fn finish(mut self, format: Format) -> Result<Vec<u8>> {
        set_length(&mut self.bytes, format)?;
        Ok(self.bytes)
    }

    /// Writes the rows of what remains of a range of old code.
    pub fn old_sequence(&mut self, rows: &[LineTableRow], range: &Range<Addr>, addresses: &RangeIndex) {
        let has_changed = addresses.has_changed(range);
        let in_output = |LineTableRow { address, position, marks }: LineTableRow| {
            let is_superseded = has_changed && addresses.is_superseded(address);
            LineTableRow {
                address: address.in_output(),
                position,
                marks: if is_superseded { Marks::default() } else { marks },
            }
        };
        for part in addresses.remains(range).filter(|_| !addresses.is_discarded(range)) {
            covering(rows, &part).for_each(|row| self.row(in_output(row)));
            self.end_sequence(part.end.in_output());
        }
    }

    fn extended(&mut self, opcode: gimli::DwLne, operand: &[u8]) {
        self.bytes.extend([0, 1 + operand.len() as u8, opcode.0].iter().chain(operand));
    }

    fn set(&mut self, opcode: gimli::DwLns, value: u64) {
        self.bytes.push(opcode.0);
        put_uleb(&mut self.bytes, value);
    }

    /// The advance to `address` from the last row, in units of the minimum instruction length. If there is no such
    /// advance, sets the address outright and returns 0.
    fn steps_to(&mut self, address: OutAddr) -> u64 {
        let step = u64::from(self.encoding.minimum_instruction_length);
        match self.last.filter(|last| last.address <= address).map(|last| address - last.address) {
            Some(distance) if distance % step == 0 => distance / step,
            _ => {
                self.extended(DW_LNE_set_address, &address.0.to_le_bytes());
                0
            }
        }
    }

    pub fn row(&mut self, row: LineTableRow<OutAddr>) {
        if self.last.is_some_and(|last| last.position == row.position && row.marks == Marks::default()) {
            return;
        }
        let mut steps = self.steps_to(row.address);
        let initial = (SourcePosition { file: 1, line: 1, column: 0, discriminator: 0 }, self.encoding.default_is_stmt);
        let (before, was_statement) = self.last.map_or(initial, |last| (last.position, last.marks.starts_statement));
        let LineTableRow { position, marks, .. } = row;
        for (opcode, old, new) in
            [(DW_LNS_set_file, before.file, position.file), (DW_LNS_set_column, before.column, position.column)]
        {
            if old != new {
                self.set(opcode, new.into());
            }
        }
        if position.discriminator != 0 {
            self.extended(
                DW_LNE_set_discriminator,
                gimli::leb128::write::Leb128::unsigned(position.discriminator.into()).bytes(),
            );
        }
        let flags = [
            (DW_LNS_negate_stmt, marks.starts_statement != was_statement),
            (DW_LNS_set_prologue_end, marks.ends_prologue),
            (DW_LNS_set_epilogue_begin, marks.begins_epilogue),
        ];
        self.bytes.extend(flags.iter().filter(|flag| flag.1).map(|flag| flag.0.0));

        let mut lines = i64::from(position.line) - i64::from(before.line);
        if self.special(lines, 0).is_none() && lines != 0 {
            self.bytes.push(DW_LNS_advance_line.0);
            put_sleb(&mut self.bytes, std::mem::take(&mut lines));
        }
        if self.special(lines, steps).is_none() && steps != 0 {
            self.set(DW_LNS_advance_pc, std::mem::take(&mut steps));
        }
        self.bytes.push(self.special(lines, steps).unwrap_or(DW_LNS_copy.0));
        self.last = Some(row);
    }

    /// The special opcode that advances the line and the address by these amounts and adds a row, if there is one.
    fn special(&self, lines: i64, steps: u64) -> Option<u8> {
        let range = u64::from(self.encoding.line_range);
        let lines = u64::try_from(lines - i64::from(self.encoding.line_base)).ok().filter(|&lines| lines < range)?;
        u8::try_from(steps.checked_mul(range)?.checked_add(lines + u64::from(self.opcode_base))?).ok()
    }

    pub fn end_sequence(&mut self, end: OutAddr) {
        if self.last.is_some() {
            let steps = self.steps_to(end);
            self.set(DW_LNS_advance_pc, steps);
            self.extended(DW_LNE_end_sequence, &[]);
            self.last = None;
        }
    }
}
