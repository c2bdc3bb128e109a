//! Opens a file, checks it, and finds its functions. Every command that reads a program starts here.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use object::elf;

use super::Program;
use super::elf::{DebugFile, Functions, Image, Names};
use super::go::recover_symbols;
use super::survey::Survey;
use crate::base::{Input, phase};
use crate::format::debug_file::{Identity, has_dwarf};
use crate::format::unwind::FrameTable;
use crate::options::Options;

/// A loaded file and its functions. That is enough to read a profile, which in turn tells the survey which functions
/// may move.
#[derive(Clone, Copy)]
pub struct Binary<'a> {
    pub input: &'a Input,
    pub image: &'a Image<'a>,
    pub frames: &'a FrameTable<'a>,
    pub functions: &'a Functions,
    pub names: &'a Names<'a>,
    pub debug_file: Option<&'a DebugFile>,
    /// Each file that might have been the debug file, with the reason why it is not used.
    pub refused_debug_files: &'a [String],
    /// Whether new code may go over old, for which the survey must find more.
    reuses_old_text: bool,
}

/// What a file is loaded for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The file will be rewritten, so it must be as the linker left it.
    Rewriting,
    /// The file is only read, so it may be an output of rbolt, or have data appended.
    Reading,
}

/// Loads `options.input` and hands it to `work`. The parts of a [`Binary`] borrow from each other, so one cannot be
/// returned.
pub fn load<T>(options: &Options, purpose: Purpose, work: impl FnOnce(Binary<'_>) -> Result<T>) -> Result<T> {
    let input = &Input::open(&options.input)?;
    let read = phase("read", || read(input, options, purpose));
    let (mut image, frames) = read.with_context(|| options.input.display().to_string())?;
    let mut refused = Vec::new();
    let debug_file = DebugFile::find(&image, &options.input, &options.debug_file, &mut refused)?;
    debug_file.iter().for_each(|file| image.attach(file));
    let recovered = recover_symbols(&image);
    recovered.iter().for_each(|symbols| image.symtab = symbols.table());
    let (image, frames, debug_file) = (&image, &frames, debug_file.as_ref());
    let functions = &phase("discover", || Functions::discover(image, frames));
    let names = &phase("name", || Names::new(image, functions));
    let reuses_old_text = purpose == Purpose::Rewriting && options.reuses_old_text() && image.has_relocations;
    work(Binary { input, image, frames, functions, names, debug_file, refused_debug_files: &refused, reuses_old_text })
}

/// The separate debug file of `options.input`: the one that `options` name, or else the one that is found.
pub fn find_debug_file(options: &Options) -> Option<PathBuf> {
    // A pipe can be read only once.
    let input = options.input.is_file().then(|| Input::open(&options.input).ok())??;
    if options.debug_file.file.is_some() || has_dwarf(&input) {
        return options.debug_file.file.clone();
    }
    Identity::of(&input).find(&options.input, &options.debug_file, &mut Vec::new(), |found| Ok(found.path)).ok()?
}

impl<'a> Binary<'a> {
    /// Surveys the file. `wanted` says, by function, which ones may be moved or lifted.
    pub fn survey(&self, wanted: &[bool]) -> Survey {
        phase("survey", || {
            let mut survey = Survey::take(self.image, self.frames, self.functions, wanted);
            if self.reuses_old_text {
                survey.add_unlisted(self.image, self.functions);
            }
            survey
        })
    }

    /// Hands `work` this binary with other contents, whose functions are found afresh.
    pub fn with_contents<T>(self, image: &Image<'_>, frames: &FrameTable<'_>, work: impl FnOnce(Binary<'_>) -> T) -> T {
        let functions = &Functions::discover(image, frames);
        work(Binary { image, frames, functions, names: &Names::new(image, functions), ..self })
    }

    pub fn program(&self, survey: &'a Survey) -> Program<'a> {
        let Self { image, frames, functions, names, .. } = *self;
        Program { arch: image.arch, image, frames, functions, names, survey }
    }
}

fn read<'a>(bytes: &'a [u8], options: &Options, purpose: Purpose) -> Result<(Image<'a>, FrameTable<'a>)> {
    let mut image = Image::parse(bytes)?;
    if purpose == Purpose::Rewriting {
        check_rewritable(&image, options)?;
        image.has_relocations &= options.relocs != Some(false);
    }
    let frames = image.frames(false)?;
    Ok((image, frames))
}

fn check_rewritable(image: &Image<'_>, options: &Options) -> Result<()> {
    /// The size of an `.eh_frame_hdr` with no entries, which some linkers write even when there is no `.eh_frame`.
    const EMPTY_SEARCH_TABLE_SIZE: u64 = 12;
    ensure!(
        !image.is_rewritten(),
        "it has already been rewritten by rbolt or llvm-bolt; start from the linker's output"
    );
    ensure!(
        image.has_relocations || options.relocs != Some(true),
        "it has no static relocations; link it with --emit-relocs"
    );
    let appended = image.appended().len();
    ensure!(
        appended == 0,
        "{appended} bytes have been appended to it, which would be lost; rewrite it before packing it"
    );
    match image.section(".eh_frame") {
        Some(section) => ensure!(
            !image.dynamic.relocations(image).any(|relocation| section.range().contains(&relocation.place)),
            "its .eh_frame has dynamic relocations"
        ),
        None => ensure!(
            image.segment(elf::PT_GNU_EH_FRAME).is_none_or(|table| table.file_size <= EMPTY_SEARCH_TABLE_SIZE),
            "it has unwind tables but no .eh_frame section"
        ),
    }
    Ok(())
}
