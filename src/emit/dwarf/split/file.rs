//! Writes a `.dwo` or `.dwp` file, which is an ELF file with sections and no segments.

use anyhow::{Context, Result};
use object::read::elf::{FileHeader as _, SectionHeader as _};
use object::{U32, U64, bytes_of, bytes_of_slice, elf};

use crate::format::debug_sections::NewSection;
use crate::program::elf::{FileHeader, LE, SectionHeader};

/// A copy of `file`, with these sections replaced or added.
pub fn with_sections(file: &[u8], changed: Vec<NewSection>) -> Result<Vec<u8>> {
    let mut header = *FileHeader::parse(file)?;
    let mut headers = header.section_headers(LE, file)?.to_vec();
    let mut contents = headers.iter().map(|it| Ok(it.data(LE, file)?.to_vec())).collect::<Result<Vec<_>>>()?;
    let names = usize::from(header.e_shstrndx.get(LE).0);
    for NewSection { index, name, bytes } in changed {
        if let Some(index) = index {
            contents[index] = bytes;
            continue;
        }
        let names = contents.get_mut(names).context("it has no section names")?;
        let sh_name = U32::new(LE, names.len() as u32);
        names.extend(name.bytes().chain([0]));
        let (sh_type, sh_flags) = (U32::new(LE, elf::SHT_PROGBITS), U64::new(LE, elf::SHF_EXCLUDE));
        headers.push(SectionHeader { sh_name, sh_type, sh_flags, sh_addralign: U64::new(LE, 1), ..headers[0] });
        contents.push(bytes);
    }

    let mut out = vec![0; size_of::<FileHeader>()];
    for (section, bytes) in headers.iter_mut().zip(contents).skip(1) {
        section.sh_offset.set(LE, out.len() as u64);
        section.sh_size.set(LE, bytes.len() as u64);
        out.extend(bytes);
        out.resize(out.len().next_multiple_of(8), 0);
    }
    header.e_shoff.set(LE, out.len() as u64);
    header.e_shnum.set(LE, u16::try_from(headers.len()).context("it has too many sections")?);
    out[..size_of::<FileHeader>()].copy_from_slice(bytes_of(&header));
    out.extend(bytes_of_slice(&headers));
    Ok(out)
}
