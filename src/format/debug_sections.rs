//! Decompresses a file's debug sections for reading, and compresses their replacements in the same way.

use std::borrow::Cow;
use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use gimli::SectionId;
use object::read::elf::ElfFile64;
use object::{CompressionFormat, LittleEndian, Object, ObjectSection, elf};
use rayon::prelude::*;

use super::debug_file::DwarfFiles;
use crate::base::Reader;

pub type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;

/// A section that claims to unpack to more than this many times its size is refused. Real debug information compresses
/// by a factor of about five.
const LARGEST_RATIO: u64 = 1 << 10;
/// A larger section could not be addressed by the offsets of 32-bit DWARF.
const LARGEST_SECTION: u64 = u32::MAX as u64;

pub struct DebugSections<'a> {
    pub list: Vec<Section<'a>>,
    /// Those of the file that dwz has moved common strings and DIEs to.
    shared: Option<Box<Self>>,
}

pub struct Section<'a> {
    pub index: usize,
    pub name: String,
    pub bytes: Cow<'a, [u8]>,
    compression: Compression,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Compression {
    None,
    Zlib,
    Zstd,
    /// The old form, whose sections are named `.zdebug_*`.
    GnuZlib,
}

/// The name and the contents of a debug section of the output.
pub struct NewSection {
    /// The input's section that it replaces.
    pub index: Option<usize>,
    pub name: String,
    pub bytes: Vec<u8>,
}

pub fn is_debug_section(name: &[u8]) -> bool {
    [&b".debug"[..], b".zdebug", b".gdb_index"].iter().any(|prefix| name.starts_with(prefix))
}

impl<'a> DebugSections<'a> {
    /// A shared file that cannot be read is treated as missing, which costs only the names that it holds.
    pub fn read_with_shared(files: DwarfFiles<'a>) -> Result<Self> {
        let shared = files.shared.and_then(|file| Self::read(file).ok()).map(Box::new);
        Ok(Self { shared, ..Self::read(files.main)? })
    }

    pub fn read(file: &'a [u8]) -> Result<Self> {
        let file_size = file.len();
        let file = ElfFile64::<LittleEndian>::parse(file)?;
        let found = file.sections().filter_map(|section| {
            let name = section.name().ok().filter(|name| is_debug_section(name.as_bytes()))?;
            Some((section.index().0, name, section.compressed_data()))
        });
        let found: Vec<_> = found.collect();
        let stored_size: usize = found.iter().filter_map(|it| it.2.as_ref().ok()).map(|stored| stored.data.len()).sum();
        ensure!(stored_size <= file_size, "its debug sections overlap");
        let sections = found.into_par_iter().map(|(index, name, stored)| {
            let stored = stored.context(name.to_owned())?;
            let compression = match stored.format {
                CompressionFormat::None => Compression::None,
                CompressionFormat::Zlib if name.starts_with(".z") => Compression::GnuZlib,
                CompressionFormat::Zlib => Compression::Zlib,
                CompressionFormat::Zstandard => Compression::Zstd,
                _ => bail!("{name} is compressed in an unknown way"),
            };
            let bytes = compression.undo(stored.data, stored.uncompressed_size).context(name.to_owned())?;
            Ok(Section { index, name: name.replacen(".zdebug", ".debug", 1), bytes, compression })
        });
        Ok(Self { list: sections.collect::<Result<_>>()?, shared: None })
    }

    /// The first section of a name, which is empty if there is none.
    pub fn get(&self, name: &str) -> &[u8] {
        self.list.iter().find(|section| section.name == name).map_or(&[], |section| &section.bytes)
    }

    pub fn reader(&self, id: SectionId, suffix: &str) -> Reader<'_> {
        Reader::new(self.get(&[id.name(), suffix].concat()), gimli::LittleEndian)
    }

    /// `suffix` ends the name of every section.
    pub fn dwarf(&self, suffix: &str) -> Result<Dwarf<'_>> {
        let mut dwarf = Dwarf::load(|id| anyhow::Ok(self.reader(id, suffix)))?;
        if let Some(shared) = &self.shared {
            dwarf.set_sup(shared.dwarf(suffix)?);
        }
        Ok(dwarf)
    }

    /// Makes the section that replaces `name`, compressed in the same way as the input's.
    pub fn replace(&self, name: &str, bytes: Vec<u8>) -> Result<NewSection> {
        match self.list.iter().find(|section| section.name == name) {
            Some(section) => section.replace(bytes),
            None => Ok(NewSection { index: None, name: name.into(), bytes }),
        }
    }
}

impl Section<'_> {
    pub fn replace(&self, bytes: Vec<u8>) -> Result<NewSection> {
        Ok(NewSection { index: Some(self.index), name: self.name.clone(), bytes: self.compression.apply(bytes)? })
    }
}

impl Compression {
    fn undo(self, stored: &[u8], size: u64) -> Result<Cow<'_, [u8]>> {
        ensure!(size <= LARGEST_SECTION, "it is larger than 4 GiB");
        ensure!(
            size <= LARGEST_RATIO * stored.len() as u64,
            "it claims to be over {LARGEST_RATIO} times its stored size"
        );
        let mut bytes = Vec::new();
        match self {
            Self::None => return Ok(stored.into()),
            Self::Zlib | Self::GnuZlib => flate2::bufread::ZlibDecoder::new(stored).take(size).read_to_end(&mut bytes),
            Self::Zstd => zstd::Decoder::with_buffer(stored)?.take(size).read_to_end(&mut bytes),
        }?;
        ensure!(bytes.len() as u64 == size, "it is shorter than it claims");
        Ok(bytes.into())
    }

    fn apply(self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let size = bytes.len() as u64;
        let header = |kind: elf::CompressionType| [kind.0.into(), size, 1].map(u64::to_le_bytes).concat();
        let mut stored = match self {
            Self::None => return Ok(bytes),
            Self::Zlib => header(elf::ELFCOMPRESS_ZLIB),
            Self::Zstd => header(elf::ELFCOMPRESS_ZSTD),
            Self::GnuZlib => [&b"ZLIB"[..], &size.to_be_bytes()].concat(),
        };
        if self == Self::Zstd {
            zstd::stream::copy_encode(&bytes[..], &mut stored, 1)?;
        } else {
            let mut encoder = flate2::write::ZlibEncoder::new(&mut stored, flate2::Compression::new(2));
            encoder.write_all(&bytes)?;
            encoder.finish()?;
        }
        Ok(stored)
    }
}
