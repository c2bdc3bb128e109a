//! The output while it is put together, and the steps that [`write`](super::write) takes.

use std::ops::Range;

use anyhow::{Result, ensure};
use object::elf;

use super::debug::{self, Dropped};
use super::debug_file::NewDebugFile;
use super::dynamic::Tags;
use super::file::{self, Chunk};
use super::frame_names::FrameNames;
use super::header_space::{HeaderSpace, TablePlace};
use super::headers::{self, Places};
use super::old_bytes::OldBytes;
use super::relocations::NewRelocations;
use super::sections::{NewSegment, Output, Sections};
use super::{code, go, hooks, interpreter, mini_debug_info, notes, sframe, symbols, unwind};
use crate::base::{Input, OutputFiles};
use crate::format::debug_sections::NewSection;
use crate::format::unwind::FragmentTables;
use crate::format::verifier_map::HEADER_STUB_SECTION;
use crate::ir::Hook;
use crate::optimize::instrument;
use crate::options::Options;
use crate::place::{Layout, Patches};
use crate::program::elf::{Image, Role};
use crate::runtime::hugify::Start;

/// The most that is skipped in the file to match a gap in memory. The hole takes no disk space until the file is
/// copied.
const HOLE_LIMIT: u64 = 1 << 30;

pub struct Writer<'a> {
    layout: &'a Layout<'a>,
    image: &'a Image<'a>,
    is_interpreter: bool,
    header_space: HeaderSpace,
    old: OldBytes<'a>,
    sections: Sections<'a>,
    /// The sections of new code, by their indices in `sections`.
    code_sections: Range<usize>,
    text: NewSegment,
    /// Only an instrumented file, or a position-independent one with Go code, has new writable data.
    data: Option<NewSegment>,
    rodata: NewSegment,
    header_stub: Option<NewSegment>,
    tags: Tags,
    relocations: NewRelocations,
    places: Places,
    /// How many bytes at the start of the new `.eh_frame` are a copy of the old.
    inherited_frames: usize,
    /// Bytes that are written over those of the old segments and the new code.
    chunks: Vec<Chunk<'a>>,
}

impl<'a> Writer<'a> {
    /// Makes space for the new program headers, and starts the new segments.
    pub fn new(layout: &'a Layout<'a>, patches: Patches, frame_names: &FrameNames) -> Result<Self> {
        let (image, regions) = (layout.program.image, &layout.regions);
        let resized = frame_names.sizes(image);
        let header_space = HeaderSpace::make(layout, count_program_headers(layout), &resized);
        let mut sections = Sections::new(image, &header_space, &resized, regions);
        let interpreters_bss = interpreter::last_segment(image);
        if let Some(load) = interpreters_bss {
            sections.fill(load, &header_space);
        }

        let mut text = sections.segment(regions.code.start, elf::PF_R | elf::PF_X, regions.code_alignment);
        let code_sections = sections.add_code(&mut text, layout);
        let mut data = (!regions.data.is_empty())
            .then(|| sections.segment_after(&text, regions.data.start, elf::PF_R | elf::PF_W));
        if let Some(data) = &mut data {
            let end = if interpreters_bss.is_some() { regions.counters.end } else { regions.data.end };
            data.reserve(end - regions.data.start);
        }
        let mut rodata = sections.segment_after(data.as_ref().unwrap_or(&text), regions.jump_tables.start, elf::PF_R);
        if let Some(first) = image.loads().next().filter(|_| header_space.is_at_end()) {
            // Kernels before 5.18 find the program headers by assuming that the whole file is mapped in one piece.
            let offset = rodata.offset.max(first.offset + (rodata.address - first.address.in_output()));
            ensure!(
                offset - rodata.offset <= HOLE_LIMIT,
                "its program headers cannot grow in place, and moving them would add over 1 GiB to the file"
            );
            rodata.offset = offset;
        }

        let entry = layout.map.pointer(image.entry());
        Ok(Self {
            layout,
            image,
            is_interpreter: interpreters_bss.is_some(),
            header_space,
            old: OldBytes::new(image, patches),
            sections,
            code_sections,
            text,
            data,
            rodata,
            header_stub: None,
            tags: Tags::new(image, &layout.map),
            relocations: NewRelocations::default(),
            places: Places { entry, unwind_header: None, sframe: None, dynamic: None, header_table: None },
            inherited_frames: 0,
            chunks: Vec::new(),
        })
    }

    pub fn add_jump_tables(&mut self) -> Result<()> {
        self.sections.add(&mut self.rodata, ".rodata.tables", 8, code::jump_tables(self.layout)?);
        Ok(())
    }

