//! Writes the smallest ELF executable that holds a unit test's program.

use std::ops::Range;

use gimli::write::{
    Address, CallFrameInstruction, CommonInformationEntry, EhFrame, EndianVec, FrameDescriptionEntry, FrameTable,
};
use object::elf::{self, SectionType};

use crate::arch::testing::{Dialect, Name};
use crate::base::Addr;

/// The file is one segment at this address, and each loaded section has a page of its own.
const BASE: Addr = Addr(0x40_0000);
pub const TEXT: Addr = Addr(0x40_1000);
pub const RODATA: Addr = Addr(0x40_2000);
const EH_FRAME: Addr = Addr(0x40_3000);
const DATA: Addr = Addr(0x40_4000);

/// The indices of the sections that others refer to.
const TEXT_INDEX: u64 = 1;
const DATA_INDEX: u64 = 4;
const SYMTAB_INDEX: u64 = 5;
const STRTAB_INDEX: u64 = 6;

const FILE_HEADER_SIZE: u64 = 64;
const PROGRAM_HEADER_SIZE: u64 = 56;
const SECTION_HEADER_SIZE: u64 = 64;
/// The size of a symbol, and of a relocation.
const ENTRY_SIZE: u64 = 24;

pub struct Contents {
    pub text: Vec<u8>,
    pub rodata: Vec<u8>,
    /// The words of `.data`, which all point into `.text`.
    pub pointers: Vec<Addr>,
    pub functions: Vec<Defined>,
    pub has_relocations: bool,
}

pub struct Defined {
    pub name: Name,
    pub range: Range<Addr>,
    pub has_unwind_info: bool,
}

struct Section {
    name: &'static str,
    kind: SectionType,
    flags: u64,
    /// `None` if it is not loaded.
    address: Option<Addr>,
    link: u64,
    info: u64,
    data: Vec<u8>,
}

/// A little-endian record. Each field is a value and its width in bytes.
fn record(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, width)| value.to_le_bytes().into_iter().take(width)).collect()
}

/// Adds a name to a string table, and gives its offset.
fn add_string(table: &mut Vec<u8>, name: &str) -> u64 {
    let offset = table.len() as u64;
    table.extend(name.bytes().chain([0]));
    offset
}

pub fn write(dialect: Dialect, contents: &Contents) -> Vec<u8> {
    // One table holds the names of both the symbols and the sections.
    let mut strings = vec![0];
    let mut sections = sections(dialect, contents, &mut strings);
    let names: Vec<_> = sections.iter().map(|section| add_string(&mut strings, section.name)).collect();
    sections[STRTAB_INDEX as usize - 1].data = strings;

    let mut file = Vec::new();
    let mut headers = vec![0; SECTION_HEADER_SIZE as usize];
    let mut loaded_size = 0;
    for (section, name) in sections.iter().zip(names) {
        let size = section.data.len() as u64;
        let offset = section.address.map_or((file.len() as u64).next_multiple_of(8), |address| address - BASE);
        assert!(offset >= file.len() as u64, "the section before {} is larger than a page", section.name);
        file.resize(offset as usize, 0);
        file.extend(&section.data);
        if section.address.is_some() {
            loaded_size = offset + size;
        }
        let address = section.address.unwrap_or_default().0;
        let entry_size = if [elf::SHT_SYMTAB, elf::SHT_RELA].contains(&section.kind) { ENTRY_SIZE } else { 0 };
        headers.extend(record(&[(name, 4), (section.kind.0.into(), 4), (section.flags, 8), (address, 8), (offset, 8)]));
        headers.extend(record(&[(size, 8), (section.link, 4), (section.info, 4), (8, 8), (entry_size, 8)]));
    }
    let headers_offset = file.len().next_multiple_of(8);
    file.resize(headers_offset, 0);
    file.extend(headers);

    let machine = dialect.arch.facts().machine.0.into();
    let permissions = (elf::PF_R | elf::PF_W | elf::PF_X).0.into();
    let start = [
        // 64 bits, little-endian, version 1.
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
        // The type, the machine, the version, and no entry point.
        record(&[(elf::ET_EXEC.0.into(), 2), (machine, 2), (1, 4), (0, 8)]),
        // Where the two tables of headers are, no flags, and this header's size.
        record(&[(FILE_HEADER_SIZE, 8), (headers_offset as u64, 8), (0, 4), (FILE_HEADER_SIZE, 2)]),
        record(&[(PROGRAM_HEADER_SIZE, 2), (1, 2)]),
        record(&[(SECTION_HEADER_SIZE, 2), (sections.len() as u64 + 1, 2), (STRTAB_INDEX, 2)]),
        // The program header.
        record(&[(elf::PT_LOAD.0.into(), 4), (permissions, 4), (0, 8), (BASE.0, 8), (BASE.0, 8)]),
        record(&[(loaded_size, 8), (loaded_size, 8), (TEXT - BASE, 8)]),
    ]
    .concat();
    file[..start.len()].copy_from_slice(&start);
    file
}

