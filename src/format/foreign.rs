//! Recognises other profilers' exports that rbolt cannot use, so that the error can say what to export instead.

use anyhow::{Result, bail};
use bstr::ByteSlice;

use super::fdata::{self, BYTE_ORDER_MARK};

const WANTED: &str = "export perf.data, or a CPU profile in pprof's binary format";

/// Fails if the text is such an export. Only its first line is looked at.
pub fn refuse(text: &[u8]) -> Result<()> {
    let Some(line) = fdata::lines(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text)).next() else { return Ok(()) };
    let starts = |starts: &[&str]| starts.iter().any(|start| line.starts_with_str(start));
    if matches!(line, [b'0'..=b'9', b' ' | b'\t', ..]) || fdata::Header::parse(line).is_some() {
        return Ok(());
    }
    if starts(&["heap profile:", "heap_v2/", "--- contention", "--- mutex"]) || line.contains_str(" profile: total ") {
        bail!("it is a profile of memory, locks or threads, and not of the processor's time; {WANTED}");
    }
    let what = if starts(&["{", "[{"]) || line == b"[" {
        "JSON"
    } else if starts(&["<?xml", "<svg", "<!DOCTYPE"]) {
        "a drawing of a profile"
    } else if starts(&["# callgrind format", "# ========", "# To display the perf", "Flat profile:", "File: "]) {
        "a profiler's report"
    } else if is_folded_stack(line) {
        "folded stacks"
    } else {
        return Ok(());
    };
    bail!("it is {what}, from which rbolt cannot tell the addresses of instructions; {WANTED}")
}

/// Such a line is the names of a stack's functions, joined by semicolons, and then a count.
fn is_folded_stack(line: &[u8]) -> bool {
    line.rsplit_once_str(" ").is_some_and(|(stack, count)| {
        let is_text = !stack.iter().any(u8::is_ascii_control);
        is_text && count.iter().all(u8::is_ascii_digit) && (stack.contains(&b';') || !stack.contains(&b' '))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_export_is_named_and_fdata_passes() {
        for (text, cause) in [
            ("\u{feff}\r\nmain;work(int, int);leaf 12\r\n", "folded stacks"),
            ("main 3\nmain;work 4\n", "folded stacks"),
            ("heap profile: 1: 8 [1: 8] @ heapprofile\n", "of memory"),
            ("goroutine profile: total 4\n", "of memory, locks or threads"),
            ("{\"nodes\":[]}", "JSON"),
            ("<?xml version=\"1.0\"?>", "a drawing"),
            ("# callgrind format\n", "report"),
        ] {
            let error = refuse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause) && error.ends_with(WANTED), "{error}");
        }
        for text in ["", "1 a;b 0 1 c 0 0 1", "no_lbr 1\n", "boltedcollection", "anything else"] {
            assert!(refuse(text.as_bytes()).is_ok(), "{text}");
        }
    }
}
