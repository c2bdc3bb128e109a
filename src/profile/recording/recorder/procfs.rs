//! What `/proc` says of a running process. One that has exited simply has no threads and no mappings.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use bstr::ByteSlice;
use rustc_hash::FxHashMap;

use super::Output;
use crate::format::perf::writer::Mapping;
use crate::profile::recording::build_id_of;

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn is_running(thread: u32) -> bool {
    // The line is `TID (NAME) STATE ...`, and the name may hold any bytes.
    let stat = fs::read(format!("/proc/{thread}/task/{thread}/stat")).unwrap_or_default();
    stat.rsplit_once_str(") ").is_some_and(|(_, rest)| rest.starts_with(b"R"))
}

#[derive(Default)]
pub struct Mappings {
    /// By the device and the inode, as `/proc` spells them.
    build_ids: FxHashMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Mappings {
    /// Records a process's mappings of code with their build-ids, or only the one that holds the address `around`.
    pub fn write(&mut self, out: &mut Output, pid: u32, time: u64, around: Option<u64>) -> io::Result<()> {
        let number = |digits: &[u8]| u64::from_str_radix(digits.to_str().ok()?, 16).ok();
        for line in fs::read(format!("/proc/{pid}/maps")).unwrap_or_default().lines() {
            let fields: Vec<_> = line.splitn_str(6, " ").collect();
            let [range, [_, _, b'x', _], offset, device, inode, path] = fields[..] else { continue };
            let ends = range.split_once_str("-").and_then(|(start, end)| Some(number(start)?..number(end)?));
            let (Some(addresses), Some(offset), path) = (ends, number(offset), path.trim_ascii_start()) else {
                continue;
            };
            if !path.starts_with(b"/") || around.is_some_and(|address| !addresses.contains(&address)) {
                continue;
            }
            // The path is the process's own if that has another mount namespace, and otherwise ours.
            let within_root = [format!("/proc/{pid}/root").as_bytes(), path].concat();
            let read = || [&within_root, path].into_iter().find_map(|it| build_id_of(Path::new(OsStr::from_bytes(it))));
            let key = [device, b" ", inode].concat();
            let build_id =
                around.is_none().then(|| self.build_ids.entry(key).or_insert_with(read).as_deref()).flatten();
            let inode = inode.to_str_lossy().parse().unwrap_or(0);
            out.mapping(pid, time, &Mapping { addresses, offset, path, build_id, inode })?;
        }
        Ok(())
    }
}
