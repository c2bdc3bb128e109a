//! What Go's runtime knows of one function.

use std::ops::Range;

use object::pod::{from_bytes, slice_from_bytes};
use object::{LittleEndian, U32};

use super::Module;
use crate::base::{Addr, string_at};
use crate::format::go::pc_values::{self, Step};
use crate::format::go::{INLINE_INDEX, INLINE_TREE, IS_ASSEMBLY, IndexEntry, InlinedCall, NO_FUNC_DATA, Record};
use crate::ir::Obstacle;
use crate::program::elf::{Image, LE, records};

#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub module: &'a Module<'a>,
    pub record: &'a Record,
    /// The offsets of its tables among the module's pc values, or 0 for one that it lacks.
    pub pc_data: &'a [U32<LittleEndian>],
    pub func_data: &'a [U32<LittleEndian>],
}

/// The functions that rbolt must tell from the others. Only their names show what they do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The assembly routine that ends the process.
    Exit,
    /// What the `syscall` package calls just before it replaces the process.
    BeforeExec,
    /// One of Duff's devices, which stand for a run of moves in their caller, and so leave its flags as they are.
    Duff,
}

impl<'a> Function<'a> {
    /// `None` if the record is cut short.
    pub(super) fn read(module: &'a Module<'a>, entry: &IndexEntry) -> Option<Self> {
        let (record, rest) = from_bytes::<Record>(module.records.get(entry.record.get(LE) as usize..)?).ok()?;
        let (pc_data, rest) = slice_from_bytes(rest, record.pc_data_count.get(LE) as usize).ok()?;
        let (func_data, _) = slice_from_bytes(rest, record.func_data_count.into()).ok()?;
        Some(Self { module, record, pc_data, func_data })
    }

    /// The size of its record.
    pub(super) fn size(&self) -> usize {
        size_of::<Record>() + size_of_val(self.pc_data) + size_of_val(self.func_data)
    }

    pub fn entry(&self) -> Addr {
        self.module.text.start + self.record.entry.get(LE).into()
    }

    /// Its code, without the padding after it. `None` for a C function that Go's own linker has linked in.
    pub fn range(&self) -> Option<Range<Addr>> {
        Some(self.entry()..self.entry() + self.table(self.record.stack_depths.get(LE))?.last()?.end.into())
    }

    pub fn name(&self) -> &'a [u8] {
        let names = self.module.names.get(self.module.header.names.get(LE) as usize..).unwrap_or_default();
        string_at(names, self.record.name.get(LE))
    }

    /// Whether it is C code or a trampoline that Go's own linker has put among Go's functions. Those have no tables.
    pub fn is_foreign(&self) -> bool {
        self.record.stack_depths.get(LE) == 0
    }

    pub fn is_assembly(&self) -> bool {
        self.record.flags & IS_ASSEMBLY != 0
    }

    pub fn role(&self) -> Option<Role> {
        match self.name() {
            b"runtime.exit" if self.is_assembly() => Some(Role::Exit),
            b"syscall.runtime_BeforeExec" => Some(Role::BeforeExec),
            b"runtime.duffzero" | b"runtime.duffcopy" => Some(Role::Duff),
            _ => None,
        }
    }

    /// Why it must stay where it is, by its record alone.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let is_ordinary = self.record.flags == 0 && [0, self.module.release.wrapper_id].contains(&self.record.id);
        if self.module.checksummed.contains(self.entry()) {
            Some(Obstacle::Checksummed)
        } else if self.is_foreign() {
            Some(Obstacle::ForeignRuntime)
        } else if is_ordinary || self.role() == Some(Role::Exit) {
            None
        } else {
            Some(Obstacle::SpecialToGo)
        }
    }

    /// The offsets of all its tables of pc values: stack depths, files, lines, and then the pcdata.
    pub fn table_offsets(&self) -> impl Iterator<Item = u32> + use<'a> {
        let Record { stack_depths, files, lines, .. } = *self.record;
        [stack_depths, files, lines].into_iter().chain(self.pc_data.iter().copied()).map(|offset| offset.get(LE))
    }

    /// The table at one of [`Function::table_offsets`]. It is empty if it is absent, and `None` if it is malformed.
    pub fn table(&self, offset: u32) -> Option<Vec<Step>> {
        match offset {
            0 => Some(Vec::new()),
            _ => pc_values::decode(self.module.pc_values.get(offset as usize..)?, self.module.header.quantum),
        }
    }

    pub fn func_data_at(&self, index: usize) -> Option<Addr> {
        let offset = self.func_data.get(index)?.get(LE);
        (offset != NO_FUNC_DATA).then(|| self.module.func_data + offset.into())
    }

    /// Where the function goes on after one of its deferred calls has recovered from a panic.
    pub fn defer_return(&self) -> Option<Addr> {
        Some(self.record.defer_return.get(LE)).filter(|&offset| offset != 0).map(|offset| self.entry() + offset.into())
    }

    /// The nodes of its inline tree that any of its code belongs to. `None` if the tree is malformed.
    pub fn inline_tree<'b>(&self, image: &Image<'b>) -> Option<&'b [InlinedCall]> {
        let Some(tree) = self.func_data_at(INLINE_TREE) else { return Some(&[]) };
        let indices = self.table(self.pc_data.get(INLINE_INDEX).map_or(0, |offset| offset.get(LE)))?;
        let len = indices.iter().map(|step| u64::try_from(step.value).map_or(0, |index| index + 1)).max().unwrap_or(0);
        image.read(tree, len * size_of::<InlinedCall>() as u64).map(records)
    }

    /// The marks of its inlined calls, sorted. `None` if the tree is malformed.
    pub fn marks(&self, image: &Image<'_>) -> Option<Vec<Addr>> {
        let mut marks: Vec<_> = self.inline_tree(image)?.iter().map(|call| self.mark_of(call)).collect();
        marks.sort_unstable();
        marks.dedup();
        Some(marks)
    }

    pub fn mark_of(&self, call: &InlinedCall) -> Addr {
        self.entry() + call.mark.get(LE).into()
    }
}
