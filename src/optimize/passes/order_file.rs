//! Files that list functions in order, one name on each line.

use std::path::Path;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use rustc_hash::FxHashSet;

use crate::base::{FuncId, Input, OutputFiles, UnitId};
use crate::options::{FunctionOrder, Options};
use crate::program::Program;
use crate::program::elf::Names;

/// The order that the user asks for.
#[derive(Default)]
pub struct OrderFile {
    pub functions: Vec<FuncId>,
    pub unknown_names: usize,
}

impl OrderFile {
    pub fn read(names: &Names<'_>, options: &Options) -> Result<Self> {
        let mut order = Self::default();
        if options.function_order != FunctionOrder::User {
            return Ok(order);
        }
        let path = options.placement.order_file.as_ref().context("-reorder-functions=user needs -function-order")?;
        let (text, mut seen) = (Input::open(path)?, FxHashSet::default());
        let lines = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text).lines().map(<[u8]>::trim_ascii);
        for name in lines.filter(|name| !name.is_empty() && seen.insert(*name)) {
            let known = order.functions.len();
            order.functions.extend(names.find(name).into_iter().chain(names.locals(name)));
            order.unknown_names += usize::from(order.functions.len() == known);
        }
        Ok(order)
    }
}

/// Writes the order of the hot units, in the forms that were asked for.
pub fn write_order(
    program: Program<'_>,
    hot: impl Iterator<Item = UnitId> + Clone,
    options: &Options,
    files: &mut OutputFiles,
) -> Result<()> {
    let leaders = hot.map(|unit| program.survey.units.leader(unit));
    let mut write = |path: &Path, lines: Vec<Vec<u8>>| files.add(path, Some(&options.input), &lines.concat());
    if let Some(path) = &options.placement.generate_order {
        write(path, leaders.clone().map(|id| [&*program.names.primary(id), b"\n"].concat()).collect())?;
    }
    if let Some(path) = &options.placement.generate_link_sections {
        // Any of a function's aliases may be the one that its section was named after.
        let names = leaders.flat_map(|id| program.functions.plain_names(program.image, program.functions.get(id)));
        let mut seen = FxHashSet::default();
        let names = names.filter(|name| name.find_byteset(b"\r\n").is_none() && seen.insert(*name));
        write(path, names.map(|name| [b".text.", name, b"\n"].concat()).collect())?;
    }
    Ok(())
}
