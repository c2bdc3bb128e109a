//! The flags that say what the output carries besides the program.

use clap::Args;
use rbolt::Options;

use crate::cli::values::boolean;

#[derive(Args)]
pub struct Output {
    /// Add .note.bolt_info, with the version and the flags [default: true]
    #[arg(long, value_name = "BOOL", value_parser = boolean)]
    bolt_info: Option<bool>,
    /// Put this text in that note too
    #[arg(long, value_name = "TEXT")]
    bolt_id: Option<String>,
    /// Leave the symbol table out
    #[arg(long)]
    remove_symtab: bool,
}

impl Output {
    /// `-bolt-id` reaches the note as any other flag does.
    pub fn apply(&self, options: &mut Options) {
        options.info_note = self.bolt_info.unwrap_or(true);
        options.keep_symbols = !self.remove_symtab;
    }
}
