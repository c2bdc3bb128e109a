//! Writes the output: the input's loaded bytes with a few patches, three new segments, and the unloaded sections.

mod bat;
mod build_id;
mod code;
mod cut;
mod debug;
mod dynamic;
mod file;
mod frame_names;
mod headers;
mod hooks;
mod interpreter;
mod map;
mod notes;
mod old;
mod packing;
mod placement;
mod room;
mod sections;
mod symbols;
mod unwind;

use anyhow::{Context, Result, ensure};
pub use hooks::data_size;
use object::elf;

use self::debug::Dropped;
use self::file::Chunk;
use self::frame_names::FrameNames;
use self::old::Old;
use self::room::{Room, TablePlace};
use self::sections::{NewSegment, Sections};
use super::dwarf::Update;
use crate::base::{Addr, OutputFiles};
use crate::format::verifier_map;
use crate::ir::Hook;
use crate::optimize::instrument;
use crate::optimize::passes::Folds;
use crate::options::Options;
use crate::place;
use crate::place::Layout;
use crate::program::Program;
use crate::runtime::Runtime;
use crate::runtime::hugify::{Hugify, Start};

/// The most that is skipped in the file to match a gap in memory. The hole takes no room until the file is copied.
const HOLE_LIMIT: u64 = 1 << 30;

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

