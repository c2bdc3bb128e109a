//! Puts updated debug information in the output and beside it, or else takes the old out.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use object::elf;

use super::file::write_text;
use super::sections::{Contents, Output, Sections};
use crate::dwarf::sections::{NewSection, is_debug_section};

/// What happened to the input's debug information.
#[derive(Debug, Clone, Copy, Default)]
pub struct Dropped {
    pub sections: bool,
    /// The name of a separate file of it.
    pub link: bool,
}

/// `changed` is `None` if debug information is not kept. It would describe the old code alone, and mislead a debugger.
pub fn replace(sections: &mut Sections<'_>, changed: Option<Vec<NewSection>>) -> Dropped {
    let mut dropped = Dropped::default();
    for section in sections.list.iter_mut().filter(|section| !section.is_loaded()) {
        let (is_link, is_stale) =
            (section.name == b".gnu_debuglink", changed.is_none() && is_debug_section(&section.name));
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

/// Nothing is put beside a device such as `/dev/null`.
pub fn write_split_files(files: &[(PathBuf, Vec<u8>)], output: &Path) -> Result<()> {
    if fs::metadata(output).is_ok_and(|metadata| !metadata.is_file()) {
        return Ok(());
    }
    files.iter().try_for_each(|(path, bytes)| {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder).with_context(|| format!("{}: cannot make it", folder.display()))?;
        write_text(path, bytes)
    })
}
