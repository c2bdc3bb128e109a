//! Writes the separate debug file of an output whose input had one.
//!
//! Each of the two files identifies the other: the debug file has the output's build-id, and the output has the debug
//! file's checksum. So the output is written first with a checksum of zero, which is what its build-id is a hash of, and
//! the checksum is filled in last.

use std::borrow::Cow;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use memmap2::Mmap;
use object::elf;
use object::read::elf::FileHeader as _;

use super::companion::{Companion, SymbolTable};
use crate::base::OutputFiles;
use crate::base::paths::{relative_to, with_suffix};
use crate::format::debug_file::{self, LINK, SHARED_LINK, SharedLink};
use crate::format::debug_sections::{NewSection, is_debug_section};
use crate::format::verifier_map;
use crate::options::{DebugFilePlace, Options};
use crate::program::elf::{DebugFile, LE, Section, read_sections};

pub struct NewDebugFile<'a> {
    pub path: PathBuf,
    pub old: &'a DebugFile,
    /// Where the file is that the old one shares with others, if there is one.
    pub shared: Option<&'a Path>,
    /// The debug sections that differ from the old file's.
    pub changed: Vec<NewSection>,
}

/// Where the output's debug file goes. Nothing is put beside a device such as `/dev/null`.
pub fn debug_file_path(old: &DebugFile, options: &Options) -> Option<PathBuf> {
    let is_needed = |path: &Path| {
        let is_in_place = OutputFiles::is_same_file(&options.input, &options.output);
        !is_in_place && [&options.input, &old.path].iter().any(|it| OutputFiles::is_same_file(it, path))
    };
    match &options.debug_info.as_ref()?.debug_file {
        DebugFilePlace::At(path) => Some(path.clone()),
        DebugFilePlace::Nowhere => None,
        DebugFilePlace::BesideOutput if fs::metadata(&options.output).is_ok_and(|it| !it.is_file()) => None,
        DebugFilePlace::BesideOutput => {
            [".debug", ".new.debug"].map(|it| with_suffix(&options.output, it)).into_iter().find(|it| !is_needed(it))
        }
    }
}

impl NewDebugFile<'_> {
    /// The output's `.gnu_debuglink`, as yet without the checksum.
    pub fn link(&self) -> Vec<u8> {
        debug_file::encode_link(self.path.file_name().unwrap_or_default(), 0)
    }

    /// Adds the debug file to `files`, and puts its checksum in `output`, which is otherwise complete. Returns the
    /// debug file's contents.
    pub fn write(self, output: &File, symbols: SymbolTable, files: &mut OutputFiles) -> Result<Mmap> {
        // SAFETY: the file is a temporary of this process, and the mapping is dropped before it is written again.
        let program = unsafe { Mmap::map(output) }?;
        let (header, sections) = read_sections(&program)?;
        let link = sections.iter().rfind(|it| it.name == LINK.as_bytes()).context("the output has no link")?;
        let checksum_offset = link.offset + link.size - 4;

        let mut file = Companion::new(*header, header.program_headers(LE, &*program)?);
        sections.iter().filter(|it| it.is_loaded()).for_each(|it| file.mirror(it));
        // Some kinds of strip remove the map from the output. Its copy here still serves `rbolt symbolize`.
        let is_copied = |it: &&Section<'_>| it.kind == elf::SHT_NOTE || it.name == verifier_map::SECTION.as_bytes();
        sections.iter().filter(|it| !it.is_loaded()).filter(is_copied).for_each(|it| file.add(it, it.data.into()));
        let (path, old) = (self.path.clone(), self.old);
        self.add_debug_sections(&mut file)?;
        if !symbols.entries.is_empty() {
            file.add_symbols(symbols);
        }

        let (pieces, mut checksum) = (file.finish()?, crc32fast::Hasher::new());
        pieces.iter().for_each(|piece| checksum.update(piece));
        let written = files.add_mapped(&path, &old.path, |out| pieces.iter().try_for_each(|it| out.write_all(it)))?;
        drop(pieces);
        drop(program);
        output.write_all_at(&checksum.finalize().to_le_bytes(), checksum_offset)?;
        Ok(written)
    }

    fn add_debug_sections<'f>(self, file: &mut Companion<'f>) -> Result<()>
    where
        Self: 'f,
    {
        let (sections, link) = (read_sections(&self.old.bytes)?.1, self.shared_link());
        let mut contents: Vec<Cow<'_, [u8]>> = sections.iter().map(|section| section.data.into()).collect();
        let mut added = Vec::new();
        for NewSection { index, name, bytes } in self.changed {
            match index {
                Some(index) => contents[index] = bytes.into(),
                None => added.push((name, bytes)),
            }
        }
        for (section, bytes) in sections.iter().zip(contents).filter(|(it, _)| !it.is_loaded() && !it.data.is_empty()) {
            let section = Section { link: 0, info: 0, ..*section };
            match &link {
                Some((name, bytes)) if section.name == name.as_bytes() => file.add(&section, bytes.clone().into()),
                _ if is_debug_section(section.name)
                    || [SHARED_LINK.as_bytes(), b".comment"].contains(&section.name) =>
                {
                    file.add(&section, bytes)
                }
                _ => {}
            }
        }
        for (name, bytes) in added {
            file.add(&Section::unloaded(name.as_bytes(), elf::SHT_PROGBITS, 1), bytes.into());
        }
        Ok(())
    }

    /// The section that leads to the shared file from the new debug file's folder, if the old one would not.
    fn shared_link(&self) -> Option<(&'static str, Vec<u8>)> {
        let link = SharedLink::of(&self.old.bytes).filter(|link| link.path.is_relative())?;
        let (shared, own) = (self.shared?.canonicalize().ok()?, path::absolute(&self.path).ok()?);
        let folder = own.parent()?;
        // The folder may be a copy of the old one, with its own copy of the shared file.
        if link.open_at(folder.join(link.path)).is_some() {
            return None;
        }
        Some((link.section, link.encode(&relative_to(folder, &shared).unwrap_or(shared))))
    }
}
