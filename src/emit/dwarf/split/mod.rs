//! Updates split DWARF, whose DIEs are in `.dwo` files or a `.dwp` package.
//!
//! Those files still describe the input, so they are never changed. Either new `.dwo` files are written, and the
//! output's skeleton units name them, or a new `.dwp` is written beside the output.

mod file;
mod package;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use gimli::constants::{DW_AT_GNU_dwo_name, DW_AT_dwo_name};
use gimli::{AttributeValue, DebugInfo, DwoId, SectionId, UnitType};

use self::package::Package;
use super::edit::{Appendix, Edit, INDEX_SIZE, set_padded, set_word};
use super::unit::{self, Change};
use super::{Reader, Unit};
use crate::base::Input;
use crate::base::paths::{relative_to, with_suffix};
use crate::format::debug_sections::{DebugSections, Dwarf};
use crate::options;
use crate::options::Options;
use crate::place::RangeIndex;

const SUFFIX: &str = ".dwo";
/// The sections that a split unit appends to in its `.dwo` or `.dwp`, and not in the main file.
const OWN: [SectionId; 4] =
    [SectionId::DebugAbbrev, SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugRngLists];

/// Where split units are read from and written to.
pub struct SplitFiles<'a> {
    package: Option<Result<Package<'a>>>,
    options: &'a Options,
    how: &'a options::DebugInfo,
}

/// A new `.dwo` or `.dwp` file.
pub struct SplitFile {
    pub path: PathBuf,
    /// The file that it is an updated copy of.
    pub source: PathBuf,
    pub bytes: Vec<u8>,
}

pub struct SplitUnit {
    id: DwoId,
    edit: Edit,
    /// The skeleton's bases in the main file's `.debug_ranges` and `.debug_addr`.
    ranges_base: usize,
    address_base: usize,
    /// `None` if the unit is in the package.
    own_file: Option<OwnFile>,
}

struct OwnFile {
    path: PathBuf,
    new_path: PathBuf,
    /// What the output's skeleton calls `new_path`.
    new_name: PathBuf,
    /// The index of the section that holds the unit, and its offset there.
    place: (usize, usize),
    name: NameField,
}

/// Where the string offset of a skeleton's `.dwo` name is stored: in the unit itself, or in `.debug_str_offsets`.
enum NameField {
    InUnit(usize),
    InOffsets(usize),
}

/// The input's package: the one that the user named, or else `INPUT.dwp`, where debuggers look for it.
fn package_path(options: &Options, how: &options::DebugInfo) -> PathBuf {
    how.package.clone().unwrap_or_else(|| with_suffix(&options.input, ".dwp"))
}

/// Opens the input's package, if it has one. It is an error if a package that the user named is missing.
pub fn open_package(options: &Options, how: &options::DebugInfo) -> Option<Result<Input>> {
    let path = package_path(options, how);
    (how.package.is_some() || path.is_file()).then(|| Input::open(&path))
}

impl<'a> SplitFiles<'a> {
    pub fn new(package: Option<&'a Result<Input>>, options: &'a Options, how: &'a options::DebugInfo) -> Self {
        let package = package.map(|input| Package::read(input.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?));
        Self { package, options, how }
    }

    pub fn rewrite(
        &self,
        parent: &Dwarf<'_>,
        skeleton: &Unit<'_>,
        id: DwoId,
        addresses: &RangeIndex,
    ) -> Result<SplitUnit> {
        let (edit, own_file) = match &self.package {
            Some(Ok(package)) => (rewrite_in(&package.dwarf(id, parent)?, skeleton, addresses)?.0, None),
            Some(Err(error)) => bail!("its package: {error:#}"),
            None => {
                let (name, field) = name_of(parent, skeleton)?;
                let path = self.find(skeleton, name);
                let (edit, place) =
                    rewrite_file(&path, parent, skeleton, addresses).context(path.display().to_string())?;
                let folder = self.how.folder.clone().unwrap_or_else(|| with_suffix(&self.options.output, ".dwos"));
                let file = format!("{}-{:016x}{SUFFIX}", name.file_stem().unwrap_or_default().display(), id.0);
                let new_path = path::absolute(folder.join(file))?;
                // An absolute name would make the output, and so its build-id, depend on where the build tree is.
                let relative = relative_to(compilation_folder(skeleton), &new_path).filter(|_| name.is_relative());
                let new_name = relative.unwrap_or_else(|| new_path.clone());
                (edit, Some(OwnFile { path, new_path, new_name, place, name: field }))
            }
        };
        Ok(SplitUnit { id, edit, ranges_base: skeleton.rnglists_base.0, address_base: skeleton.addr_base.0, own_file })
    }

