//! The records that end the verifier's map, and say what placement did besides moving code.

use super::map::record;
use crate::base::Addr;
use crate::format::verifier_map::{HOT_BOUNDS, OVERWRITTEN, SHARED_TRAP, START_HOOK};
use crate::place::Layout;
use crate::runtime::hugify::Hugify;

pub fn describe(out: &mut Vec<u8>, layout: &Layout<'_>, hugify: Option<&Hugify>) {
    let bounds = layout.bounds.iter().filter(|bounds| bounds.are_used()).map(|_| layout.hot_range());
    record(out, HOT_BOUNDS, bounds.flat_map(|hot| [hot.start.0, hot.end.0]));
    record(out, START_HOOK, hugify.into_iter().flat_map(|hugify| [hugify.next.0, layout.regions.hook.start.0]));
    if let Some(old_text) = &layout.old_text {
        let mut last = Addr(0);
        let spans =
            old_text.spans.iter().map(|it| [it.start - std::mem::replace(&mut last, it.end), it.end - it.start]);
        record(out, OVERWRITTEN, spans.flatten());
        record(out, SHARED_TRAP, [old_text.trap.0, 0].into_iter());
    }
}
