//! Leads from the addresses of an output back to those of its original, and to their places in the source.

mod places;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::elf;
pub use places::SourceFrame;

use self::places::Places;
use crate::base::{Addr, Input, OutAddr};
use crate::format::debug_file::{DwarfHolder, Identity, has_dwarf, hexadecimal};
use crate::format::debug_sections::DebugSections;
use crate::format::verifier_map::{HEADER_STUB_SECTION, SECTION};
use crate::options::DebugFileSearch;
use crate::program::elf::{Image, Section, read_sections};
use crate::verify::{Origin, Origins};

/// The sections of code that rbolt adds and the map does not cover.
const OWN_CODE: [&str; 3] = [".text.hugify", ".text.padding", HEADER_STUB_SECTION];
/// No call is longer, even where it is a pair of instructions.
const LONGEST_CALL: u64 = 16;

/// The files that [`symbolize`] reads.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SymbolizerFiles {
    /// An optimized output, which may be stripped, or its debug file.
    pub output: PathBuf,
    /// Its original, or the original's debug file. Functions and lines then come from that.
    pub original: Option<PathBuf>,
    /// How debug files are found. A file that it names is the output's.
    pub debug_file: DebugFileSearch,
}

impl SymbolizerFiles {
    /// Only the output, with the debug files that are in the usual places.
    pub fn new(output: impl Into<PathBuf>) -> Self {
        Self { output: output.into(), original: None, debug_file: DebugFileSearch::default() }
    }
}

/// How an address was come by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AddressKind {
    /// It is that of an instruction, as in a sample or the innermost frame of a crash.
    Instruction,
    /// It follows a call, as in every other frame. The code that is there may have nothing to do with that call.
    Return,
}

/// What an address of an output stands for.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Symbolized {
    /// The address that the original would have shown. `None` outside the file, and in code that is rbolt's own.
    pub original: Option<u64>,
    /// The function, and then each that it was inlined into. Empty if nothing names it.
    pub frames: Vec<SourceFrame>,
}

/// Answers questions about one output.
pub struct Symbolizer<'a> {
    origins: Origins,
    sections: Vec<Section<'a>>,
    /// The files' code, unless only their debug files are at hand.
    output: Option<Image<'a>>,
    original: Option<Image<'a>>,
    places: Places<'a>,
    /// Whether `places` describe the original, and not the output.
    has_original_places: bool,
}

/// A program or a debug file, with the files that hold its DWARF.
struct Described {
    path: PathBuf,
    bytes: Input,
    holder: DwarfHolder,
}

impl Described {
    fn open(path: &Path, search: &DebugFileSearch) -> Result<Self> {
        let bytes = Input::open(path)?;
        read_sections(&bytes).with_context(|| path.display().to_string())?;
        Ok(Self { path: path.into(), holder: DwarfHolder::find(path, &bytes, search)?, bytes })
    }

    /// The file, and then its debug file.
    fn both(&self) -> impl Iterator<Item = &[u8]> {
        [&self.bytes].into_iter().chain(self.holder.separate.as_ref().map(|found| &found.bytes)).map(|it| &**it)
    }

    fn has_dwarf(&self) -> bool {
        self.both().any(has_dwarf)
    }

    fn origins(&self) -> Result<Origins> {
        let mut maps = self.both().filter_map(|bytes| {
            let map = read_sections(bytes).ok()?.1.into_iter().find(|it| it.name == SECTION.as_bytes())?;
            Some((map.data, bytes.len())).filter(|_| !map.data.is_empty())
        });
        let (map, file_size) = maps.next().with_context(|| {
            format!(
                "it has no {SECTION} section: rbolt did not write it, or llvm-strip or eu-strip has removed that; use \
                 its debug file, or a copy from before it was stripped"
            )
        })?;
        Origins::parse(map, file_size)
    }

