//! Puts updated debug information in the output and beside it, or else takes the old out.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use object::elf;

use super::sections::{Contents, Output, Sections};
use crate::base::OutputFiles;
use crate::emit::dwarf::SplitFile;
use crate::format::debug_file::LINK;
use crate::format::debug_sections::{NewSection, is_debug_section};

/// What happened to the input's debug information.
#[derive(Debug, Clone, Copy, Default)]
pub struct Dropped {
    /// Whether the debug sections have been dropped.
    pub sections: bool,
    /// Whether `.gnu_debuglink`, which names a separate file of debug information, has been dropped.
    pub link: bool,
}

/// `changed` is `None` if debug information is not kept. The old sections are then dropped, because they describe only
/// the old code and would mislead a debugger.
pub fn replace(sections: &mut Sections<'_>, changed: Option<Vec<NewSection>>) -> Dropped {
    let mut dropped = Dropped::default();
    for section in sections.list.iter_mut().filter(|section| !section.is_loaded()) {
        let (is_link, is_stale) =
            (section.name == LINK.as_bytes(), changed.is_none() && is_debug_section(&section.name));
        if is_link || is_stale {
            section.contents = Contents::Dropped;
            dropped = Dropped { sections: dropped.sections || is_stale, link: dropped.link || is_link };
        }
    }
    for NewSection { index, name, bytes } in changed.into_iter().flatten() {
        match index {
            Some(index) => sections.list[index].set_bytes(bytes),
            None => sections.list.push(Output::unloaded(&name, elf::SHT_PROGBITS, 1, bytes)),
        }
    }
    dropped
}

/// Saves the updated `.dwo` and `.dwp` files. Nothing is put beside a device such as `/dev/null`.
pub fn write_split_files(split_files: Vec<SplitFile>, output: &Path) -> Result<OutputFiles> {
    let mut files = OutputFiles::default();
    if fs::metadata(output).is_ok_and(|metadata| !metadata.is_file()) {
        return Ok(files);
    }
    // An object that was linked twice gives the same path twice.
    let by_path: BTreeMap<_, _> = split_files.into_iter().map(|file| (file.path.clone(), file)).collect();
    for SplitFile { path, source, bytes } in by_path.into_values() {
        files.add_with_folders(&path, &source, &bytes).context(
            "cannot save the split debug information (-dwarf-output-path puts it elsewhere, and \
             -update-debug-sections=0 leaves it out)",
        )?;
    }
    Ok(files)
}
