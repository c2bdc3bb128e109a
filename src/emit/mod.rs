//! Writes the output: the ELF file, with its unwind tables and symbols, and its debug information.

pub mod dwarf;
pub mod elf;
mod go;
