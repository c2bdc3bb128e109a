//! Builds the line program of a new unit, from the rows and the files of several old ones.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::LineEncoding;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::sources::Source;
use crate::base::{Addr, OutAddr, put_uleb};
use crate::emit::dwarf::edit::set_word;
use crate::emit::dwarf::lines::{LineTableRow, LineWriter, Marks, SourcePosition, covering};
use crate::format::debug_sections::Dwarf;
use crate::place::{InlinedCopy, Mapping, RangeIndex};

/// How many operands each standard opcode has.
const OPERAND_COUNTS: [u8; 12] = [0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1];

pub struct LineTable<'a> {
    dwarf: &'a Dwarf<'a>,
    /// The new unit's `DW_AT_comp_dir`, which may be empty.
    folder: &'a [u8],
    folders: IndexSet<Vec<u8>>,
    /// Each file's name, and the number of its folder.
    files: IndexSet<(&'a [u8], usize)>,
    /// The new number of each file, by the index of its unit and its number there.
    numbers: FxHashMap<(usize, u64), u32>,
    /// Ranges of code that do not overlap, each with its rows.
    pieces: Vec<(Range<OutAddr>, Vec<LineTableRow<OutAddr>>)>,
}

pub fn folder_of<'a>(source: &Source<'a>) -> &'a [u8] {
    source.skeleton.comp_dir.unwrap_or_default().slice()
}

/// The parts of `old` that have lines, each with its rows.
fn rows_of<'s>(
    source: &'s Source<'_>,
    old: &'s Range<Addr>,
) -> impl Iterator<Item = (Range<Addr>, impl Iterator<Item = LineTableRow>)> {
    let parts = source.sequences.iter().map(|(all, rows)| (all.start.max(old.start)..all.end.min(old.end), rows));
    parts.filter(|(part, _)| !part.is_empty()).map(|(part, rows)| (part.clone(), covering(rows, &part)))
}

impl<'a> LineTable<'a> {
    pub fn new(dwarf: &'a Dwarf<'a>, folder: &'a [u8]) -> Self {
        let (folders, files, numbers, pieces) = Default::default();
        Self { dwarf, folder, folders, files, numbers, pieces }
    }

    /// The new number of a file of an old unit.
    pub fn file(&mut self, source: &Source<'a>, number: u64) -> Result<u32> {
        if let Some(&known) = self.numbers.get(&(source.index, number)) {
            return Ok(known);
        }
        let header = source.skeleton.line_program.as_ref().context("it has no line program")?.header();
        let file = header.file(number).with_context(|| format!("it has no file {number}"))?;
        let text = |value| anyhow::Ok(self.dwarf.attr_string(&source.skeleton, value)?.slice());
        let name = text(file.path_name())?;
        ensure!(!name.is_empty(), "its file {number} has no name");
        let own = file.directory(header).filter(|_| file.directory_index() != 0).map(text).transpose()?;
        let folder = match (folder_of(source), own.unwrap_or_default()) {
            (base, own) if base == self.folder || base.is_empty() || own.starts_with(b"/") => own.to_vec(),
            (base, own) if own.is_empty() || base.ends_with(b"/") => [base, own].concat(),
            (base, own) => [base, b"/", own].concat(),
        };
        let folder = if folder.is_empty() { 0 } else { self.folders.insert_full(folder).0 + 1 };
        let new = self.files.insert_full((name, folder)).0 as u32 + 1;
        self.numbers.insert((source.index, number), new);
        Ok(new)
    }

    /// The number of a file that stands for source which no unit describes.
    pub fn unknown_file(&mut self) -> u32 {
        self.files.insert_full((b"<unknown>", 0)).0 as u32 + 1
    }

    fn moved(&mut self, source: &Source<'a>, row: LineTableRow, address: OutAddr) -> Result<LineTableRow<OutAddr>> {
        let mut position = row.position;
        position.file = self.file(source, position.file.into())?;
        Ok(LineTableRow { address, position, marks: row.marks })
    }

    /// Adds the rows of a function's own code, old and new.
    pub fn add_function(&mut self, source: &Source<'a>, parts: &[Range<Addr>], code: &RangeIndex) -> Result<()> {
        for remaining in parts.iter().flat_map(|part| code.remains(part)) {
            for (part, rows) in rows_of(source, &remaining) {
                let rows = rows.map(|row| {
                    let marks = if code.is_superseded(row.address) { Marks::default() } else { row.marks };
                    self.moved(source, LineTableRow { marks, ..row }, row.address.in_output())
                });
                let rows = rows.collect::<Result<_>>()?;
                self.pieces.push((part.start.in_output()..part.end.in_output(), rows));
            }
        }
        code.all_mappings().iter().filter(|it| it.call.is_none()).try_for_each(|it| self.add_mapping(source, it))
    }

