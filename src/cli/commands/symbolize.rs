//! `rbolt symbolize`, which turns the addresses in a crash log of an output into those of its original.

use std::ffi::OsString;
use std::io::{BufRead, Read, stdin};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use rbolt::{AddressKind, SourceFrame, Symbolized, Symbolizer, SymbolizerFiles, demangle};

use crate::cli::flags::definition::{Flag, path, switch, value};
use crate::cli::syntax::Given;
use crate::cli::tools::Tool;
use crate::cli::{flags, invocation, messages};

/// The most bytes on a line of standard input, which may be a device that never ends one.
const LONGEST_LINE: u64 = 1 << 24;

#[derive(Debug, Default)]
pub struct Flags {
    original: Option<PathBuf>,
    are_returns: bool,
    is_backtrace: bool,
    bias: u64,
    prints_build_id: bool,
}

pub static FLAGS: &[Flag<Flags>] = &[
    path("original", "FILE", "Take functions and lines from the original, or from its debug file", |flags, file| {
        flags.original = file
    }),
    switch("return-addresses", "Take every address for one that follows a call", |flags, on| flags.are_returns = on),
    switch("backtrace", "Take every address but the first for one that follows a call", |flags, on| {
        flags.is_backtrace = on
    }),
    value("load-bias", "HEX", "Subtract this from each address, as for a position-independent file", |flags, text| {
        address(text.as_bytes()).map(|bias| flags.bias = bias).ok_or("expected a hexadecimal address".into())
    }),
    switch("print-build-id", "Print the original's build-id, and no addresses", |flags, on| flags.prints_build_id = on),
];

#[derive(Debug)]
pub struct Symbolize {
    files: SymbolizerFiles,
    flags: Flags,
    /// If there are none, they are read from standard input.
    addresses: Vec<u64>,
}

/// Hexadecimal, with or without `0x`, as addr2line takes it.
fn address(word: &[u8]) -> Option<u64> {
    let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X")).unwrap_or(word);
    u64::from_str_radix(digits.to_str().ok()?, 16).ok()
}

fn required_address(word: &[u8]) -> Result<u64> {
    address(word).with_context(|| format!("{:?} is not a hexadecimal address", word[..word.len().min(40)].as_bstr()))
}

pub fn parse(given: &[Given], output: &OsString, words: &[OsString]) -> Result<Box<Symbolize>> {
    let mut flags = Flags::default();
    flags::apply(FLAGS, given, &mut flags)?;
    let mut files = SymbolizerFiles::new(output);
    files.original = flags.original.take();
    files.debug_file = invocation(given, output, Tool::Symbolize)?.options.debug_file;
    let addresses = words.iter().map(|word| required_address(word.as_encoded_bytes())).collect::<Result<_>>()?;
    Ok(Box::new(Symbolize { files, flags, addresses }))
}

impl Symbolize {
    pub fn run(&self) -> Result<()> {
        rbolt::symbolize(&self.files, |symbolizer| {
            if self.flags.prints_build_id {
                let missing = || format!("{}: it does not record its original's build-id", self.files.output.display());
                messages::print(&format!("{}\n", symbolizer.original_build_id().with_context(missing)?));
                return Ok(());
            }
            if self.addresses.is_empty() {
                return self.answer_input(symbolizer);
            }
            self.addresses.iter().zip(0..).for_each(|(&address, depth)| self.answer(symbolizer, address, depth));
            Ok(())
        })
    }

    /// Answers each line before it reads the next, so that another program can talk to it. An empty line starts another
    /// backtrace.
    fn answer_input(&self, symbolizer: &Symbolizer<'_>) -> Result<()> {
        let (mut input, mut line, mut depth) = (stdin().lock(), Vec::new(), 0);
        for number in 1_u64.. {
            line.clear();
            let length = input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line);
            match length.context("standard input: cannot read it")? {
                0 => break,
                length => ensure!((length as u64) < LONGEST_LINE, "standard input: line {number} is over 16 MiB long"),
            }
            if line.trim_ascii().is_empty() {
                depth = 0;
                messages::print("\n");
            }
            for word in line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()) {
                let address = required_address(word).with_context(|| format!("standard input: line {number}"))?;
                self.answer(symbolizer, address, depth);
                depth += 1;
            }
        }
        Ok(())
    }

    fn answer(&self, symbolizer: &Symbolizer<'_>, address: u64, depth: u64) {
        let is_return = self.flags.are_returns || self.flags.is_backtrace && depth > 0;
        let kind = if is_return { AddressKind::Return } else { AddressKind::Instruction };
        let found = address.checked_sub(self.flags.bias).map(|address| symbolizer.look_up(address, kind));
        let Symbolized { original, frames, .. } = found.unwrap_or_default();
        let original = original.map_or("??".into(), |address| format!("{address:#x}"));
        let fields: Vec<_> = [original].into_iter().chain(frames.iter().map(describe)).collect();
        messages::print(&format!("{}\n", fields.join("\t")));
    }
}

fn describe(SourceFrame { function, place, .. }: &SourceFrame) -> String {
    let function = function.as_deref().map_or("??".into(), demangle);
    let text = match place {
        Some((file, line)) => format!("{function} at {file}:{line}"),
        None => function,
    };
    // Tabs and line breaks separate the answers.
    text.replace(char::is_control, "?")
}