    /// `fragments` describe the new code. The tables also describe the surviving old code, and rbolt's own.
    pub fn add_unwind_tables(&mut self, fragments: Vec<FragmentTables>) -> Result<()> {
        let (layout, regions) = (self.layout, &self.layout.regions);
        let runtime = layout.runtime.map(|runtime| (&runtime.frames, regions.runtime.start));
        let embedded = runtime.or(layout.hugify.as_ref().map(|hugify| (&hugify.frames, regions.hook.start)));
        let mut storage = Vec::new();
        let surviving = unwind::surviving(layout, &mut self.old, &mut storage);
        let old = surviving.as_ref().unwrap_or(layout.program.frames);
        self.places.unwind_header = unwind::add(&mut self.sections, &mut self.rodata, old, embedded, fragments)?;
        self.inherited_frames = old.bytes.len();
        Ok(())
    }

    /// This follows the other unwind tables. After an error, the input's `.sframe` stays in force.
    pub fn add_sframe(&mut self) -> Result<()> {
        self.places.sframe = sframe::add(&mut self.sections, &mut self.rodata, self.layout, self.inherited_frames)?;
        Ok(())
    }

    /// Adds an instrumented file's runtime and the tables that it reads, and has it called at the start and the end.
    pub fn add_counting_runtime(&mut self, options: &Options) -> Result<()> {
        const UNITS_PER_CHUNK: usize = 2048;
        let Layout { program, map, regions, runtime, .. } = self.layout;
        let (Some(runtime), Some(how), Some(data)) = (runtime, &options.instrument, &mut self.data) else {
            return Ok(());
        };
        let units: Vec<_> = map.moved().iter().filter_map(|moved| moved.counting.as_ref()).collect();
        let entry_points = map.moved().iter().flat_map(|moved| {
            moved.lowered.entry_points.iter().map(|&(old, label)| (moved.lowered.code.address(label), old))
        });
        let addresses = instrument::Addresses {
            tables: self.rodata.next(8),
            entry: map.code(self.image.entry()),
            private: regions.data.start,
            state: regions.state.clone(),
            code: program.functions.span.start.in_output()..regions.fragments_end(),
        };
        let head = instrument::tables(*program, how, &units, entry_points.collect(), &addresses)?;
        let start = self.rodata.offset_of(addresses.tables);
        let mut end = start + head.len() as u64;
        self.chunks.push(Chunk::Bytes(start, head));
        for batch in units.chunks(UNITS_PER_CHUNK) {
            let descriptions: Vec<_> = batch.iter().map(|unit| &unit.description[..]).collect();
            let size = descriptions.iter().map(|description| description.len() as u64).sum::<u64>();
            self.chunks.push(Chunk::Deferred(end, Box::new(move || Ok(descriptions.concat()))));
            end += size;
        }
        if let Some(shortcuts) = self.layout.shortcuts() {
            let lists = instrument::shard_lists(addresses.code.start, shortcuts, self.layout.increments());
            let size = lists.len() as u64;
            self.chunks.push(Chunk::Bytes(end, lists));
            end += size;
        }
        self.sections.add_sized(&mut self.rodata, ".rbolt.tables", 8, end - start);
        let code = runtime.bytes(regions.runtime.start, addresses.tables, addresses.private);
        self.chunks.push(Chunk::Bytes(self.text.offset_of(regions.runtime.start), code));

        let address_of = |hook| regions.runtime.start + runtime.offset(hook);
        if self.image.role() == Role::Executable {
            self.places.entry = address_of(Hook::Start);
        }
        let init_and_fini = [Hook::Init, Hook::Fini].map(address_of);
        hooks::add(&mut self.sections, data, &mut self.relocations, &mut self.tags, &self.old, map, init_and_fini);
        Ok(())
    }

    /// This follows the counting runtime, whose data starts the writable segment.
    pub fn add_go_tables(&mut self) -> Result<()> {
        let segments = (self.data.as_mut(), &mut self.rodata);
        go::add(self.layout, &mut self.sections, segments, &mut self.old, &mut self.relocations)
    }

    /// This follows every step that adds a dynamic relocation or changes one.
    pub fn add_relocations(&mut self) {
        self.relocations.write(&mut self.sections, &mut self.rodata, &mut self.tags, &self.old);
    }

    /// Adds the code that asks for huge pages, and has it run in place of the first code that would have.
    pub fn add_huge_page_hook(&mut self) {
        let (Some(hugify), regions) = (&self.layout.hugify, &self.layout.regions) else { return };
        let (hook, next) = (regions.hook.start, self.layout.map.pointer(hugify.next));
        self.chunks.push(Chunk::Bytes(self.text.offset_of(hook), hugify.bytes(hook, regions.hot_pages(), next)));
        match &hugify.start {
            Start::Entry => self.places.entry = hook,
            Start::Tag => self.tags.set(elf::DT_INIT, hook.0),
            Start::Words(places) => {
                for &place in places {
                    self.old.replace(place, hook.0.to_le_bytes().into());
                }
            }
        }
    }

    /// Ends the read-only segment with what no longer fits at the start of the file: program headers and dynamic
    /// tables.
    pub fn add_displaced_tables(&mut self) {
        let name = match self.header_space.place {
            TablePlace::First => None,
            TablePlace::Unmapped => Some(".rbolt.phdr.copy"),
            TablePlace::End => Some(".rbolt.phdr"),
        };
        if let Some(name) = name {
            let reserved = vec![0; self.header_space.table_size as usize];
            self.places.header_table = self.sections.add(&mut self.rodata, name, 8, reserved);
        }
        self.sections.add_evicted(&mut self.rodata);
        if self.is_interpreter {
            self.sections.pad_to_page(&mut self.rodata);
        }
    }