    /// The original that `files` name, or else its debug file if that can be found by build-id.
    fn original(files: &SymbolizerFiles, id: Option<&[u8]>) -> Result<Option<Self>> {
        let search = DebugFileSearch { file: None, ..files.debug_file.clone() };
        let Some(path) = &files.original else {
            let Some(identity) = id.map(Identity::by_build_id) else { return Ok(None) };
            return identity.find(&files.output, &search, &mut Vec::new(), |found| Self::open(&found.path, &search));
        };
        let original = Self::open(path, &search)?;
        if let Some(id) = id {
            ensure!(
                Identity::of(&original.bytes).build_id == Some(id),
                "{}: {} was not made from it, but from the file with the build-id {}",
                path.display(),
                files.output.display(),
                hexadecimal(id)
            );
        }
        Ok(Some(original))
    }
}

/// Opens the files and hands a [`Symbolizer`] to `work`. It borrows from them, so it cannot be returned.
pub fn symbolize<T>(files: &SymbolizerFiles, work: impl FnOnce(&Symbolizer<'_>) -> Result<T>) -> Result<T> {
    let output = Described::open(&files.output, &files.debug_file)?;
    let origins = output.origins().with_context(|| output.path.display().to_string())?;
    let original = Described::original(files, origins.original_id())?;
    // The output's own DWARF is the better, because it also has the calls that rbolt inlined.
    let better_original = original.as_ref().filter(|_| files.original.is_some() || !output.has_dwarf());
    let described = better_original.unwrap_or(&output);
    let dwarf = DebugSections::read_with_shared(described.holder.files(&described.bytes)).ok();
    work(&Symbolizer {
        origins,
        sections: read_sections(&output.bytes)?.1,
        output: Image::parse(&output.bytes).ok(),
        original: original.as_ref().and_then(|original| Image::parse(&original.bytes).ok()),
        places: Places::new(dwarf.as_ref(), described.both()),
        has_original_places: better_original.is_some(),
    })
}

impl Symbolizer<'_> {
    /// The original's build-id in hexadecimal, by which a symbol server knows it.
    pub fn original_build_id(&self) -> Option<String> {
        self.origins.original_id().map(hexadecimal)
    }

    /// `address` is one of the file, as `objdump` shows it, and not one of a process.
    pub fn look_up(&self, address: u64, kind: AddressKind) -> Symbolized {
        let is_return = kind == AddressKind::Return;
        let inside = OutAddr(address.saturating_sub(is_return.into()));
        let (original, original_inside) = match self.origin(inside) {
            Origin::Byte(at) => (Some(at + u64::from(is_return)), Some(at)),
            Origin::Instruction(at) if is_return => (Some(self.end_of_call(at)), Some(at)),
            Origin::Instruction(at) => (Some(at), Some(at)),
            Origin::Nothing => (None, None),
        };
        let described = if self.has_original_places { original_inside.map(|it| it.0) } else { Some(inside.0) };
        let frames = described.map(|address| self.places.at(address)).unwrap_or_default();
        Symbolized { original: original.map(|it| it.0), frames }
    }

    fn origin(&self, address: OutAddr) -> Origin {
        let mut loaded = self.sections.iter().filter(|it| it.is_loaded() && it.has(elf::SHF_EXECINSTR));
        match loaded.find(|section| section.range().contains(&Addr(address.0))) {
            Some(section) if !OWN_CODE.iter().any(|name| section.name == name.as_bytes()) => self.origins.of(address),
            _ => Origin::Nothing,
        }
    }

    /// Where the original's call at `start` ends. If that code is not at hand, an address within the call serves a
    /// symbolizer as well, because it steps back from a return address.
    fn end_of_call(&self, start: Addr) -> Addr {
        let with_code = self.original.as_ref().or(self.output.as_ref().filter(|_| self.origins.is_intact(start)));
        let decoded = with_code.and_then(|image| {
            let (end, mut insns) = (image.section_at(start)?.end().min(start + LONGEST_CALL), Vec::new());
            image.arch.decode(image.code(start..end), start, &mut insns);
            insns.first().map(|insn| insn.end())
        });
        decoded.unwrap_or(start + self.output.as_ref().map_or(1, |image| image.arch.facts().code_alignment.into()))
    }
}
