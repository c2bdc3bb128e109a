//! Lists the small changes to an output that alter what it does. It learns where things are from objdump.

use std::collections::BTreeMap;
use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSegment};

use crate::harness::{Arch, Elf, Program};

#[derive(Debug)]
pub struct Mutation {
    /// The instruction or field that changes.
    pub address: u64,
    offset: usize,
    flipped: u8,
}

impl Mutation {
    pub fn applied_to(&self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        bytes[self.offset] ^= self.flipped;
        bytes
    }
}

struct Instruction {
    len: u64,
    text: String,
}

impl Instruction {
    fn is(&self, names: &[&str]) -> bool {
        self.text.split_whitespace().any(|word| names.contains(&word))
    }

    fn is_idle(&self) -> bool {
        self.text.contains("nop") || self.text.ends_with("%ax,%ax") || self.is(&["endbr64", "bti"])
    }

    /// The address that objdump has worked out, and names.
    fn target(&self) -> Option<u64> {
        u64::from_str_radix(self.text.split_once(" <")?.0.rsplit([' ', '\t', ',']).next()?, 16).ok()
    }

    fn kind(&self) -> &'static str {
        let is_transfer = ["j", "b", "cb", "tb"].iter().any(|start| self.text.starts_with(start));
        match self.target() {
            _ if self.is_idle() => "no-op",
            Some(_) if self.text.contains('*') => "operand",
            Some(_) if self.is(&["call", "bl", "jal", "jalr"]) => "call target",
            Some(_) if is_transfer => "branch target",
            Some(_) => "operand",
            None => "instruction",
        }
    }
}

pub struct Mutator<'a> {
    program: &'a Program<'a>,
    elf: &'a Elf,
    listing: BTreeMap<u64, Instruction>,
}

fn parse(elf: &Elf) -> ElfFile64<'_> {
    ElfFile64::parse(elf.bytes.as_slice()).unwrap()
}

pub fn file_range(elf: &Elf, section: &str) -> Range<usize> {
    let (start, len) = parse(elf).section_by_name(section).unwrap().file_range().unwrap();
    start as usize..(start + len) as usize
}

/// Where a section's header is in the file.
pub fn section_header(elf: &Elf, section: &str) -> usize {
    let file = parse(elf);
    file.elf_header().e_shoff.get(file.endian()) as usize + 64 * file.section_by_name(section).unwrap().index().0
}

fn disassemble(program: &Program, arguments: &str) -> BTreeMap<u64, Instruction> {
    let listing = program.shell(&format!("${{CROSS}}objdump -dwz {arguments}")).stdout;
    let instructions = listing.lines().filter_map(|line| {
        let (address, rest) = line.trim().split_once(":\t")?;
        let (bytes, text) = rest.split_once('\t')?;
        let len = bytes.replace(' ', "").len() as u64 / 2;
        Some((u64::from_str_radix(address, 16).ok()?, Instruction { len, text: text.into() }))
    });
    instructions.collect()
}

impl<'a> Mutator<'a> {
    pub fn new(program: &'a Program, file: &str, elf: &'a Elf) -> Self {
        Self { program, elf, listing: disassemble(program, file) }
    }

    pub fn all(&self, kind: &str) -> Vec<Mutation> {
        let every_bit = |address| (address, 0..8);
        let fields: Vec<_> = match kind {
            "table entry" => {
                // Zeros pad a table to a multiple of eight bytes.
                let entries = self.elf.section(".rodata.tables").step_by(4).filter(|&at| self.word(at) != 0);
                entries.map(|address| (address, 0..32)).collect()
            }
            "unwind row" => self.new_fdes().flat_map(|fde| self.rules(fde)).map(|address| (address, 0..3)).collect(),
            "landing pad" => self.new_fdes().flat_map(|fde| self.pads(fde)).map(|address| (address, 0..7)).collect(),
            "old byte" => {
                [".rodata", ".data", ".rela.dyn"].iter().flat_map(|it| self.elf.section(it)).map(every_bit).collect()
            }
            _ => self.instructions(kind),
        };
        let flips = fields.into_iter().flat_map(|(address, bits)| {
            let offset = self.offset(address);
            bits.map(move |bit: usize| Mutation { address, offset: offset + bit / 8, flipped: 1 << (bit % 8) })
        });
        flips.collect()
    }

    /// Whether a changed jump or call still gets to the same instruction, by way of other jumps and no-ops.
    pub fn is_harmless(&self, mutation: &Mutation, mutant: &str) -> bool {
        let at = mutation.address;
        let Some(before) = self.listing.get(&at).filter(|it| it.kind().ends_with("target")) else { return false };
        let after = disassemble(self.program, &format!("--start-address={at} --stop-address={} {mutant}", at + 8));
        let settle = |instruction: &Instruction| {
            let path = std::iter::successors(instruction.target(), |address| match self.listing.get(address)? {
                it if it.is_idle() => Some(address + it.len),
                it => it.target().filter(|_| it.is(&["jmp", "b", "j"])),
            });
            path.take(100).last()
        };
        settle(before) == settle(&after[&at])
    }

