//! Finds the separate debug file of a stripped program, and the file that dwz has made several of those share.
//!
//! The places are those in which gdb looks. A file is taken only if its build-id, or else its checksum, is the one that
//! the program asks for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gimli::Reader as _;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

use crate::base::{Input, OutputFiles, reader};
use crate::options::DebugFileSearch;

/// The section that has the name and the checksum of a program's debug file.
pub const LINK: &str = ".gnu_debuglink";
/// The section that has the path and the build-id of a shared file.
pub const SHARED_LINK: &str = ".gnu_debugaltlink";
/// DWARF 5's form of the same, which `dwz -5` writes.
pub const SUPPLEMENT_LINK: &str = ".debug_sup";
const SYSTEM_FOLDER: &str = "/usr/lib/debug";

type Elf<'a> = ElfFile64<'a, LittleEndian>;

pub struct Found {
    pub path: PathBuf,
    pub bytes: Input,
}

/// What tells a program's debug file from any other.
#[derive(Clone, Copy, Default)]
pub struct Identity<'a> {
    pub build_id: Option<&'a [u8]>,
    /// The file's name, and the CRC-32 of its contents.
    link: Option<(&'a OsStr, u32)>,
}

/// The files in which a program's DWARF is.
#[derive(Clone, Copy)]
pub struct DwarfFiles<'a> {
    pub main: &'a [u8],
    pub shared: Option<&'a [u8]>,
}

/// How a file refers to the file that it shares with others.
pub struct SharedLink<'a> {
    pub section: &'static str,
    /// A relative path starts at the folder that really holds the referring file.
    pub path: &'a Path,
    id: &'a [u8],
    /// The section's bytes before and after the path.
    around: [&'a [u8]; 2],
}

fn parse(bytes: &[u8]) -> Result<Elf<'_>> {
    Elf::parse(bytes).ok().context("it is damaged, or is not a 64-bit ELF file")
}

fn contents<'a>(file: &Elf<'a>, name: &str) -> Option<&'a [u8]> {
    file.section_by_name(name)?.data().ok().filter(|bytes| !bytes.is_empty())
}

fn build_id<'a>(file: &Elf<'a>) -> Option<&'a [u8]> {
    file.build_id().ok().flatten().filter(|id| !id.is_empty())
}

/// Whether a file has DWARF that describes its functions, and so needs no debug file.
pub fn has_dwarf(bytes: &[u8]) -> bool {
    parse(bytes).is_ok_and(|file| [".debug_info", ".zdebug_info"].iter().any(|name| contents(&file, name).is_some()))
}

pub fn hexadecimal(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The contents of a [`LINK`] section. The checksum is its last four bytes.
pub fn encode_link(name: &OsStr, checksum: u32) -> Vec<u8> {
    let mut bytes = name.as_bytes().to_vec();
    bytes.resize((bytes.len() + 1).next_multiple_of(4), 0);
    bytes.extend(checksum.to_le_bytes());
    bytes
}

fn folders(search: &DebugFileSearch) -> impl Iterator<Item = &Path> {
    search.folders.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_FOLDER)])
}

fn places_by_id(id: &[u8], search: &DebugFileSearch) -> Vec<PathBuf> {
    let Some((first, rest)) = id.split_first() else { return Vec::new() };
    folders(search).map(|folder| folder.join(format!(".build-id/{first:02x}/{}.debug", hexadecimal(rest)))).collect()
}

fn real_folder(file: &Path) -> Option<PathBuf> {
    Some(file.canonicalize().ok()?.parent()?.into())
}

impl<'a> Identity<'a> {
    pub fn by_build_id(id: &'a [u8]) -> Self {
        Self { build_id: Some(id), link: None }
    }

    pub fn of(program: &'a [u8]) -> Self {
        let Ok(file) = parse(program) else { return Self::default() };
        let link = file.gnu_debuglink().ok().flatten();
        let link = link.and_then(|(name, checksum)| Some((Path::new(OsStr::from_bytes(name)).file_name()?, checksum)));
        Self { build_id: build_id(&file), link }
    }

    /// Finds the debug file of the program at `program`, and gives it to `read`, which may refuse it too.
    ///
    /// Only a file that `search` names can cause an error. For any other that is refused, a line is added to `refused`.
    pub fn find<T>(
        &self,
        program: &Path,
        search: &DebugFileSearch,
        refused: &mut Vec<String>,
        read: impl Fn(Found) -> Result<T>,
    ) -> Result<Option<T>> {
        let open = |path: &Path| {
            let bytes = Input::open(path)?;
            let checked = self.check(&bytes, program).and_then(|()| read(Found { path: path.into(), bytes }));
            checked.with_context(|| path.display().to_string())
        };
        if let Some(path) = &search.file {
            return open(path).map(Some);
        }
        let mut tried = vec![program.to_owned()];
        for path in self.places(program, search).into_iter().filter(|path| search.is_on && path.is_file()) {
            if tried.iter().any(|earlier| OutputFiles::is_same_file(earlier, &path)) {
                continue;
            }
            match open(&path) {
                Ok(found) => return Ok(Some(found)),
                Err(error) => refused.push(format!("{error:#}")),
            }
            tried.push(path);
        }
        Ok(None)
    }

