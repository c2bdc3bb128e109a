//! Writes the output: the input's loaded bytes with a few patches, then new segments for code, writable data and
//! read-only data, and then the sections that are not loaded.

mod bat;
mod build_id;
mod code;
mod companion;
mod debug;
mod debug_file;
mod dynamic;
mod file;
mod frame_names;
mod go;
mod header_space;
mod headers;
mod hooks;
mod interpreter;
mod map;
mod mini_debug_info;
mod notes;
mod old_bytes;
mod packing;
mod relocations;
mod sections;
mod sframe;
mod symbols;
mod unwind;
mod writer;

use anyhow::{Context, Result};
pub use debug_file::{NewDebugFile, debug_file_path};
use object::elf::SHT_PROGBITS;

use self::debug::Dropped;
use self::frame_names::FrameNames;
use self::sections::Output;
use self::writer::Writer;
use super::dwarf::SplitFile;
use crate::base::{Input, OutputFiles};
use crate::format::debug_file::LINK;
use crate::format::debug_sections::NewSection;
use crate::optimize::passes::Folds;
use crate::options::Options;
use crate::place::Layout;
use crate::program::elf::Image;

/// What only writing finds out. `T` is the result of checking the output.
pub struct Written<T> {
    pub files: OutputFiles,
    pub size: u64,
    pub checked: Option<T>,
    pub dropped: Dropped,
    /// The debug information that still describes only the old code, with the reasons.
    pub old_debug_info: Vec<String>,
    pub moved_program_headers: bool,
}

/// The debug information to write.
#[derive(Default)]
pub struct NewDebugInfo<'a> {
    /// The sections that differ from the input's. `None` if the output itself is to have no debug information.
    pub sections: Option<Vec<NewSection>>,
    pub debug_file: Option<NewDebugFile<'a>>,
    pub split_files: Vec<SplitFile>,
    /// One line for each thing that still describes only the old code.
    pub left: Vec<String>,
}

/// The most initialized, writable data that the output needs.
pub fn data_size(image: &Image<'_>, is_instrumented: bool) -> u64 {
    let (for_counting, for_go) = (if is_instrumented { hooks::data_size(image) } else { 0 }, go::data_size(image));
    let gains_tags = for_go > 0 || (is_instrumented && hooks::are_needed(image));
    for_counting + for_go + if gains_tags { dynamic::largest_size(image) } else { 0 }
}

/// `check` sees the whole output, and its debug file if it has one, before any file can be committed.
pub fn write<T>(
    original: &Input,
    layout: &Layout<'_>,
    folds: &Folds,
    debug_info: NewDebugInfo<'_>,
    options: &Options,
    check: Option<impl FnOnce(&[u8], Option<&[u8]>) -> Result<T>>,
) -> Result<Written<T>> {
    let input = || options.input.display().to_string();
    let NewDebugInfo { sections: debug_sections, debug_file, split_files, left: mut old_debug_info } = debug_info;

    // Describe the new code. None of this depends on where sections go in the file.
    let patches = layout.patches();
    let (verifier_map, frames) = rayon::join(
        || map::section(layout, folds, &patches, !old_debug_info.is_empty(), options),
        || unwind::encode(layout, &patches.ports),
    );
    let bat = options.address_translation.then(|| bat::section(layout, &patches)).transpose().with_context(input)?;
    let frame_names = FrameNames::new(layout);

    // Fill the new segments. Each step appends to them, so the order of the steps is the order in the file.
    let mut writer = Writer::new(layout, patches, &frame_names).with_context(input)?;
    writer.add_jump_tables().with_context(input)?;
    writer.add_unwind_tables(frames).with_context(input)?;
    if let Err(error) = writer.add_sframe() {
        old_debug_info.push(format!(".sframe: {error:#}"));
    }
    original.release();
    writer.add_counting_runtime(options).with_context(input)?;
    writer.add_go_tables().with_context(input)?;
    writer.add_huge_page_hook();
    writer.add_relocations();
    writer.add_displaced_tables();
    writer.add_header_stub();
    writer.add_dynamic_section();
    writer.add_counters();

    // Add the sections that are not loaded. Symbols come last, because they hold the numbers of sections.
    writer.mark_rewritten();
    let mut dropped = writer.replace_debug_sections(debug_sections);
    let link = debug_file.as_ref().map(|file| Output::unloaded(LINK, SHT_PROGBITS, 4, file.link()));
    dropped.link &= link.is_none();
    writer.add_unloaded([verifier_map].into_iter().chain(bat).chain(link));
    writer.update_notes_and_symbols(frame_names, options);
    if let Err(error) = writer.update_mini_debug_info() {
        old_debug_info.push(format!("{}: {error:#}", mini_debug_info::SECTION));
    }

    original.release();
    let moved_program_headers = writer.moves_program_headers();
    let mut files = debug::write_split_files(split_files, &options.output)?;
    let (size, checked) = writer.write_file(original, &mut files, options, debug_file, check)?;
    Ok(Written { files, size, checked, dropped, old_debug_info, moved_program_headers })
}
