//! The symbols, sections and notes of a file.

use std::fs;
use std::ops::Range;
use std::path::Path;

use object::elf::SectionHeader64;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

pub struct Elf {
    pub bytes: Vec<u8>,
}

impl Elf {
    pub fn read(path: &Path) -> Self {
        Self { bytes: fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display())) }
    }

    fn parse(&self) -> ElfFile64<'_> {
        ElfFile64::parse(self.bytes.as_slice()).unwrap()
    }

    pub fn find_symbol(&self, name: &str) -> Option<Range<u64>> {
        self.parse().symbol_by_name(name).map(|symbol| symbol.address()..symbol.address() + symbol.size())
    }

    pub fn symbol(&self, name: &str) -> Range<u64> {
        self.find_symbol(name).unwrap_or_else(|| panic!("there is no symbol {name}"))
    }

    pub fn find_section(&self, name: &str) -> Option<Range<u64>> {
        self.parse().section_by_name(name).map(|section| section.address()..section.address() + section.size())
    }

    pub fn section(&self, name: &str) -> Range<u64> {
        self.find_section(name).unwrap_or_else(|| panic!("there is no section {name}"))
    }

    pub fn section_bytes(&self, name: &str) -> &[u8] {
        self.parse().section_by_name(name).unwrap_or_else(|| panic!("there is no section {name}")).data().unwrap()
    }

    /// For tests that damage a file.
    pub fn section_header(&mut self, name: &str) -> &mut SectionHeader64<LittleEndian> {
        let file = self.parse();
        let index = file.section_by_name(name).unwrap_or_else(|| panic!("there is no section {name}")).index().0;
        let table = file.elf_header().e_shoff.get(file.endian()) as usize;
        &mut object::pod::slice_from_bytes_mut(&mut self.bytes[table..], index + 1).unwrap().0[index]
    }

    pub fn build_id(&self) -> Vec<u8> {
        self.parse().build_id().unwrap().expect("the file has a build-id").to_vec()
    }
}
