//! Checks the entry stub that points a static program to a copy of its program headers. rbolt adds it when the file's
//! own table is not mapped.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::elf::Machine;

use super::file::{File, range_of, word};
use super::structure::header_table_size;
use crate::arch;
use crate::base::Addr;
use crate::format::verifier_map::HEADER_STUB_SECTION;

pub struct HeaderStub {
    pub code: Range<Addr>,
    /// The address that the stub jumps to, which is the program's real entry point.
    pub next: Addr,
}

/// Returns the stub, if there is one, after checking that its code is rbolt's and that the copy equals the program
/// headers.
pub fn check(output: &File<'_>) -> Result<Option<HeaderStub>> {
    let Some(section) = output.section(HEADER_STUB_SECTION) else { return Ok(None) };
    let template = arch::for_machine(Machine(output.header.e_machine)).and_then(|arch| arch.capabilities().header_stub);
    let words = template.and_then(|code| output.contents(section).strip_prefix(code)).filter(|rest| rest.len() == 16);
    let (copy, next) = words.with_context(|| format!("{HEADER_STUB_SECTION} is not this rbolt's stub"))?.split_at(8);
    ensure!(output.header.e_entry == section.sh_addr, "its entry point is not the stub in {HEADER_STUB_SECTION}");

    let (copy, size) = (Addr(word(copy)), header_table_size(output));
    let table = &output.bytes[output.header.e_phoff as usize..][..size as usize];
    ensure!(output.read(copy..copy + size) == Some(table), "the copy of its program headers differs from them");
    Ok(Some(HeaderStub { code: range_of(section), next: Addr(word(next)) }))
}
