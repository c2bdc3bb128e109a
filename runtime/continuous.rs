//! Continuous mode: the counters are a mapping of a file, which every process shares and no crash can lose.

use crate::counters::Counters;
use crate::output::{PATH_SIZE, join, temporary_name};
use crate::shared::format::{FILE_ALIGNMENT, Field, HEADER_SIZE};
use crate::shared::tables::Tables;
use crate::system::{self, Errno, File, Memory, Mode};

/// Maps the counter file over the counters, and says whether that worked.
pub fn attach(tables: Tables<'static>) -> bool {
    let name = tables.list(Field::Path);
    match map(tables, name) {
        Ok(Some(memory)) => return Counters::new(tables).move_into(memory),
        Ok(None) => system::complain(&[b"rbolt: ", name, b" belongs to another build; writing a profile beside it\n"]),
        Err(errno) => errno.complain(b"map the counter file", name),
    }
    false
}

/// `None` if the file is not this build's.
fn map(tables: Tables<'_>, name: &[u8]) -> Result<Option<Memory>, Errno> {
    let mut memory = Memory::private(2 * PATH_SIZE)?;
    let (path, temporary) = memory.split(0).1.split_at_mut(PATH_SIZE);
    let (path, offset, size) =
        (join(path, &[name]), tables.0.len().next_multiple_of(FILE_ALIGNMENT), tables.get(Field::StateSize) as usize);
    let file = File::open(path, Mode::Existing).or_else(|_| {
        create(tables, temporary_name(temporary, name), path, offset + size)?;
        File::open(path, Mode::Existing)
    })?;
    let mut header = [0; HEADER_SIZE];
    file.read(&mut header)?;
    // Touching a page beyond the end of a file would kill the program.
    let is_own = header.iter().eq(tables.0.iter().take(HEADER_SIZE)) && file.size()? >= offset + size;
    is_own.then(|| Memory::of_file(&file, offset, size)).transpose()
}

/// Processes may start together, so the file appears whole, and the first to finish wins.
fn create(tables: Tables<'_>, temporary: &[u8], path: &[u8], size: usize) -> Result<(), Errno> {
    let file = File::open(temporary, Mode::Replace)?;
    let filled = file.write(tables.0).and_then(|()| file.reserve(size));
    let placed = filled.and_then(|()| system::link(temporary, path));
    system::remove(temporary);
    placed.or_else(|errno| if errno == Errno::EXISTS { Ok(()) } else { Err(errno) })
}
