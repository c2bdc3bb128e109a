//! The embedded runtime. It is linked at address 0, and runs unchanged at any multiple of [`Runtime::ALIGNMENT`].

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::base::OutAddr;
use crate::format::unwind::FrameTable;
use crate::ir::Hook;
use crate::program::elf::{Image, LE, Symbols};

pub struct Runtime {
    code: &'static [u8],
    pub frames: FrameTable<'static>,
    symbols: Symbols<'static>,
    /// The offset of each [`Hook`]. Those of shards and of Go are 0 on a target without.
    hooks: [u64; 9],
    /// The offset of the words through which the runtime finds its tables and its private words.
    tables: u64,
    /// On a target with shards, where a pc-relative displacement ends that is to lead into the private words.
    displacement_end: Option<u64>,
}

impl Runtime {
    pub const ALIGNMENT: u64 = 4096;

    pub fn load(arch: &dyn Arch) -> Result<Self> {
        Self::parse(arch).context("the embedded runtime is damaged")
    }

    fn parse(arch: &dyn Arch) -> Result<Self> {
        let image = Image::parse(arch.facts().runtime)?;
        let symbols = image.symtab;
        let find = |name: &str| {
            let symbol = symbols.entries.iter().find(|symbol| symbols.name(symbol) == name.as_bytes());
            symbol.map(|symbol| symbol.st_value.get(LE)).with_context(|| format!("it lacks {name}"))
        };
        let mut hooks = [0; 9];
        let names = [
            (Hook::Start, "start"),
            (Hook::Init, "init"),
            (Hook::Fini, "fini"),
            (Hook::Dump, "dump"),
            (Hook::Clear, "clear"),
            (Hook::Record, "record"),
        ];
        let arrivals = [(Hook::Arrive, "arrive"), (Hook::ArriveAsClone, "arrive_as_clone")];
        let arrivals = arch.capabilities().shards.iter().flat_map(|_| arrivals);
        let aside = arch.capabilities().go.map(|_| (Hook::DumpAside, "dump_aside"));
        for (hook, name) in names.into_iter().chain(arrivals).chain(aside) {
            hooks[hook as usize] = find(&format!("rbolt_{name}"))?;
        }
        let code = image.section(".text").context("it lacks code")?.data;
        let displacement_end = arch.capabilities().shards.map(|_| find("rbolt_arrive_displacement_end")).transpose()?;
        Ok(Self { displacement_end, code, frames: image.frames(true)?, symbols, hooks, tables: find("rbolt_tables")? })
    }

    pub fn size(&self) -> u64 {
        self.code.len() as u64
    }

    pub fn offset(&self, hook: Hook) -> u64 {
        self.hooks[hook as usize]
    }

    /// Each function's name, offset and size.
    pub fn functions(&self) -> impl Iterator<Item = (&'static [u8], u64, u64)> {
        let functions = self.symbols.entries.iter().filter(|symbol| Symbols::is_function(symbol));
        functions.map(|symbol| (self.symbols.name(symbol), symbol.st_value.get(LE), symbol.st_size.get(LE)))
    }

    pub fn bytes(&self, address: OutAddr, tables: OutAddr, private: OutAddr) -> Vec<u8> {
        let (mut bytes, distances) = (self.code.to_vec(), [tables, private].map(|to| to - (address + self.tables)));
        bytes[self.tables as usize..][..16].copy_from_slice(distances.map(u64::to_le_bytes).as_flattened());
        if let Some(end) = self.displacement_end
            && let Some(field) = bytes[..end as usize].last_chunk_mut()
        {
            *field = u32::from_le_bytes(*field).wrapping_add((private - (address + end)) as u32).to_le_bytes();
        }
        bytes
    }
}
