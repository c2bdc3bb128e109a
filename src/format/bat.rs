//! The note that `-enable-bat` adds, which leads from an optimized file back to its original. `docs/sampling.md` gives
//! its format.

use object::elf::NoteType;

/// The section has the same name as llvm-bolt's, which packaging scripts know to keep. The note's owner tells the two
/// formats apart.
pub const SECTION: &str = ".note.bolt_bat";
pub const OWNER: &str = "rbolt";
pub const KIND: NoteType = NoteType(1);
/// Optimized binaries stay in service for long, so any change needs a new version, and a reader for the old.
pub const VERSION: u8 = 1;