    /// If the program headers are not mapped, adds an entry point that directs the C library to their copy.
    pub fn add_header_stub(&mut self) {
        if self.header_space.place != TablePlace::Unmapped {
            return;
        }
        let (Some(copy), Some(code)) = (self.places.header_table, self.image.arch.capabilities().header_stub) else {
            return;
        };
        let words = [self.sections.list[copy].address, self.places.entry].map(|address| address.0.to_le_bytes());
        let segment = self.header_stub.insert(self.sections.segment_above(&self.rodata, elf::PF_R | elf::PF_X));
        self.places.entry = segment.address;
        self.sections.add(segment, HEADER_STUB_SECTION, 8, [code, words.as_flattened()].concat());
    }

    /// This follows every step that sets a tag or moves a dynamic table.
    pub fn add_dynamic_section(&mut self) {
        self.places.dynamic = self.tags.write(&mut self.sections, &mut self.old, self.data.as_mut());
    }

    /// The counters are zero-filled, so they end the writable segment.
    pub fn add_counters(&mut self) {
        if let Some(data) = self.data.as_mut().filter(|_| self.layout.runtime.is_some()) {
            self.sections.add_zeroed(data, ".rbolt.counters", self.layout.regions.counters.clone());
        }
    }

    /// Makes sure that scripts can tell by a section's name that the file has been rewritten.
    pub fn mark_rewritten(&mut self) {
        self.sections.mark_rewritten(self.layout);
    }

    /// `updated` is `None` if debug information is not kept.
    pub fn replace_debug_sections(&mut self, updated: Option<Vec<NewSection>>) -> Dropped {
        debug::replace(&mut self.sections, updated)
    }

    pub fn add_unloaded(&mut self, sections: impl Iterator<Item = Output>) {
        self.sections.list.extend(sections);
    }

    pub fn update_notes_and_symbols(&mut self, frame_names: FrameNames, options: &Options) {
        if !options.keep_symbols {
            symbols::remove(&mut self.sections);
        }
        self.sections.number();
        notes::update(&mut self.old, &mut self.sections, &self.layout.map, options);
        symbols::update(&mut self.old, &mut self.sections, self.layout, frame_names, self.code_sections.clone());
    }

    /// Sections must have their numbers. After an error, the input's MiniDebugInfo stays as it is.
    pub fn update_mini_debug_info(&mut self) -> Result<()> {
        mini_debug_info::update(&mut self.sections, self.layout, self.code_sections.clone(), self.places.entry)
    }

    /// Whether the program headers end up at the end of the file, where they do not survive strip.
    pub fn moves_program_headers(&self) -> bool {
        self.header_space.is_at_end()
    }

    /// Adds the headers and the build-id, and writes everything. Returns the file's size, and what `check` found.
    pub fn write_file<T>(
        self,
        input: &Input,
        files: &mut OutputFiles,
        options: &Options,
        debug_file: Option<NewDebugFile<'_>>,
        check: Option<impl FnOnce(&[u8], Option<&[u8]>) -> Result<T>>,
    ) -> Result<(u64, Option<T>)> {
        let debug_file = debug_file.map(|file| {
            let (table, text) = (file.old.symbols(), self.code_sections.clone());
            let symbols =
                (!table.entries.is_empty()).then(|| symbols::update_other(table, &self.sections, self.layout, text));
            (file, symbols.unwrap_or_default())
        });
        let Self { layout, image, header_space, old, sections, places, chunks, .. } = self;
        let mut above = chunks;
        let new_code = code::chunks(layout, &old, &self.text);
        let segments = [Some(self.text), self.data, Some(self.rodata), self.header_stub];
        let segments: Vec<_> = segments.into_iter().flatten().collect();
        let (size, build_id) = headers::finish(image, &header_space, sections, &segments, &places, &old, &mut above);
        let mut below = old.chunks(input, &header_space, layout).chain(new_code).collect();
        if let Some(build_id) = build_id {
            build_id.stamp(&mut below, &mut above);
        }
        Ok((size, file::write(files, options, size, [below, above], debug_file, check)?))
    }
}

/// The most program headers that the output can need.
fn count_program_headers(layout: &Layout<'_>) -> usize {
    let (image, is_instrumented) = (layout.program.image, layout.runtime.is_some());
    let new_segments = if layout.regions.data.is_empty() { 2 } else { 3 };
    let has_unwind_tables =
        is_instrumented || !layout.regions.hook.is_empty() || !layout.program.frames.bytes.is_empty();
    let adds_unwind_header = has_unwind_tables && image.segment(elf::PT_GNU_EH_FRAME).is_none();
    image.segments.len() + new_segments + usize::from(adds_unwind_header)
}
