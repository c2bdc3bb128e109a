//! Encodes one change to old code or data. It must fit in the bytes that it replaces, so it may not be possible.

use rayon::prelude::*;

use crate::base::{OutAddr, UnitId};
use crate::ir::{Encoded, Encoding, LinkKind};
use crate::lift::scratch::{self, Arrival};
use crate::optimize::Moved;
use crate::optimize::lower::Port;
use crate::optimize::passes::is_skipped;
use crate::options::Options;
use crate::program::Program;
use crate::program::survey::{How, Reference};

pub(super) struct Patcher<'a> {
    program: Program<'a>,
    /// For each unit, whether the options forbid any change to its bytes.
    is_skipped: Vec<bool>,
}

impl<'a> Patcher<'a> {
    pub fn new(program: Program<'a>, options: &Options) -> Self {
        let units = (0..program.survey.units.len()).into_par_iter().map(UnitId::new);
        Self { program, is_skipped: units.map(|unit| is_skipped(program, unit, options)).collect() }
    }

    /// The bytes that make a reference refer to `target`. `None` if it may not be patched, or is too narrow.
    pub fn retarget(&self, reference: &Reference, target: OutAddr) -> Option<Encoded> {
        let (program, &Reference { site, len, field, .. }) = (self.program, reference);
        if len == 0 || program.unit_at(site).is_some_and(|unit| self.is_skipped[unit.index()]) {
            return None;
        }
        let kind = match reference.how {
            How::Word { .. } | How::Listed(_) => {
                let fits = len == 8 || i32::try_from(target.0).is_ok();
                return fits.then(|| Encoded::of(&[&target.0.to_le_bytes()[..len.into()]]));
            }
            How::GoOffset => {
                let offset = i32::try_from(target - program.image.go.module()?.text.start.in_output()).ok()?;
                return Some(Encoded::of(&[&offset.to_le_bytes()]));
            }
            How::Taken(_) => LinkKind::Operand { field },
            How::Call => LinkKind::Call,
            How::Jump => LinkKind::Jump,
            How::Branch => LinkKind::Branch { inverted: false },
            _ => return None,
        };
        let (template, features) = (program.image.read(site, len.into())?, program.image.features);
        let encoding =
            Encoding { kind, template, site: site.in_output(), target, at_least: len, scratch: None, features };
        program.arch.encode(&encoding).filter(|encoded| encoded.size() == len)
    }

    /// The jump from one of a unit's ports to its place in the new code. `None` if no jump that fits reaches.
    pub fn port_jump(&self, moved: &Moved, port: &Port) -> Option<Encoded> {
        let target = moved.lowered.code.address(port.label) + port.skip.into();
        let (arch, site) = (self.program.arch, port.bytes.start.in_output());
        let (template, features) = (arch.jump(), self.program.image.features);
        let encode = |scratch| {
            arch.encode(&Encoding { kind: LinkKind::Jump, template, site, target, at_least: 0, scratch, features })
        };
        let entered_at = port.bytes.start.offset(-i64::from(port.skip));
        let jump = encode(None).or_else(|| encode(Some(scratch::free_at(self.program, entered_at, Arrival::Call)?)))?;
        (u64::from(jump.size()) <= port.bytes.end - port.bytes.start).then_some(jump)
    }
}
