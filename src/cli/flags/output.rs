//! The flags that say what the output carries besides the program.

use super::Settings;
use super::definition::{Flag, switch, value};

pub static FLAGS: &[Flag<Settings>] = &[
    switch("bolt-info", "Add the section .note.bolt_info, with rbolt's version and flags [default: true]", |s, on| {
        s.options.info_note = on
    }),
    // The text reaches the note as part of the recorded flags.
    value("bolt-id", "TEXT", "Put this text in .note.bolt_info, to identify the build", |_, _| Ok(())),
    switch("remove-symtab", "Leave the symbol table out of the output", |s, on| s.options.keep_symbols = !on),
];
