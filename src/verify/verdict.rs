//! What a verification that found no difference has and has not shown.

/// How much was compared, and what could not be.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Verdict {
    /// The output is instrumented, so only its structure was checked.
    pub is_instrumented: bool,
    /// The number of moved instructions that were compared, not counting jumps and no-ops.
    pub instructions: u64,
    /// The copies of jump tables that were compared.
    pub tables: u64,
    /// The instructions that capstone does not know, whose length was taken from their format.
    pub unknown_instructions: u64,
    /// The bytes of new code that follow an instruction of unknown length, and so were not compared.
    pub unchecked_bytes: u64,
    /// The FDEs that were not compared because gimli cannot evaluate the original's.
    pub unread_frames: u64,
    /// The bytes of old code that have been overwritten.
    pub overwritten_bytes: u64,
    /// The bytes of surviving old code that do not decode, and so were not searched for jumps into overwritten code.
    pub unsearched_bytes: u64,
    /// The moved instructions whose file, line and chain of inlined calls were compared.
    pub described: u64,
    /// The moved instructions whose debug information is malformed in the original, or was not updated.
    pub undescribed: u64,
}

impl Verdict {
    pub(super) fn add(&mut self, other: &Self) {
        self.instructions += other.instructions;
        self.described += other.described;
        self.undescribed += other.undescribed;
        self.tables += other.tables;
        self.unknown_instructions += other.unknown_instructions;
        self.unchecked_bytes += other.unchecked_bytes;
        self.unread_frames += other.unread_frames;
        self.unsearched_bytes += other.unsearched_bytes;
    }

    /// One line for each thing that has not been proved.
    pub fn limits(&self) -> Vec<String> {
        if self.is_instrumented {
            return vec!["anything about the code, data or unwind rows of an instrumented file".into()];
        }
        let counted = [
            (self.unknown_instructions, "instructions that capstone does not know mean the same at a new address"),
            (self.unchecked_bytes, "bytes of code that capstone cannot decode are right"),
            (self.undescribed, "instructions whose debug information could not be updated have their source lines"),
            (self.unread_frames, "FDEs whose originals gimli cannot evaluate are right"),
            (self.unsearched_bytes, "bytes of old code that capstone cannot decode lead to nothing overwritten"),
            (
                self.overwritten_bytes,
                "overwritten bytes are not reached by a computed address, by an index beyond a table's copy, or by a return from a function's last call",
            ),
        ];
        let counted = counted.into_iter().filter(|it| it.0 > 0).map(|(count, what)| format!("that {count} {what}"));
        let always = [
            "that registers borrowed by far jumps, table lookups and tests of a target are free, or which table and index a lookup is given",
            "that no old code jumps into a patch, that every use of a changed address was found, or that no code reads itself",
        ];
        counted.chain(always.map(String::from)).collect()
    }
}
