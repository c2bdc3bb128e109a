//! LLVM's spellings of simple values. An error is the reason alone; the caller names the flag.

use std::ffi::OsStr;
use std::num::{IntErrorKind, NonZeroU64};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bstr::ByteSlice;

/// The empty string is a switch given bare.
pub fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "" | "1" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("expected true, false, 1 or 0".into()),
    }
}

/// Decimal, or another base after a prefix. As in C, a leading zero means octal.
pub fn integer<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0', b'o', ..] => (&text[2..], 8),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    let too_large = || "the number is too large".to_owned();
    match u64::from_str_radix(digits, radix) {
        Ok(value) => T::try_from(value).map_err(|_| too_large()),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Err(too_large()),
        Err(_) => Err("expected a whole number that is not negative, such as 64 or 0x40".into()),
    }
}

/// The words that a flag accepts, and what they mean. Words for one meaning are separated by spaces, the usual one first.
pub type Choices<T> = &'static [(&'static str, T)];

pub fn choose<T: Copy>(word: &str, choices: Choices<T>) -> Result<T, String> {
    let chosen = choices.iter().find(|(names, _)| names.split(' ').any(|name| name == word));
    chosen.map(|&(_, meaning)| meaning).ok_or_else(|| format!("expected one of {}", words(choices).join(", ")))
}

/// The usual word for each meaning.
pub fn words<T>(choices: Choices<T>) -> Vec<&'static str> {
    choices.iter().filter_map(|(names, _)| names.split(' ').next()).collect()
}

/// For a flag whose files add up. A file that is named twice counts twice, and an empty value starts the list afresh.
pub fn add_file(files: &mut Vec<PathBuf>, file: Option<PathBuf>) {
    match file {
        Some(file) => files.push(file),
        None => files.clear(),
    }
}

pub fn percentage(text: &str) -> Result<f64, String> {
    let number = text.trim_end_matches('%').parse().ok().filter(|number| (0.0..=100.0).contains(number));
    number.ok_or("expected a number from 0 to 100".into())
}

/// A profile, and the weight of its counts.
pub type Weighted = (NonZeroU64, PathBuf);

/// `WEIGHT,FILE`, as `llvm-profdata merge` spells it.
pub fn weighted(text: &OsStr) -> Result<Weighted, String> {
    let parts = text.as_bytes().split_once_str(",").filter(|(_, file)| !file.is_empty());
    let parsed =
        parts.and_then(|(weight, file)| Some((weight.to_str().ok()?.parse().ok()?, OsStr::from_bytes(file).into())));
    parsed.ok_or("expected a whole number from 1, a comma and a file, as in 3,app.fdata".into())
}
