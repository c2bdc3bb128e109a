//! Assembles the output from its chunks.

use std::os::unix::fs::FileExt;

use anyhow::Result;
use memmap2::Mmap;
use rayon::prelude::*;

use super::companion::SymbolTable;
use super::debug_file::NewDebugFile;
use crate::base::OutputFiles;
use crate::options::Options;

/// Some bytes of the output, at an offset.
pub enum Chunk<'a> {
    Bytes(u64, Vec<u8>),
    Input(u64, &'a [u8]),
    /// Made when it is written, so that the whole file is never in memory.
    Deferred(u64, Box<dyn Fn() -> Result<Vec<u8>> + Send + Sync + 'a>),
}

/// No two chunks of one list overlap. `above` is written over `below`. `check` sees the whole output, and its debug
/// file if it has one, before anything else can.
pub fn write<T>(
    files: &mut OutputFiles,
    options: &Options,
    size: u64,
    [below, above]: [Vec<Chunk<'_>>; 2],
    debug_file: Option<(NewDebugFile<'_>, SymbolTable)>,
    check: Option<impl FnOnce(&[u8], Option<&[u8]>) -> Result<T>>,
) -> Result<Option<T>> {
    let (mut checked, mut beside) = (None, OutputFiles::default());
    files.add_program(&options.output, &options.input, |file| {
        file.set_len(size)?;
        [below, above].into_iter().try_for_each(|chunks| {
            chunks.into_par_iter().with_max_len(1).try_for_each(|chunk| match chunk {
                Chunk::Bytes(offset, bytes) => anyhow::Ok(file.write_all_at(&bytes, offset)?),
                Chunk::Input(offset, bytes) => Ok(file.write_all_at(bytes, offset)?),
                Chunk::Deferred(offset, make) => Ok(file.write_all_at(&make()?, offset)?),
            })
        })?;
        let debug_file = debug_file.map(|(it, symbols)| it.write(file, symbols, &mut beside)).transpose()?;
        // SAFETY: the file is a temporary of this process, and nothing writes to it any more.
        checked = check.map(|check| check(&unsafe { Mmap::map(file) }?, debug_file.as_deref())).transpose()?;
        Ok(())
    })?;
    files.append(beside);
    Ok(checked)
}
