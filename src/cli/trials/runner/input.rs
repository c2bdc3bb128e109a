//! Gives each run of the command the same standard input, where that is possible.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileTypeExt;
use std::process::Stdio;

use anyhow::{Context, Result};

/// What rbolt's standard input is, which decides whether a second run can have it too.
pub enum Input {
    /// A file, and the offset that every run starts from.
    File(File, u64),
    /// A pipe or a socket, which the first run may drain.
    Stream,
    /// A terminal or another device.
    Device,
}

impl Input {
    pub fn find() -> Result<Self> {
        let mut file = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        Ok(if kind.is_file() {
            let start = file.stream_position()?;
            Self::File(file, start)
        } else if kind.is_fifo() || kind.is_socket() {
            Self::Stream
        } else {
            Self::Device
        })
    }

    pub fn rewind(&mut self) -> Result<()> {
        if let Self::File(file, start) = self {
            file.seek(SeekFrom::Start(*start)).context("cannot rewind standard input")?;
        }
        Ok(())
    }

    /// The input for a run that may overlap others: the file, with an offset of its own, or else nothing.
    pub fn separate(&self) -> Result<Stdio> {
        let Self::File(shared, start) = self else { return Ok(Stdio::null()) };
        let mut own = File::open(format!("/proc/self/fd/{}", shared.as_raw_fd())).or_else(|_| {
            // Under sudo, the shell may have opened a file that this user may not open.
            let (mut source, mut copy) = (shared, tempfile::tempfile()?);
            source.rewind()?;
            std::io::copy(&mut source, &mut copy).map(|_| copy)
        })?;
        own.seek(SeekFrom::Start(*start))?;
        Ok(own.into())
    }
}