    fn places(&self, program: &Path, search: &DebugFileSearch) -> Vec<PathBuf> {
        let mut places = places_by_id(self.build_id.unwrap_or_default(), search);
        let Some((name, _)) = self.link else { return places };
        let real = real_folder(program);
        for folder in program.parent().into_iter().chain(real.as_deref()) {
            places.extend([folder.join(name), folder.join(".debug").join(name)]);
        }
        if let Some(mirrored) = real.as_deref().and_then(|real| real.strip_prefix("/").ok()) {
            places.extend(folders(search).map(|folder| folder.join(mirrored).join(name)));
        }
        places
    }

    /// dwz and objcopy change a debug file's checksum and keep its build-id, so the id decides where there is one.
    fn check(&self, candidate: &[u8], program: &Path) -> Result<()> {
        let program = program.display();
        match (self.build_id, build_id(&parse(candidate)?), self.link) {
            (Some(wanted), Some(found), _) => ensure!(
                wanted == found,
                "it is not the debug file of {program}: its build-id is {}, and not {}",
                hexadecimal(found),
                hexadecimal(wanted)
            ),
            (.., Some((_, checksum))) => ensure!(
                crc32fast::hash(candidate) == checksum,
                "it is not the debug file of {program}: its checksum is not the one in {LINK}"
            ),
            (None, None, None) => {}
            _ => bail!("it is not the debug file of {program}: only one of the two has a build-id"),
        }
        Ok(())
    }
}

impl<'a> SharedLink<'a> {
    pub fn of(file: &'a [u8]) -> Option<Self> {
        let file = parse(file).ok()?;
        if let Some(bytes) = contents(&file, SHARED_LINK) {
            let (path, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == 0)?);
            let path = Path::new(OsStr::from_bytes(path));
            return Some(Self { section: SHARED_LINK, path, id: &rest[1..], around: [&[], rest] });
        }
        Self::of_supplement_section(&file).filter(|link| !link.path.as_os_str().is_empty())
    }

    /// The section has a version of two bytes, a byte that marks the shared file itself, a path, and a counted checksum.
    fn of_supplement_section(file: &Elf<'a>) -> Option<Self> {
        let (head, rest) = contents(file, SUPPLEMENT_LINK)?.split_at_checked(3)?;
        let (path, rest) = rest.split_at(rest.iter().position(|&byte| byte == 0)?);
        let mut tail = reader(&rest[1..]);
        let length = tail.read_uleb128().ok()?;
        let id = tail.slice().get(..usize::try_from(length).ok()?)?;
        Some(Self { section: SUPPLEMENT_LINK, path: Path::new(OsStr::from_bytes(path)), id, around: [head, rest] })
    }

    /// The section's contents with another path.
    pub fn encode(&self, path: &Path) -> Vec<u8> {
        [self.around[0], path.as_os_str().as_bytes(), self.around[1]].concat()
    }

    /// Finds the shared file for the file at `referrer`.
    pub fn open(&self, referrer: &Path, search: &DebugFileSearch) -> Option<Found> {
        let mut places = vec![real_folder(referrer).unwrap_or_default().join(self.path)];
        places.extend(places_by_id(self.id, search));
        // A package of debug files may have been unpacked somewhere else than where it would be installed.
        if let Ok(rest) = self.path.strip_prefix(SYSTEM_FOLDER) {
            places.extend(search.folders.iter().map(|folder| folder.join(rest)));
        }
        places.into_iter().find_map(|path| self.open_at(path))
    }

    /// The file at `path`, if it is the one that is meant.
    pub fn open_at(&self, path: PathBuf) -> Option<Found> {
        let bytes = path.is_file().then(|| Input::open(&path).ok())??;
        let file = parse(&bytes).ok()?;
        let id = build_id(&file).or_else(|| Some(SharedLink::of_supplement_section(&file)?.id));
        (id == Some(self.id)).then_some(Found { path, bytes })
    }
}

/// The file that holds a program's DWARF, with the shared file that it needs, if that can be found.
pub struct DwarfHolder {
    /// `None` if the program holds its own, or there is none.
    pub separate: Option<Found>,
    pub shared: Option<Found>,
}

impl DwarfHolder {
    /// Looks only in the usual places, where a file that does not fit is no error.
    pub fn of(path: &Path, bytes: &[u8]) -> Self {
        Self::find(path, bytes, &DebugFileSearch::default()).unwrap_or(Self { separate: None, shared: None })
    }

    /// Looks for the debug file of a program that has no DWARF. `bytes` are the program's.
    pub fn find(path: &Path, bytes: &[u8], search: &DebugFileSearch) -> Result<Self> {
        let separate = match has_dwarf(bytes) {
            true => None,
            false => Identity::of(bytes).find(path, search, &mut Vec::new(), Ok)?,
        };
        let (path, bytes) = separate.as_ref().map_or((path, bytes), |found| (&found.path, &found.bytes));
        let shared = SharedLink::of(bytes).and_then(|link| link.open(path, search));
        Ok(Self { separate, shared })
    }

    pub fn files<'a>(&'a self, program: &'a [u8]) -> DwarfFiles<'a> {
        let main = self.separate.as_ref().map_or(program, |found| &found.bytes);
        DwarfFiles { main, shared: self.shared.as_ref().map(|found| &*found.bytes) }
    }
}