    /// Reads the split unit of a skeleton. If it is in a `.dwo` file, `file` and `sections` come to hold that.
    pub fn read<'b>(
        &'b self,
        parent: &Dwarf<'b>,
        skeleton: &Unit<'b>,
        (file, sections): (&'b OnceLock<Input>, &'b OnceLock<DebugSections<'b>>),
    ) -> Result<(Dwarf<'b>, Unit<'b>)> {
        let dwarf = match &self.package {
            Some(Ok(package)) => package.dwarf(skeleton.dwo_id.context("it is no skeleton")?, parent)?,
            Some(Err(error)) => bail!("its package: {error:#}"),
            None => {
                let opened = Input::open(&self.find(skeleton, name_of(parent, skeleton)?.0))?;
                let read = DebugSections::read(file.get_or_init(|| opened))?;
                dwarf_of_file(sections.get_or_init(|| read), parent)?.0
            }
        };
        let unit = only_unit(&dwarf, skeleton)?;
        Ok((dwarf, unit))
    }

    fn find(&self, skeleton: &Unit<'_>, name: &Path) -> PathBuf {
        let named = self.how.build_folder.as_deref().unwrap_or(compilation_folder(skeleton)).join(name);
        let beside = self.options.input.with_file_name(name.file_name().unwrap_or_default());
        if !named.is_file() && beside.is_file() { beside } else { named }
    }

    pub fn finish(self, units: Vec<SplitUnit>) -> Result<Vec<SplitFile>> {
        match self.package {
            Some(Ok(package)) => Ok(vec![SplitFile {
                path: with_suffix(&self.options.output, ".dwp"),
                source: package_path(self.options, self.how),
                bytes: package.rewritten(units)?,
            }]),
            _ => units.into_iter().filter_map(|unit| Some(unit.own_file?.rewritten(unit.edit))).collect(),
        }
    }
}

/// The unit's `DW_AT_comp_dir`, from which debuggers resolve a relative `.dwo` name.
fn compilation_folder<'a>(skeleton: &Unit<'a>) -> &'a Path {
    Path::new(OsStr::from_bytes(skeleton.comp_dir.unwrap_or_default().slice()))
}

fn name_of<'a>(dwarf: &Dwarf<'a>, skeleton: &Unit<'a>) -> Result<(&'a Path, NameField)> {
    let mut entries = skeleton.entries_raw(None)?;
    for &specification in entries.read_abbreviation()?.context("the skeleton is empty")?.attributes() {
        let (at, attribute) = (entries.next_offset().0, entries.read_attribute(specification)?);
        let field = match attribute.value() {
            _ if ![DW_AT_dwo_name, DW_AT_GNU_dwo_name].contains(&attribute.name()) => continue,
            AttributeValue::DebugStrRef(_) => NameField::InUnit(at),
            AttributeValue::DebugStrOffsetsIndex(index) => {
                let width = skeleton.encoding().format.word_size().into();
                NameField::InOffsets(skeleton.str_offsets_base.0.wrapping_add(index.0.wrapping_mul(width)))
            }
            _ => bail!("the name of its file has the form {}, which cannot be replaced", specification.form()),
        };
        return Ok((Path::new(OsStr::from_bytes(dwarf.attr_string(skeleton, attribute.value())?.slice())), field));
    }
    bail!("the skeleton names no file")
}

/// Rewrites the compilation unit of a `.dwo` file. Also returns the index of its section and its offset there.
fn rewrite_file(
    path: &Path,
    parent: &Dwarf<'_>,
    skeleton: &Unit<'_>,
    addresses: &RangeIndex,
) -> Result<(Edit, (usize, usize))> {
    ensure!(path.is_file(), "there is no such file; -comp-dir-override or -dwp can say where it is");
    let input = Input::open(path)?;
    let sections = DebugSections::read(&input)?;
    let (dwarf, index) = dwarf_of_file(&sections, parent)?;
    rewrite_in(&dwarf, skeleton, addresses).map(|(edit, offset)| (edit, (index, offset)))
}

/// The DWARF of a `.dwo` file, and the index of the section that holds its compilation unit. gcc gives each type unit
/// another section of the same name.
fn dwarf_of_file<'a>(sections: &'a DebugSections<'_>, parent: &Dwarf<'a>) -> Result<(Dwarf<'a>, usize)> {
    let mut dwarf = sections.dwarf(SUFFIX)?;
    dwarf.make_dwo(parent);
    let mut info_sections = sections.list.iter().filter(|section| section.name == ".debug_info.dwo");
    let unit_section = info_sections.find(|section| {
        dwarf.debug_info = DebugInfo::new(&section.bytes, gimli::LittleEndian);
        dwarf.units().flatten().any(|header| is_compiled(&header))
    });
    let index = unit_section.context("it has no compilation unit")?.index;
    Ok((dwarf, index))
}

