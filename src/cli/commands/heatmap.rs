//! `rbolt heatmap`, which draws where in a file a profile's counts lie, as llvm-bolt-heatmap does.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rbolt::Weights;

use crate::cli::flags::definition::{Flag, path, value};
use crate::cli::messages::{self, percent};
use crate::cli::overwrites::FileUses;
use crate::cli::syntax::Given;
use crate::cli::tools::Tool;
use crate::cli::values::integer;
use crate::cli::{Invocation, flags, invocation};

#[derive(Debug)]
pub struct Flags {
    block_sizes: Vec<u32>,
    line_size: u16,
    output: Option<PathBuf>,
    addresses: RangeInclusive<u64>,
}

pub static FLAGS: &[Flag<Flags>] = &[
    value(
        "block-size",
        "SIZES",
        "Draw one character for this many bytes of code; a list such as 64,4K draws a map for each [default: 64]",
        |flags, text| text.split(',').map(size).collect::<Result<_, _>>().map(|sizes| flags.block_sizes = sizes),
    ),
    value("line-size", "N", "Draw this many characters on each line [default: 128]", |flags, text| {
        integer(text).map(|count| flags.line_size = count)
    }),
    value("min-address", "ADDRESS", "Leave out the counts below this address", |flags, text| {
        integer(text).map(|first| flags.addresses = first..=*flags.addresses.end())
    }),
    value("max-address", "ADDRESS", "Leave out the counts above this address", |flags, text| {
        integer(text).map(|last| flags.addresses = *flags.addresses.start()..=last)
    }),
    path("heatmap", "FILE", "Write the map to this file, as -o does", |flags, file| flags.output = file),
];

/// A number of bytes, or of KiB, MiB or GiB with `K`, `M` or `G`. `B` or `iB` may follow.
fn size(text: &str) -> Result<u32, String> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return integer(&text).map_err(|_| "expected a size such as 64, 4K or 2M".into()),
    };
    integer::<u32>(digits)?.checked_mul(1 << shift).ok_or("the size is too large".into())
}

#[derive(Debug)]
pub struct Heatmap {
    invocation: Box<Invocation>,
    flags: Flags,
}

pub fn parse(given: &[Given], input: &OsStr) -> Result<Box<Heatmap>> {
    let mut flags = Flags { block_sizes: vec![64], line_size: 128, output: None, addresses: 0..=u64::MAX };
    flags::apply(FLAGS, given, &mut flags)?;
    ensure!(!flags.block_sizes.contains(&0) && flags.line_size > 0, "-block-size and -line-size must be at least 1");
    let mut invocation = invocation(given, input, Tool::Heatmap)?;
    if let Some(output) = flags.output.take() {
        invocation.options.output = output;
    }
    Ok(Box::new(Heatmap { invocation, flags }))
}

impl Heatmap {
    pub fn run(&self) -> Result<()> {
        let options = &self.invocation.options;
        let mut uses = FileUses::of(&self.invocation);
        uses.writes_or_prints("-o", &options.output);
        uses.check()?;
        self.invocation.warnings.iter().for_each(messages::warning);
        let mut weights = rbolt::weigh(options)?;
        weights.heat.spans.retain(|span| self.flags.addresses.contains(&span.address));
        ensure!(!weights.heat.spans.is_empty(), "{}: the profile has no counts for it", options.input.display());
        let maps = self.flags.block_sizes.iter().flat_map(|&size| [self.map(&weights, size), vec![String::new()]]);
        let lines: Vec<_> = maps.flatten().chain(totals(&weights)).collect();
        messages::save(&options.output, &options.input, &messages::as_text(&lines))
    }

    fn map(&self, weights: &Weights, block_size: u32) -> Vec<String> {
        let (block, width) = (u64::from(block_size), u64::from(self.flags.line_size));
        let buckets = weights.heat.buckets(block);
        let most = buckets.iter().map(|&(_, count)| count).max().unwrap_or(1) as f64;
        let mut lines =
            vec![format!("A character is {block} bytes: . has no count, and 1 to 9 rise by equal factors to {most}.")];
        let (row_of, mut next) = (|address: u64| address / (block * width), None);
        for row in buckets.chunk_by(|a, b| row_of(a.0) == row_of(b.0)) {
            let number = row_of(row[0].0);
            lines.extend(next.replace(number + 1).filter(|&next| next != number).map(|_| "...".into()));
            let mut cells = vec!['.'; width as usize];
            for &(address, count) in row {
                cells[(address / block % width) as usize] =
                    (b'1' + (8.0 * (count as f64).log(most.max(2.0))) as u8).into();
            }
            lines.push(format!("{:#010x} {}", number * block * width, String::from_iter(cells)));
        }
        lines
    }
}

fn totals(Weights { heat, sections, .. }: &Weights) -> Vec<String> {
    let sum = |wanted: &dyn Fn(u64) -> bool| {
        heat.spans.iter().filter(|span| wanted(span.address)).fold(0_u64, |sum, span| sum.saturating_add(span.count))
    };
    let total = sum(&|_| true);
    let shares = sections.iter().map(|(name, range)| (name, range, sum(&|address| range.contains(&address))));
    let shares = shares.filter(|&(.., count)| count > 0).map(|(name, range, count)| {
        format!("{:>6} in {name}, from {:#x} to {:#x}", percent(count, total), range.start, range.end)
    });
    let sets = [0.5, 0.9, 0.99, 1.0].map(|share| {
        let [lines, pages] = [64, 4096].map(|size| heat.working_set(size, share));
        format!("{:>5}% in {lines} cache lines, or {pages} pages", 100.0 * share)
    });
    shares.chain(sets).collect()
}
