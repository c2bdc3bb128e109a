//! Prints a unit's blocks, counts and unwind rows.

use std::fmt::{self, Write as _};

use capstone::Capstone;
use gimli::Register;

use crate::arch::Arch;
use crate::base::Addr;
use crate::base::UnitId;
use crate::format::unwind::row::{Cfa, Rule};
use crate::ir::Frame;
use crate::ir::cfg::{Block, Cfg, Dest, Edge, EntryKind, Exit};
use crate::program::Program;

pub fn print_cfg(program: Program<'_>, unit: UnitId, cfg: &Cfg, entries: u64) -> String {
    let mut printer = Printer { program, cfg, disassembler: program.arch.disassembler().ok(), text: String::new() };
    // Writing to a string cannot fail.
    let _ = printer.unit(unit, entries);
    printer.text
}

struct Printer<'a> {
    program: Program<'a>,
    cfg: &'a Cfg,
    disassembler: Option<Capstone>,
    text: String,
}

impl Printer<'_> {
    fn unit(&mut self, unit: UnitId, entries: u64) -> fmt::Result {
        let (program, cfg) = (self.program, self.cfg);
        let name = program.name(unit);
        writeln!(
            self.text,
            "Function {name:?} at {}: {} blocks, entered {entries} times",
            program.entry(unit),
            cfg.blocks.len()
        )?;
        for &part in &program.survey.units.parts(unit)[1..] {
            writeln!(
                self.text,
                "  with its cold part {:?} at {}",
                program.names.display(part),
                program.functions.get(part).start
            )?;
        }
        for (id, block) in cfg.ids().zip(&cfg.blocks) {
            let entry_kind = match block.entry_kind {
                EntryKind::None => "",
                EntryKind::LandingPad => ", landing pad",
                EntryKind::Open => ", entry",
            };
            writeln!(self.text, "\n.B{}: count {}{entry_kind}", id.0, block.count)?;
            self.instructions(block)?;
            let computed = cfg.implicit.iter().filter(|(from, _)| *from == id).map(|(_, edge)| edge);
            let edges: Vec<_> = cfg.edges(block).iter().chain(computed).map(|edge| self.edge(edge)).collect();
            if let Exit::Table(table) = block.exit {
                let table = &cfg.tables[table as usize];
                let guard = if table.dispatch.guard.is_some() { ", index checked" } else { "" };
                writeln!(
                    self.text,
                    "  jump table at {}: {} entries{guard}",
                    table.dispatch.table,
                    table.entries.len()
                )?;
            }
            if !edges.is_empty() {
                writeln!(self.text, "  successors: {}", edges.join(", "))?;
            }
        }
        Ok(())
    }

    fn edge(&self, edge: &Edge) -> String {
        match edge.to {
            Dest::Block(block) => format!(".B{} ({})", block.0, edge.count),
            Dest::Outside(address) => format!("{address} ({})", edge.count),
        }
    }

    fn instructions(&mut self, block: &Block) -> fmt::Result {
        let (program, mut insns, mut last_row) = (self.program, Vec::new(), String::new());
        program.arch.decode(program.image.code(block.start..block.end()), block.start, &mut insns);
        for insn in insns {
            if let Some(row) = self
                .cfg
                .frame
                .as_ref()
                .map(|frame| describe_row(frame, insn.addr, program.arch))
                .filter(|row| *row != last_row)
            {
                writeln!(self.text, "    ; unwind: {row}")?;
                last_row = row;
            }
            let bytes = program.image.code(insn.addr..insn.end());
            let decoded = self.disassembler.as_ref().and_then(|capstone| capstone.disasm_all(bytes, insn.addr.0).ok());
            let parts = decoded
                .iter()
                .flat_map(|all| all.iter())
                .map(|one| format!("{} {}", one.mnemonic().unwrap_or("?"), one.op_str().unwrap_or("")));
            let text = parts.collect::<Vec<_>>().join("; ");
            write!(
                self.text,
                "    {:x}:  {}",
                insn.addr.0,
                if text.is_empty() { format!("{bytes:02x?}") } else { text.trim_end().to_owned() }
            )?;
            if let Some(callee) = program.functions.starting_at(insn.target).filter(|_| insn.is_direct()) {
                write!(self.text, "  ; {}", program.names.display(callee).escape_debug())?;
            }
            if let Some(pad) = self
                .cfg
                .frame
                .iter()
                .flat_map(|frame| frame.pads_within(insn.addr..insn.end()))
                .next()
                .filter(|_| insn.is_call())
            {
                write!(self.text, "  ; landing pad {pad}")?;
            }
            writeln!(self.text)?;
        }
        Ok(())
    }
}

/// The row at an address, for people.
fn describe_row(frame: &Frame, address: Addr, arch: &dyn Arch) -> String {
    let name =
        |register: Register| arch.register_name(register).map_or_else(|| format!("r{}", register.0), str::to_lowercase);
    let row = frame.rows[frame.row_index(address)].1;
    let mut text = match row.cfa {
        Cfa::Register(register, offset) => format!("cfa={}{offset:+}", name(register)),
        Cfa::Expression(id) => format!("cfa=expr{:02x?}", frame.pool.expression(id)),
    };
    for &(register, rule) in frame.pool.rules(row.rules) {
        let place = match rule {
            Rule::Undefined => "undefined".to_owned(),
            Rule::Same => "same".to_owned(),
            Rule::Offset(offset) => format!("[cfa{offset:+}]"),
            Rule::ValueOffset(offset) => format!("cfa{offset:+}"),
            Rule::Register(other) => name(other),
            Rule::Expression(id) => format!("[expr{:02x?}]", frame.pool.expression(id)),
            Rule::ValueExpression(id) => format!("expr{:02x?}", frame.pool.expression(id)),
        };
        let _ = write!(text, " {}={place}", name(register));
    }
    if row.args_size != 0 {
        let _ = write!(text, " args={}", row.args_size);
    }
    text + if row.signed { " signed" } else { "" }
}
