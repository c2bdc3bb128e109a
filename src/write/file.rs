//! Puts the output in place, whole or not at all.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{Seek, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use memmap2::Mmap;
use rayon::prelude::*;

/// Some bytes of the output, at an offset.
pub enum Piece<'a> {
    Bytes(u64, Vec<u8>),
    Input(u64, &'a [u8]),
    /// Made when it is written, so that the whole file is never in memory.
    Deferred(u64, Box<dyn Fn() -> Result<Vec<u8>> + Send + Sync + 'a>),
}

/// No two pieces of one list overlap. The second list goes over the first. `check` sees the whole output before
/// anything else can.
pub fn write<T>(
    path: &Path,
    size: u64,
    below: Vec<Piece<'_>>,
    above: Vec<Piece<'_>>,
    check: Option<impl FnOnce(&[u8]) -> Result<T>>,
) -> Result<Option<T>> {
    let mut checked = None;
    let fill = |file: &File| -> Result<()> {
        file.set_len(size)?;
        [below, above].into_iter().try_for_each(|pieces| {
            pieces.into_par_iter().with_max_len(1).try_for_each(|piece| match piece {
                Piece::Bytes(offset, bytes) => anyhow::Ok(file.write_all_at(&bytes, offset)?),
                Piece::Input(offset, bytes) => Ok(file.write_all_at(bytes, offset)?),
                Piece::Deferred(offset, make) => Ok(file.write_all_at(&make()?, offset)?),
            })
        })?;
        // SAFETY: the file is a temporary of this process, and nothing writes to it any more.
        checked = check.map(|check| check(&unsafe { Mmap::map(file) }?)).transpose()?;
        Ok(())
    };
    put(path, 0o777, fill)?;
    Ok(checked)
}

/// Writes a file that is not a program.
pub fn write_text(path: &Path, text: &[u8]) -> Result<()> {
    put(path, 0o666, |file| Ok(file.write_all_at(text, 0)?))
}

/// The same, for one that is too large to hold.
pub fn write_stream(path: &Path, fill: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> Result<()> {
    put(path, 0o666, |mut file| {
        fill(&mut file)?;
        Ok(file.rewind()?)
    })
}

fn put(path: &Path, mode: u32, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let is_special = fs::metadata(path).is_ok_and(|metadata| !metadata.is_file());
    if is_special { stream(path, fill) } else { replace(path, mode, fill) }
        .with_context(|| format!("{}: cannot write it", path.display()))
}

/// A device or a pipe is written to, never replaced, and may not be able to seek.
fn stream(path: &Path, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let mut output = OpenOptions::new().write(true).open(path)?;
    let mut whole = tempfile::tempfile()?;
    fill(&whole)?;
    std::io::copy(&mut whole, &mut output)?;
    Ok(())
}

fn replace(path: &Path, mode: u32, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    // A symbolic link stays one, and what it leads to is replaced.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::metadata(folder)?;
    let temporary =
        tempfile::Builder::new().prefix(".rbolt-").permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    fill(temporary.as_file())?;
    temporary.persist(&path).map_err(|failure| failure.error)?;
    Ok(())
}