fn is_compiled(header: &gimli::UnitHeader<Reader<'_>>) -> bool {
    matches!(header.type_(), UnitType::Compilation | UnitType::SplitCompilation(_))
}

/// Rewrites the only compilation unit in `dwarf`. Also returns the unit's offset.
fn rewrite_in<'a>(dwarf: &Dwarf<'a>, skeleton: &Unit<'a>, addresses: &RangeIndex) -> Result<(Edit, usize)> {
    let unit = only_unit(dwarf, skeleton)?;
    Ok((unit::rewrite(dwarf, &unit, Change::Moved, addresses, None)?, unit.header.offset().0))
}

fn only_unit<'a>(dwarf: &Dwarf<'a>, skeleton: &Unit<'a>) -> Result<Unit<'a>> {
    let headers: Vec<_> = dwarf.units().flatten().filter(is_compiled).collect();
    let [header] = headers[..] else { bail!("it has {} compilation units, and not one", headers.len()) };
    let mut unit = dwarf.unit(header)?;
    ensure!(unit.dwo_id == skeleton.dwo_id, "it is from another build");
    unit.copy_relocated_attributes(skeleton);
    Ok(unit)
}

impl SplitUnit {
    /// Applies the split unit's changes to sections of the main file, and makes its skeleton name the new `.dwo` file.
    pub fn join(&mut self, skeleton: &mut Edit, main: &mut Appendix<'_>) -> Result<()> {
        let edit = &mut self.edit;
        main.set_addresses(&edit.addresses);
        if edit.added.contains_key(&SectionId::DebugRanges) {
            let ranges = main.section(SectionId::DebugRanges);
            ranges.resize(ranges.len().max(self.ranges_base), 0);
            ranges.extend(edit.take(SectionId::DebugRanges, ranges.len() - self.ranges_base)?);
        }
        if let Some((added, lists)) =
            edit.added.remove(&SectionId::DebugAddr).zip(edit.added.get_mut(&SectionId::DebugLoc))
        {
            // Before DWARF 5 a unit's address table has no header and no length. So new entries can go at the end of
            // the section, and be reached by indices that skip other units' tables.
            let table = main.section(SectionId::DebugAddr);
            let first = table.len().saturating_sub(self.address_base).div_ceil(8);
            table.resize(self.address_base + 8 * first, 0);
            table.extend(added);
            for (&at, index) in edit.address_indexes.iter().zip(first as u64..) {
                set_padded(&mut lists[at..][..INDEX_SIZE], index);
            }
        }
        let Some(file) = &self.own_file else { return Ok(()) };
        let strings = main.section(SectionId::DebugStr);
        let offset = strings.len();
        strings.extend(file.new_name.as_os_str().as_bytes().iter().chain(&[0]));
        match file.name {
            NameField::InUnit(at) => set_word(&mut skeleton.info, at, offset),
            NameField::InOffsets(at) => set_word(main.section(SectionId::DebugStrOffsets), at, offset),
        }
    }
}

impl OwnFile {
    fn rewritten(self, mut edit: Edit) -> Result<SplitFile> {
        let input = Input::open(&self.path)?;
        let (sections, mut changed) = (DebugSections::read(&input)?, Vec::new());
        for id in OWN.into_iter().filter(|id| edit.added.contains_key(id)).collect::<Vec<_>>() {
            // Keep the old abbreviations, which type units still use. The old lists were this unit's alone, and are
            // dropped.
            let kept = if id == SectionId::DebugAbbrev { sections.reader(id, SUFFIX).slice() } else { &[] };
            let bytes = [kept, &edit.take(id, kept.len())?].concat();
            changed.push(sections.replace(&[id.name(), SUFFIX].concat(), bytes)?);
        }
        let unit_section = sections.list.iter().find(|section| section.index == self.place.0);
        let mut info = unit_section.map(|it| it.bytes.to_vec()).unwrap_or_default();
        let unit = info.get_mut(self.place.1..self.place.1 + edit.info.len());
        unit.with_context(|| format!("{} has changed", self.path.display()))?.copy_from_slice(&edit.info);
        changed.extend(unit_section.map(|unit_section| unit_section.replace(info)).transpose()?);
        Ok(SplitFile { path: self.new_path, source: self.path, bytes: file::with_sections(&input, changed)? })
    }
}
