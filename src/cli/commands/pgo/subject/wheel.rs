//! Python's wheels, which are ZIP archives that list each file's hash and size in `NAME.dist-info/RECORD`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rbolt::OutputFiles;
use sha2::{Digest, Sha256};
use zip::{ZipArchive, ZipWriter};

use crate::cli::messages;

/// The most that a wheel may unpack to. The largest on PyPI have a few GiB.
const SIZE_LIMIT: u64 = 32 << 30;
const EXECUTE_BITS: u32 = 0o111;

pub fn has_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "whl")
}

fn open(path: &Path) -> Result<ZipArchive<BufReader<File>>> {
    ZipArchive::new(BufReader::new(File::open(path).context("cannot read it")?)).context("it is not a ZIP archive")
}

/// The file that an entry is unpacked to, below the root.
fn place_of(name: &str) -> Result<PathBuf> {
    let parts = Path::new(name).components().filter(|&part| part != Component::CurDir);
    ensure!(parts.clone().all(|part| matches!(part, Component::Normal(_))), "its entry {name} leads out of its folder");
    Ok(parts.collect())
}

/// The name of a file in the wheel's own `.dist-info` folder. Packages that it bundles have theirs further down.
fn metadata_name(entry: &str) -> Option<&str> {
    entry.split_once('/').filter(|(folder, _)| folder.ends_with(".dist-info")).map(|(_, name)| name)
}

/// As with pip, every entry becomes a plain file or folder. So there is no link through which another could escape.
pub fn unpack(wheel: &Path, root: &Path) -> Result<()> {
    let mut archive = open(wheel)?;
    let (mut size, mut records) = (0_u64, 0);
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index)?;
        place_of(&entry.name()?)?;
        size = size.saturating_add(entry.size());
        records += usize::from(metadata_name(&entry.name()?) == Some("RECORD"));
    }
    ensure!(size <= SIZE_LIMIT, "it unpacks to {size} bytes; the limit is 32 GiB");
    ensure!(!archive.has_duplicate_names(), "two of its entries have the same name");
    ensure!(records == 1, "it is not a wheel, which has exactly one NAME.dist-info/RECORD");
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let name = entry.name()?.to_string();
        let (path, size) = (root.join(place_of(&name)?), entry.size());
        let mode = if entry.unix_mode().is_some_and(|mode| mode & EXECUTE_BITS != 0) { 0o755 } else { 0o644 };
        let mut write = || {
            if entry.is_dir() {
                return Ok(fs::create_dir_all(&path)?);
            }
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            let mut file = File::create_new(&path)?;
            // Reading past the end makes the archive check the entry's CRC.
            ensure!(io::copy(&mut entry.by_ref().take(size + 1), &mut file)? == size, "its size is wrong");
            Ok(file.set_permissions(Permissions::from_mode(mode))?)
        };
        write().with_context(|| format!("cannot unpack its entry {name}"))?;
    }
    Ok(())
}

/// Writes `wheel` again, with the `changed` files taken from the folder `root`. Other entries keep their very bytes.
pub fn pack(wheel: &Path, root: &Path, changed: &BTreeSet<&Path>, output: &Path) -> Result<()> {
    let packed = root.with_extension("whl");
    write_archive(wheel, root, changed, &packed).with_context(|| format!("{}: cannot write it", output.display()))?;
    let mut files = OutputFiles::default();
    files.add(output, Some(wheel), &fs::read(packed)?)?;
    files.commit()
}

fn write_archive(wheel: &Path, root: &Path, changed: &BTreeSet<&Path>, packed: &Path) -> Result<()> {
    let (mut archive, mut writer) = (open(wheel)?, ZipWriter::new(File::create(packed)?));
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index)?;
        let name = entry.name()?.to_string();
        let place = place_of(&name)?;
        let contents = match metadata_name(&name) {
            Some("RECORD") => update_record(&fs::read(root.join(&place))?, root, changed)?,
            Some("RECORD.jws" | "RECORD.p7s") => {
                messages::warning(format_args!("{name} is left out, because it signs the old files"));
                continue;
            }
            _ if changed.contains(place.as_path()) => fs::read(root.join(&place))?,
            _ => {
                writer.raw_copy_file(entry)?;
                continue;
            }
        };
        writer.start_file(name, entry.options().large_file(contents.len() >= u32::MAX as usize))?;
        writer.write_all(&contents)?;
    }
    writer.finish()?;
    Ok(())
}

/// Each row has a path, a hash and a size.
fn update_record(record: &[u8], root: &Path, changed: &BTreeSet<&Path>) -> Result<Vec<u8>> {
    let mut fresh = BTreeMap::new();
    for &place in changed {
        let contents = fs::read(root.join(place))?;
        fresh.insert(
            place,
            (format!("sha256={}", URL_SAFE_NO_PAD.encode(Sha256::digest(&contents))), contents.len().to_string()),
        );
    }
    let mut rows = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(record);
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    for row in rows.records() {
        let row = row.context("its RECORD is damaged")?;
        let name = row.get(0).unwrap_or_default();
        match place_of(name).ok().and_then(|place| fresh.get(place.as_path())) {
            Some((hash, size)) => writer.write_record([name, hash, size])?,
            None if matches!(metadata_name(name), Some("RECORD.jws" | "RECORD.p7s")) => {}
            None => writer.write_record(&row)?,
        }
    }
    Ok(writer.into_inner()?)
}
