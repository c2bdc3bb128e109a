//! Continuous mode: the counters are a mapping of a file, which every process shares and no crash can lose.

use crate::counters::Counters;
use crate::paths::{PATH_SIZE, join};
use crate::shared::format::{FILE_ALIGNMENT, Field, Flag, HEADER_SIZE};
use crate::shared::tables::Tables;
use crate::system::{self, Errno, File, Memory, Mode};
use crate::temporary::Temporary;
use crate::{access, collector, messages};

/// Maps the counter file over the counters, and says whether that worked.
pub fn attach(tables: Tables<'static>) -> bool {
    let name = tables.list(Field::Path);
    match map(tables, name) {
        Ok(Some(memory)) => return Counters::new(tables).move_into(memory),
        Ok(None) => {
            messages::complain(&[b"rbolt: ", name, b" belongs to another build; writing a profile beside it\n"])
        }
        Err(errno) => messages::cannot(b"map the counter file", name, errno),
    }
    false
}

fn counters_offset(tables: Tables<'_>) -> usize {
    tables.0.len().next_multiple_of(FILE_ALIGNMENT)
}

/// The size of a counter file that has no extents.
pub fn least_size(tables: Tables<'_>) -> usize {
    counters_offset(tables) + tables.get(Field::StateSize) as usize
}

/// `None` if the file is not this build's.
fn map(tables: Tables<'static>, name: &[u8]) -> Result<Option<Memory>, Errno> {
    let mut memory = Memory::private(2 * PATH_SIZE)?;
    let (path, spare) = memory.bytes().split_at_mut(PATH_SIZE);
    let path = join(path, &[name]);
    let file = match collector::open(path) {
        opened if crate::has(Flag::Collected) => opened.and_then(|file| fill(tables, &file).map(|()| file)),
        Err(Errno::NOT_FOUND) => {
            create(tables, path, spare)?;
            File::open(path, Mode::Existing)
        }
        opened => opened,
    }?;
    let status = file.status()?;
    // Touching a page beyond the end of a file would kill the program.
    if !status.is_regular() || status.size() < least_size(tables) {
        return Ok(None);
    }
    let mut header = [0; HEADER_SIZE];
    file.read_at(0, &mut header)?;
    if !header.iter().eq(tables.0.iter().take(HEADER_SIZE)) {
        return Ok(None);
    }
    // A copy of a counter file may have holes. Touching one on a full disk would kill the program too.
    if status.has_holes() {
        file.reserve(status.size())?;
    }
    let counters = Memory::of_file(&file, counters_offset(tables), tables.get(Field::StateSize) as usize)?;
    let in_file = Counters::over(tables, counters.words());
    let used = in_file.word(in_file.directory().used()) as usize;
    // Another process may have extended the file since its size was taken.
    if used > (file.status()?.size().saturating_sub(least_size(tables))) / 8 {
        return Ok(None);
    }

    // The file is opened again when it has to grow, and the program may have changed its directory by then.
    let mut full_path = Memory::private(PATH_SIZE)?;
    match system::working_directory(spare) {
        Ok(directory) if name.first() != Some(&b'/') => join(full_path.bytes(), &[directory, b"/", name]),
        _ => join(full_path.bytes(), &[name]),
    };
    crate::private().extents.reserve_in_file(tables, &file, &status, full_path, used);
    Ok(Some(counters))
}

/// Processes may start together, so the file appears whole, and the first to finish wins.
fn create(tables: Tables<'_>, path: &[u8], memory: &mut [u8]) -> Result<(), Errno> {
    let mut temporary = Temporary::beside(path, access::for_new_file(path), memory)?;
    temporary.file.write(tables.0)?;
    temporary.file.reserve(least_size(tables))?;
    match temporary.publish(path) {
        Err(Errno::EXISTS) => Ok(()),
        published => published,
    }
}

/// Gives the collector's empty file its contents. It reaches its size last, so one that has the size is complete.
fn fill(tables: Tables<'_>, file: &File) -> Result<(), Errno> {
    let is_complete = || file.status().map(|status| status.size() >= least_size(tables));
    if is_complete()? {
        return Ok(());
    }
    file.lock();
    let mut filled = Ok(());
    if is_complete() == Ok(false) {
        // Another process may have been killed halfway.
        filled = file.shorten(0).and_then(|()| file.write(tables.0)).and_then(|()| file.reserve(least_size(tables)));
    }
    if filled.is_err() {
        let _ = file.shorten(0);
    }
    file.unlock();
    filled
}