/// Every section but the null one. The string table is left empty.
fn sections(dialect: Dialect, contents: &Contents, strings: &mut Vec<u8>) -> Vec<Section> {
    let loaded = |name, flags: u64, address, data| Section {
        name,
        kind: elf::SHT_PROGBITS,
        flags: elf::SHF_ALLOC.0 | flags,
        address: Some(address),
        link: 0,
        info: 0,
        data,
    };
    let table = |name, kind, link, info, data| Section { name, kind, flags: 0, address: None, link, info, data };

    let mut symbols = vec![0; ENTRY_SIZE as usize];
    for Defined { name, range, .. } in &contents.functions {
        let info = (elf::STB_GLOBAL.0 << 4 | elf::STT_FUNC.0).into();
        symbols.extend(record(&[(add_string(strings, name), 4), (info, 1), (0, 1), (TEXT_INDEX, 2)]));
        symbols.extend(record(&[(range.start.0, 8), (range.end - range.start, 8)]));
    }
    let (mut data, mut relocations) = (Vec::new(), Vec::new());
    for &target in &contents.pointers {
        // Symbols count from 1, so this is the symbol of the function that holds the target.
        let symbol = contents.functions.partition_point(|function| function.range.start <= target);
        let addend = target - contents.functions[symbol - 1].range.start;
        let (place, kind) = (DATA + data.len() as u64, dialect.pointer_relocation.0.into());
        relocations.extend(record(&[(place.0, 8), (kind, 4), (symbol as u64, 4), (addend, 8)]));
        data.extend(target.0.to_le_bytes());
    }

    let mut sections = vec![
        loaded(".text", elf::SHF_EXECINSTR.0, TEXT, contents.text.clone()),
        loaded(".rodata", 0, RODATA, contents.rodata.clone()),
        loaded(".eh_frame", 0, EH_FRAME, eh_frame(dialect, &contents.functions)),
        loaded(".data", elf::SHF_WRITE.0, DATA, data),
        table(".symtab", elf::SHT_SYMTAB, STRTAB_INDEX, 1, symbols),
        table(".strtab", elf::SHT_STRTAB, 0, 0, Vec::new()),
    ];
    if contents.has_relocations {
        // All the code is pc-relative, which decoding finds without relocations. The section only has to be there.
        sections.push(table(".rela.text", elf::SHT_RELA, SYMTAB_INDEX, TEXT_INDEX, Vec::new()));
        sections.push(table(".rela.data", elf::SHT_RELA, SYMTAB_INDEX, DATA_INDEX, relocations));
    }
    sections
}

/// No test's function touches the stack, so one row describes each.
fn eh_frame(dialect: Dialect, functions: &[Defined]) -> Vec<u8> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 1 };
    let mut cie = CommonInformationEntry::new(encoding, 1, -8, dialect.return_address);
    cie.fde_address_encoding = gimli::DW_EH_PE_udata4;
    cie.add_instruction(CallFrameInstruction::Cfa(dialect.arch.facts().stack_pointer, 0));
    let mut table = FrameTable::default();
    let cie = table.add_cie(cie);
    for Defined { range, .. } in functions.iter().filter(|function| function.has_unwind_info) {
        let size = (range.end - range.start) as u32;
        table.add_fde(cie, FrameDescriptionEntry::new(Address::Constant(range.start.0), size));
    }
    let mut section = EhFrame(EndianVec::new(gimli::LittleEndian));
    table.write_eh_frame(&mut section).unwrap();
    section.0.into_vec()
}
