//! Reading a linked ELF file, and finding its functions.

mod consistency;
mod debug_file;
mod dynamic;
mod functions;
mod image;
mod names;
mod notes;
mod symbols;

pub use debug_file::DebugFile;
pub use dynamic::Dynamic;
pub use functions::{Evidence, Function, Functions};
pub use image::{Image, Role, Section, Segment, read_sections};
pub use names::{Names, UNNAMED};
pub use notes::{inherited_part, notes};
use object::LittleEndian;
pub use symbols::{OwnedSymbols, Symbols};

/// Every supported target is little-endian.
pub const LE: LittleEndian = LittleEndian;

pub type FileHeader = object::elf::FileHeader64<LittleEndian>;
pub type ProgramHeader = object::elf::ProgramHeader64<LittleEndian>;
pub type SectionHeader = object::elf::SectionHeader64<LittleEndian>;
pub type Sym = object::elf::Sym64<LittleEndian>;
pub type Rela = object::elf::Rela64<LittleEndian>;
pub type Dyn = object::elf::Dyn64<LittleEndian>;

/// Views `bytes` as an array of `T`, ignoring an incomplete record at the end.
pub fn records<T: object::Pod>(bytes: &[u8]) -> &[T] {
    object::pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(records, _)| records)
}
