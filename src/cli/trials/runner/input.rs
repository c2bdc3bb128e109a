//! Gives each run of the command the same standard input, where that is possible.

use std::fs::File;
use std::io::{BufRead, PipeWriter, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::process::Stdio;

use anyhow::{Context, Result};

/// What rbolt's standard input is, which decides whether a second run can have it too.
pub enum Input {
    /// A file, and the offset that every run starts from.
    File(File, u64),
    /// A pipe or a socket, which the first run may drain.
    Stream,
    /// A stream of which the next run in sight is to leave a copy, as a file for the runs after it.
    StreamToCopy,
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

    /// The input for a run out of the user's sight: the file from its start, or else nothing.
    pub fn again(&mut self) -> Result<Stdio> {
        let Self::File(file, start) = self else { return Ok(Stdio::null()) };
        file.seek(SeekFrom::Start(*start)).context("cannot rewind standard input")?;
        Ok(file.try_clone()?.into())
    }

    pub fn in_sight(&mut self) -> Result<Stdio> {
        match self {
            Self::File(..) => self.again(),
            Self::Stream | Self::Device => Ok(Stdio::inherit()),
            Self::StreamToCopy => {
                let (copy, (reader, writer)) = (tempfile::tempfile()?, std::io::pipe()?);
                *self = Self::File(copy.try_clone()?, 0);
                std::thread::Builder::new().spawn(move || tee(&copy, writer)).context("cannot start a thread")?;
                Ok(reader.into())
            }
        }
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

/// Ends when the stream does, or when the run no longer reads it. Later runs move the copy's offset, so that is not used.
fn tee(copy: &File, mut run: PipeWriter) -> std::io::Result<()> {
    let (mut stream, mut size) = (std::io::stdin().lock(), 0);
    while let chunk @ [_, ..] = stream.fill_buf()? {
        let len = chunk.len();
        copy.write_all_at(chunk, size)?;
        run.write_all(chunk)?;
        stream.consume(len);
        size += len as u64;
    }
    Ok(())
}