    fn add_mapping(&mut self, source: &Source<'a>, mapping: &Mapping) -> Result<()> {
        for (part, rows) in rows_of(source, &mapping.old) {
            // An instruction that was encoded afresh gets one row, even if several started within its old bytes.
            let rows = rows.filter(|row| mapping.is_copy || row.address == part.start).map(|row| {
                let marks = match mapping {
                    Mapping { is_own: false, .. } => Marks::default(),
                    // A callee's prologue and epilogue are not those of the function that it now lies in.
                    Mapping { call: Some(_), .. } => {
                        Marks { ends_prologue: false, begins_epilogue: false, ..row.marks }
                    }
                    _ => row.marks,
                };
                self.moved(source, LineTableRow { marks, ..row }, mapping.position(row.address))
            });
            let rows = rows.collect::<Result<_>>()?;
            self.pieces.push((mapping.position(part.start)..mapping.position(part.end), rows));
        }
        Ok(())
    }

    /// Adds the rows of an inlined callee whose entry was at `entry`, and returns the position of its call.
    pub fn add_copy(
        &mut self,
        [caller, callee]: [Option<&Source<'a>>; 2],
        copy: &InlinedCopy,
        entry: Addr,
    ) -> Result<Option<SourcePosition>> {
        let (start, first_piece) = (copy.code.entry(entry).context("inlined code has no entry")?, self.pieces.len());
        let at_start = |table: &mut Self, source: Option<&Source<'a>>, old: Addr| {
            let (Some(source), old) = (source, old..old + 1) else { return Ok(Vec::new()) };
            rows_of(source, &old).take(1).flat_map(|it| it.1).map(|row| table.moved(source, row, start)).collect()
        };
        let (mut leading, opening): (Vec<_>, Vec<_>) =
            (at_start(self, caller, copy.call.start)?, at_start(self, callee, entry)?);
        let call = leading.last().map(|row| row.position);
        match callee.filter(|_| !opening.is_empty()) {
            Some(callee) => copy.code.all_mappings().iter().try_for_each(|it| self.add_mapping(callee, it))?,
            // gdb's `next` stops in code that has no line, so such a callee takes the line of its call.
            None => {
                for (position, mapping) in
                    call.iter().flat_map(|&it| std::iter::repeat(it).zip(copy.code.all_mappings()))
                {
                    let row = LineTableRow { address: mapping.new.start, position, marks: Marks::default() };
                    self.pieces.push((mapping.new.clone(), vec![row]));
                }
            }
        }
        // The statements that started at the call, or at a landing pad that only a call needs, now start at the copy.
        let is_entry_copied = copy.code.mappings(&(entry..entry + 1)).any(|it| it.new.start == start);
        let statement = Marks { starts_statement: true, ..Marks::default() };
        let opening = opening.into_iter().filter(|row| !is_entry_copied && row.marks.starts_statement);
        leading.extend(opening.map(|row| LineTableRow { marks: statement, ..row }));
        if let Some((_, rows)) = self.pieces[first_piece..].iter_mut().find(|it| it.0.start == start) {
            rows.splice(..0, leading.into_iter().filter(|row| row.marks != Marks::default()));
        }
        Ok(call)
    }

    /// Encodes it as DWARF 4, which a unit of either version may refer to.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        let (encoding, opcode_base) = (LineEncoding::default(), OPERAND_COUNTS.len() as u8 + 1);
        // The length, the version, the length of the rest of the header, and then the encoding.
        let mut header = vec![0, 0, 0, 0, 4, 0, 0, 0, 0, 0];
        header.extend([encoding.minimum_instruction_length, encoding.maximum_operations_per_instruction]);
        header.extend([encoding.default_is_stmt.into(), encoding.line_base as u8, encoding.line_range, opcode_base]);
        header.extend(OPERAND_COUNTS);
        header.extend(self.folders.iter().flat_map(|folder| folder.iter().chain(&[0])).chain(&[0]));
        for &(name, folder) in &self.files {
            header.extend(name.iter().chain(&[0]));
            // The file's time and size are unknown.
            [folder as u64, 0, 0].iter().for_each(|&it| put_uleb(&mut header, it));
        }
        header.push(0);
        let length = header.len() - 10;
        set_word(&mut header, 6, length)?;

        let (mut writer, mut end) = (LineWriter::new(header, encoding, opcode_base), OutAddr(0));
        self.pieces.sort_by_key(|piece| piece.0.start);
        for (range, rows) in self.pieces {
            if range.start != end {
                writer.end_sequence(end);
            }
            rows.into_iter().for_each(|row| writer.row(row));
            end = range.end;
        }
        writer.end_sequence(end);
        writer.finish(gimli::Format::Dwarf32)
    }
}