/// `check` sees the whole output before any of the files can be committed.
pub fn write<T>(
    program: Program<'_>,
    layout: &Layout<'_>,
    folds: &Folds,
    debug_info: Option<Update>,
    runtime: Option<&Runtime>,
    options: &Options,
    check: Option<impl FnOnce(&[u8]) -> Result<T>>,
) -> Result<Written<T>> {
    let (image, regions) = (program.image, &layout.regions);
    let input = || options.input.display().to_string();
    let patches = place::patches(layout);
    let hugify = Hugify::new(image).filter(|_| !regions.hook.is_empty());
    let (mut map, unwind) = rayon::join(
        || map::section(program, layout, folds, &patches, runtime.is_some()),
        || unwind::encode(program, layout, &patches[1]),
    );
    if runtime.is_none() {
        map.extend(|bytes| placement::describe(bytes, layout, hugify.as_ref()));
    }
    let (debug_sections, split_files, old_debug_info) =
        debug_info.map_or_else(Default::default, |update| (Some(update.sections), update.files, update.left));
    if runtime.is_none() && !old_debug_info.is_empty() {
        map.extend(|bytes| map::record(bytes, verifier_map::OLD_DEBUG_INFO, [0, 0].into_iter()));
    }
    let bat = options.address_translation.then(|| bat::section(program, layout, &patches));
    let mut old = Old::new(image, patches);
    let adds_unwind_header = image.segment(elf::PT_GNU_EH_FRAME).is_none()
        && (runtime.is_some() || hugify.is_some() || !program.frames.bytes.is_empty());
    let frame_names = FrameNames::new(layout);
    let resized = frame_names.sizes(image);
    let room = Room::make(
        program,
        image.segments.len() + 2 + usize::from(runtime.is_some()) + usize::from(adds_unwind_header),
        &resized,
        regions.page_size,
    );
    let mut sections = Sections::new(image, &room, &resized, regions);
    let interpreter = interpreter::last_segment(image);
    if let Some(load) = interpreter {
        sections.fill(load, &room);
    }

    let mut text = sections.segment(regions.code.start, elf::PF_R | elf::PF_X, regions.code_alignment);
    let text_sections = sections.add_code(&mut text, layout);
    let mut data = runtime.map(|_| sections.segment_after(&text, regions.data.start, elf::PF_R | elf::PF_W));
    if let Some(data) = &mut data {
        let end = if interpreter.is_some() { regions.counters.end } else { regions.data.end };
        data.reserve(end - regions.data.start);
    }
    let mut rodata = sections.segment_after(data.as_ref().unwrap_or(&text), regions.jump_tables.start, elf::PF_R);
    if let Some(first) = image.loads().next().filter(|_| room.is_at_end()) {
        // Kernels before 5.18 find the program headers by assuming that the whole file is mapped in one chunk.
        let offset = rodata.offset.max(first.offset + (rodata.address - first.address));
        ensure!(
            offset - rodata.offset <= HOLE_LIMIT,
            "{}: its program headers cannot grow in place, and moving them would add over 1 GiB to the file",
            input()
        );
        rodata.offset = offset;
    }
    sections.add(&mut rodata, ".rodata.tables", 8, code::jump_tables(layout).with_context(input)?);
    let embedded = runtime.map(|it| (&it.frames, regions.runtime.start));
    let embedded = embedded.or(hugify.as_ref().map(|it| (&it.frames, regions.hook.start)));
    let mut storage = Vec::new();
    let frames = unwind::surviving(layout, &mut old, &mut storage);
    let unwind_header =
        unwind::add(&mut sections, &mut rodata, frames.as_ref().unwrap_or(program.frames), embedded, unwind)
            .with_context(input)?;

    let mut entry = layout.pointer(image.entry());
    let mut tags = dynamic::Tags::new(image, layout);
    let mut chunks = Vec::new();
    if let (Some(runtime), Some(how), Some(data)) = (runtime, &options.instrument, &mut data) {
        let units: Vec<_> = layout.moved.iter().filter_map(|moved| moved.counting.as_ref()).collect();
        let entry_points = layout.moved.iter().flat_map(|moved| {
            moved.lowered.entry_points.iter().map(|&(old, label)| (moved.lowered.code.address(label), old))
        });
        let addresses = instrument::Addresses {
            tables: rodata.next(8),
            entry: layout.code(image.entry()),
            private: regions.data.start,
            state: regions.counters.start..regions.counters.start + regions.state_size,
            code: program.functions.span.start..regions.fragments_end(),
        };
        sections.add(
            &mut rodata,
            ".rbolt.tables",
            8,
            instrument::tables(program, how, &units, entry_points.collect(), &addresses).with_context(input)?,
        );
        chunks.push(Chunk::Bytes(
            text.offset_of(regions.runtime.start),
            runtime.bytes(regions.runtime.start, addresses.tables, regions.gate),
        ));
        let hook = |hook| regions.runtime.start + runtime.offset(hook);
        if image.role() == crate::program::elf::Role::Executable {
            entry = hook(Hook::Start);
        }
        hooks::add(&mut sections, [data, &mut rodata], &mut tags, &old, layout, [hook(Hook::Init), hook(Hook::Fini)]);
    }
    if let Some(hugify) = &hugify {
        let (hook, next) = (regions.hook.start, layout.pointer(hugify.next));
        chunks.push(Chunk::Bytes(text.offset_of(hook), hugify.bytes(hook, regions.hot_pages(), next)));
        match &hugify.start {
            Start::Entry => entry = hook,
            Start::Tag => tags.set(elf::DT_INIT, hook.0),
            Start::Words(places) => places.iter().for_each(|&at| old.replace(at, hook.0.to_le_bytes().into())),
        }
    }
    let mut reserve_table = |name| sections.add(&mut rodata, name, 8, vec![0; room.table_size as usize]);
    let header_table = match room.place {
        TablePlace::First => None,
        TablePlace::Unmapped => reserve_table(".rbolt.phdr.copy"),
        TablePlace::End => reserve_table(".rbolt.phdr"),
    };
    sections.evict(&mut rodata, &room);
    if interpreter.is_some() {
        sections.pad_to_page(&mut rodata);
    }
    let mut stub = None;
    if let (TablePlace::Unmapped, Some(copy), Some(code)) =
        (room.place, header_table, image.arch.capabilities().header_stub)
    {
        let words = [sections.list[copy].address, entry].map(|address| address.0.to_le_bytes());
        let segment = stub.insert(sections.segment_above(&rodata, elf::PF_R | elf::PF_X));
        entry = segment.address;
        sections.add(segment, verifier_map::HEADER_STUB_SECTION, 8, [code, words.as_flattened()].concat());
    }
    let dynamic = tags.finish(&mut sections, &mut old, data.as_mut());
    if let Some(data) = &mut data {
        sections.add_zeroed(data, ".rbolt.counters", regions.counters.clone());
    }

    sections.mark_rewritten(layout);
    let dropped = debug::replace(&mut sections, debug_sections);
    sections.list.push(map);
    sections.list.extend(bat.transpose().with_context(input)?);
    if !options.keep_symbols {
        symbols::remove(&mut sections);
    }
    sections.number();
    notes::update(&mut old, &mut sections, layout, options);
    symbols::update(&mut old, &mut sections, layout, frame_names, runtime, text_sections);
    let segments: Vec<NewSegment> = [Some(text), data, Some(rodata), stub].into_iter().flatten().collect();
    let places = headers::Places { entry, unwind_header, dynamic, header_table };

    let (size, build_id) = headers::finish(image, &room, sections, &segments, &places, &old, &mut chunks);

    let text_offset = |address: Addr| segments[0].offset_of(address);
    let mut sources = old.chunks(&room, layout).chain(code::chunks(layout, &old, &text_offset)).collect();
    if let Some(build_id) = build_id {
        build_id.stamp(&mut sources, &mut chunks);
    }
    let mut files = debug::write_split_files(split_files, &options.output)?;
    let checked = file::write(&mut files, options, size, sources, chunks, check)?;
    Ok(Written { files, size, checked, dropped, old_debug_info, moved_program_headers: room.is_at_end() })
}
