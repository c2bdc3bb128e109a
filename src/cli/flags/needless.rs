//! llvm-bolt's flags for what rbolt always does, or never has to do.

use super::Settings;
use super::definition::{Flag, path, switch};

pub static FLAGS: &[Flag<Settings>] = &[
    path("runtime-instrumentation-lib", "FILE", "The counting runtime is built in, so no library is read", |_, _| {}),
    path("instrumentation-binpath", "FILE", "An instrumented program never opens its own file", |_, _| {}),
    path("runtime-hugify-lib", "FILE", "The start-up code of -hugify is built in, so no library is read", |_, _| {}),
    switch("use-gnu-stack", "Every output survives strip, and keeps its PT_GNU_STACK header", |_, _| {}),
    switch("allow-stripped", "Stripped files are always accepted", |_, _| {}),
    switch("force-patch", "A moved function's old entry always jumps to the new one, where that is safe", |_, _| {}),
    switch("compact-code-model", "Each branch always gets the shortest form that reaches its target", |_, _| {}),
    switch("no-scan", "All code is always scanned for references, because that proves a move safe", |_, _| {}),
    switch("riscv-uleb128-reloc", "This flag steers LLVM's assembler, which rbolt does not use", |_, _| {}),
];
