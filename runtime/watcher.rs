//! A process that writes the profile every so often, and once more when the program has gone, however it went.
//!
//! The program's `wait` does not see it, and it holds none of the program's files, so it keeps no pipe or socket
//! open. It learns of the end from a System V segment, which the kernel detaches on exit and on `exec`, and which a
//! fork inherits: unlike a pipe, that takes no descriptor.

use crate::shared::format::{Field, Flag};
use crate::shared::tables::Tables;
use crate::snapshot::Occasion;
use crate::system::{self, Errno, Lifeline};

const POLLS_PER_SECOND: u64 = 20;

/// Starts the watcher, and gives the address at which this process holds the lifeline.
pub fn start(tables: Tables<'static>) -> Result<usize, Errno> {
    let lifeline = Lifeline::new()?;
    system::spawn_unseen(|| watch(tables, &lifeline))?;
    if !crate::has(Flag::WaitForks) {
        lifeline.withhold_from_forks();
    }
    Ok(lifeline.address)
}

fn watch(tables: Tables<'static>, lifeline: &Lifeline) {
    system::detach_from_terminal_and_files();
    let period = tables.get(Field::SleepTime) * POLLS_PER_SECOND;
    let mut polls = 0;
    loop {
        let is_last = lifeline.holders() <= 1;
        polls += 1;
        if is_last || polls > period {
            polls = 1;
            crate::write_profile(if is_last { Occasion::Exit } else { Occasion::EndOfInterval });
        }
        if is_last {
            return;
        }
        system::sleep(1_000_000_000 / POLLS_PER_SECOND);
    }
}
