//! Tables in the file whose entries name instructions, such as a tracer's list of places to patch.
//!
//! An entry is not a pointer: nothing jumps to it or compares it, but it must go on naming the same instruction after
//! that has moved. The survey records each entry as [`How::Listed`](super::survey::How::Listed), and all later phases
//! treat the entries alike:
//!
//! - The instruction is kept, even if it is a no-op, and runs in one place only. So its function is not inlined or
//!   folded, and leaves no blocks behind in the old code.
//! - The entry is rewritten with the instruction's new address.
//!
//! Whatever differs from one kind of table to the next is in this file.

use super::elf::{Section, notes};
use crate::base::Addr;
use crate::ir::Obstacle;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SideTable {
    /// The no-ops that `-fpatchable-function-entry` puts at the start of each function, for a tracer to overwrite.
    TracingPads,
    /// Static tracepoints (USDT probes). Each is a no-op, and a SystemTap note gives its address.
    Probes,
}

/// An entry that no relocation describes, so that only the format of its section shows where it is.
pub struct ParsedEntry {
    pub table: SideTable,
    /// Where the 64-bit address is stored, from the start of the section.
    pub offset: usize,
    pub instruction: Addr,
}

impl SideTable {
    /// The kind of table that a section is, if each relocated word in it is an entry.
    pub fn of_relocated_words(section: &Section<'_>) -> Option<Self> {
        (section.name == b"__patchable_function_entries").then_some(Self::TracingPads)
    }

    /// The entries of a section that must be parsed to find them.
    pub fn parse<'a>(section: &Section<'a>) -> impl Iterator<Item = ParsedEntry> + use<'a> {
        notes(section).filter(|note| note.owner == b"stapsdt").filter_map(|note| {
            let instruction = Addr(u64::from_le_bytes(*note.contents.first_chunk()?));
            Some(ParsedEntry { table: Self::Probes, offset: note.offset, instruction })
        })
    }

    /// Whether entries are found by their relocations, and not by [`SideTable::parse`].
    pub fn has_relocations(self) -> bool {
        match self {
            Self::TracingPads => true,
            Self::Probes => false,
        }
    }

    /// Why a function cannot move if an entry names anything but the no-ops that it starts with. `None` if an entry
    /// may name any instruction.
    pub fn obstacle_outside_prefix(self) -> Option<Obstacle> {
        match self {
            Self::TracingPads => Some(Obstacle::TracingPad),
            Self::Probes => None,
        }
    }

    /// Whether `-use-old-text` must leave the old code of a listed function alone. The program itself can read the
    /// table of tracing pads and write to what it names, and only a debugger reads the probes.
    pub fn keeps_old_code(self) -> bool {
        match self {
            Self::TracingPads => true,
            Self::Probes => false,
        }
    }
}
