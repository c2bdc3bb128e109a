//! Makes a unit's new code as small as it can be, for the time that it waits for placement and writing.

use super::Lowered;
use super::relax::{ELSEWHERE, with_template};
use crate::base::{Addr, OutAddr};
use crate::format::unwind::{FragmentTables, Lsda};
use crate::ir::Frame;
use crate::ir::code::{Link, Run};
use crate::options::Options;
use crate::program::Program;

/// What a unit's new unwind tables are made from.
pub enum Unwinding {
    None,
    Rows(Box<Frame>),
    /// Each fragment's CFI, if it has any code. That is several times smaller than the rows, and once the code is sealed
    /// it depends on no address.
    Encoded {
        cie: u32,
        programs: Box<[Option<Box<[u8]>>]>,
    },
}

impl Lowered {
    /// Nothing may be added to the code after this.
    pub fn compact(&mut self, program: Program<'_>, options: &Options) {
        if !program.arch.facts().has_one_long_form || self.seal(program, options).is_none() {
            self.code.shrink_to_fit();
        }
    }

    fn seal(&mut self, program: Program<'_>, options: &Options) -> Option<()> {
        let encode = |link: &Link, template: &[u8], distance: Option<i64>| {
            let target = OutAddr(0).offset(distance.unwrap_or(ELSEWHERE as i64));
            program.arch.encode(&with_template(program.image, template, link, OutAddr(0), target, link.size))
        };
        // An exception table holds addresses, and what is left of an overwritten function is described from the rows.
        let frame = self.unwinding.rows().filter(|frame| frame.exceptions.is_none() && !options.reuses_old_text());
        let mut programs = Vec::with_capacity(self.code.fragments.len());
        self.code.seal(encode, |runs| {
            let tables = frame.map(|frame| encode_rows(program, frame, runs, Addr::in_output));
            programs.extend(tables.map(|tables| Some(tables?.program.into())));
        })?;
        if let Some(&Frame { cie, .. }) = frame {
            self.unwinding = Unwinding::Encoded { cie, programs: programs.into() };
        }
        Some(())
    }

    /// Describes the fragment with this index. `pad` gives a landing pad's new address, and `runs` is a buffer.
    pub fn unwind_tables(
        &self,
        program: Program<'_>,
        index: usize,
        pad: impl Fn(Addr) -> OutAddr,
        runs: &mut Vec<Run>,
    ) -> Option<FragmentTables> {
        let fragment = &self.code.fragments[index];
        match &self.unwinding {
            Unwinding::None => None,
            Unwinding::Rows(frame) => {
                runs.clear();
                self.code.runs(fragment, |run| runs.push(run));
                encode_rows(program, frame, runs, pad)
            }
            Unwinding::Encoded { cie, programs } => {
                let (start, program) = (Addr(fragment.address.0), programs[index].as_deref()?.to_vec());
                let code = start..start + self.code.size(fragment);
                Some(FragmentTables { code, cie: *cie, program, lsda: Lsda::None })
            }
        }
    }
}

impl Unwinding {
    pub fn rows(&self) -> Option<&Frame> {
        match self {
            Self::Rows(frame) => Some(frame),
            Self::None | Self::Encoded { .. } => None,
        }
    }
}

fn encode_rows(
    program: Program<'_>,
    frame: &Frame,
    runs: &[Run],
    pad: impl Fn(Addr) -> OutAddr,
) -> Option<FragmentTables> {
    frame.encode(program.frames, program.arch.facts().stack_pointer, runs, pad)
}