    /// Each moved instruction of a kind, with the bits to change in it.
    fn instructions(&self, kind: &str) -> Vec<(u64, Range<usize>)> {
        // Only a symbol tells code from the traps between functions.
        let symbols = self.program.shell("${CROSS}nm -S --defined-only output").stdout;
        let ranges = symbols.lines().filter_map(|line| {
            let [start, size, _, _] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            let [start, size] = [start, size].map(|number| u64::from_str_radix(number, 16).unwrap());
            (start >= self.elf.section(".text").start).then_some(start..start + size)
        });
        let moved = ranges.flat_map(|range| self.listing.range(range)).filter(|(_, it)| it.kind() == kind);
        let fields = moved.map(|(&address, instruction)| {
            let end = 8 * instruction.len as usize;
            let bits = match (self.program.arch, instruction.len) {
                _ if !kind.ends_with("target") => 0..end,
                (Arch::X86_64, ..=3) => end - 8..end,
                (Arch::X86_64, _) => end - 32..end,
                (Arch::AArch64, _) => 5..19,
                (Arch::RiscV64, 2) => 2..7,
                (Arch::RiscV64, _) => 25..32,
            };
            (address, bits)
        });
        fields.collect()
    }

    fn offset(&self, address: u64) -> usize {
        let file = parse(self.elf);
        let segment = file.segments().find(|it| (it.address()..it.address() + it.size()).contains(&address)).unwrap();
        (segment.file_range().0 + address - segment.address()) as usize
    }

    fn byte(&self, address: u64) -> u8 {
        self.elf.bytes[self.offset(address)]
    }

    fn word(&self, address: u64) -> i64 {
        i32::from_le_bytes(*self.elf.bytes[self.offset(address)..].first_chunk().unwrap()).into()
    }

    /// Reads a LEB128 number.
    fn number(&self, at: &mut u64) -> u64 {
        let len = (*at..).position(|address| self.byte(address) < 0x80).unwrap() as u64 + 1;
        *at += len;
        (*at - len..*at).rev().fold(0, |value, address| value << 7 | u64::from(self.byte(address) & 0x7f))
    }

    /// The FDEs that follow the copy of the original's, each from its augmentation data on.
    fn new_fdes(&self) -> impl Iterator<Item = Range<u64>> {
        let (start, old) = (self.elf.section(".eh_frame").start, self.elf.section(".bolt.org.eh_frame"));
        let entry = |at: u64| Some(at..at + 4 + self.word(at) as u64).filter(|_| self.word(at) != 0);
        let entries = std::iter::successors(entry(start), move |last| entry(last.end));
        entries.filter(move |it| it.end > start + (old.end - old.start)).map(|it| it.start + 16..it.end)
    }

    /// The bytes that hold a distance, a register or an offset, as far as the instructions are common ones.
    fn rules(&self, fde: Range<u64>) -> Vec<u64> {
        let (mut at, mut found) = (fde.start + 1 + u64::from(self.byte(fde.start)), Vec::new());
        while at < fde.end {
            let (holds_operand, operands) = match self.byte(at) {
                0x40..0x80 | 0xc0.. => (true, 0),
                0x80..0xc0 => (true, 1),
                0x0d | 0x0e => (false, 1),
                0x0c => (false, 2),
                _ => break,
            };
            found.extend(holds_operand.then_some(at));
            at += 1;
            for _ in 0..operands {
                found.push(at);
                self.number(&mut at);
            }
        }
        found
    }

    /// The first byte of each landing pad in an FDE's exception table.
    fn pads(&self, fde: Range<u64>) -> Vec<u64> {
        const OMITTED: u8 = 0xff;
        if self.byte(fde.start) == 0 || self.word(fde.start + 1) == 0 {
            return Vec::new();
        }
        let mut at = (fde.start + 1).wrapping_add_signed(self.word(fde.start + 1));
        at += if self.byte(at) == OMITTED { 2 } else { 6 };
        if self.byte(at - 1) != OMITTED {
            self.number(&mut at);
        }
        at += 1;
        let (size, mut found) = (self.number(&mut at), Vec::new());
        let end = at + size;
        while at < end {
            let [_, _, pad, _] = [(); 4].map(|()| (at, self.number(&mut at)));
            found.extend((pad.1 != 0).then_some(pad.0));
        }
        found
    }
}
