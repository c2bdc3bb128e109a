//! What a function's unwind information, or the lack of it, says about where it came from.

use object::elf;

use super::{Clues, Pins};
use crate::base::{Addr, FuncId};
use crate::format::unwind::Pointer;
use crate::ir::Obstacle;
use crate::program::elf::Symbols;
use crate::program::survey::How;

/// The personality routines of C++, C and Rust, which take every form of exception table. Rust mangles the name of its own.
const KNOWN_PERSONALITIES: [&[u8]; 3] = [b"__gxx_personality_v0", b"__gcc_personality_v0", b"rust_eh_personality"];

/// Whether the file's compiled code has unwind information, so that a function without any was written in some other
/// way. In a static program most functions are the C library's, and `main` tells how the rest was compiled.
pub fn is_usual(clues: &Clues<'_>) -> bool {
    let Clues { image, functions, .. } = *clues;
    let (mut described, mut bare) = (0, 0);
    for function in functions.all().iter().filter(|function| !function.is_plt() && !image.go.holds(function.start)) {
        let has_it = clues.has_unwind_info(function);
        if functions.is_named(image, function, b"main") {
            return has_it;
        }
        *if has_it { &mut described } else { &mut bare } += function.end - function.start;
    }
    described > bare
}

/// A function with no unwind information moves only if ordinary code calls it, perhaps through other such functions.
///
/// If compiled code or data holds its address, it may be a template or a page of trampolines, as libffi has. If nothing
/// leads to it, it is reached by an offset from somewhere else, as V8's builtins are.
pub fn pin_assembly(clues: &Clues<'_>, pins: &mut Pins) {
    let Clues { image, functions, survey, .. } = *clues;
    let is_assembly = |id: FuncId| !clues.has_unwind_info(functions.get(id)) && !functions.get(id).is_plt();
    let assembly_at = |site: Addr| functions.around(site).filter(|&id| is_assembly(id));
    // The loader does nothing with these pointers but call them.
    let is_loaders = |place: Addr| {
        let kinds = [elf::SHT_INIT_ARRAY, elf::SHT_FINI_ARRAY, elf::SHT_PREINIT_ARRAY];
        image.section_at(place).is_some_and(|section| kinds.contains(&section.kind))
    };

    // Each way into such a function, from another such function or else from ordinary code.
    let mut ways_in: Vec<_> = clues.assembly_calls.iter().map(|&(site, callee)| (assembly_at(site), callee)).collect();
    for id in functions.ids().filter(|&id| is_assembly(id)) {
        for reference in survey.references(functions.get(id).range()) {
            let from = assembly_at(reference.site);
            if from.is_some() || reference.is_transfer() || matches!(reference.how, How::Export | How::TableEntry) {
                ways_in.push((from, id));
            }
        }
    }
    let mentioned = clues.mentions.iter().filter(|it| assembly_at(it.site).is_none()).map(|it| it.target);
    let mut held: Vec<_> = mentioned.collect();
    let stored: Vec<(Addr, Addr)> = if image.is_position_independent() {
        clues.pointers.relocated().collect()
    } else {
        let words =
            survey.all_references().iter().filter(|it| clues.takes_address(it) && functions.around(it.site).is_none());
        words.map(|it| (it.site, it.target)).collect()
    };
    for (place, target) in stored {
        let is_in_got = image.section_at(place).is_some_and(|section| section.name.starts_with(b".got"));
        match functions.starting_at(target) {
            // Code that loads an address from the GOT for more than a call has been recorded.
            Some(id) if is_loaders(place) || is_in_got => ways_in.push((None, id)),
            _ => held.push(target),
        }
    }
    for id in held.into_iter().filter_map(|target| functions.starting_at(target)).filter(|&id| is_assembly(id)) {
        pins.add(id, Obstacle::NoUnwindInfo.at(functions.get(id).start));
    }

    ways_in.sort_unstable();
    let mut is_reached = vec![false; functions.len()];
    let mut pending = vec![None];
    while let Some(from) = pending.pop() {
        let first = ways_in.partition_point(|way| way.0 < from);
        for &(_, to) in ways_in[first..].iter().take_while(|way| way.0 == from) {
            if pins.of(to).is_none() && !std::mem::replace(&mut is_reached[to.index()], true) {
                pending.push(Some(to));
            }
        }
    }
    for id in functions.ids().filter(|&id| is_assembly(id) && !is_reached[id.index()]) {
        pins.add(id, Obstacle::NoUnwindInfo.at(functions.get(id).start));
    }
}

/// For each CIE, whether its personality routine is absent or one that we know.
pub fn known_personalities(clues: &Clues<'_>) -> Vec<bool> {
    let mut answers = rustc_hash::FxHashMap::default();
    let cies = clues.frames.cies.iter();
    cies.map(|cie| cie.personality.is_none_or(|it| *answers.entry(it.value).or_insert_with(|| is_known(clues, it))))
        .collect()
}

fn is_known(clues: &Clues<'_>, pointer: Pointer) -> bool {
    let Clues { image, functions, .. } = *clues;
    let is_listed = |name: &[u8]| {
        let unversioned = name.split(|&byte| byte == b'@').next().unwrap_or(name);
        KNOWN_PERSONALITIES.iter().any(|known| unversioned.ends_with(known))
    };
    let is_imported = || {
        let relocation = image.dynamic.relocations(image).find(|it| it.place == pointer.value && it.symbol != 0);
        let symbol = relocation.and_then(|it| image.dynsym.entries.get(it.symbol as usize));
        symbol.is_some_and(|symbol| Symbols::address(symbol).is_none() && is_listed(image.dynsym.name(symbol)))
    };
    let routine = if pointer.encoding.is_indirect() { clues.pointers.at(pointer.value) } else { Some(pointer.value) };
    match routine.and_then(|address| functions.starting_at(address)) {
        Some(id) => functions.plain_names(image, functions.get(id)).any(is_listed),
        None => is_imported(),
    }
}

/// A personality routine that is given no table has only the program counter to find its handlers by.
///
/// One that we do not know, but that has a table in the standard form, gets a table in the same form: see
/// [`crate::ir::Frame::needs_pads_after_calls`].
pub fn pin_for_personality(clues: &Clues<'_>, pins: &mut Pins) {
    for id in clues.functions.ids() {
        let function = clues.functions.get(id);
        if function
            .fde
            .is_some_and(|fde| !pins.knows_personality(clues.frames, fde) && clues.frames.fde(fde).lsda.is_none())
        {
            pins.add(id, Obstacle::Personality.at(function.start));
        }
    }
}
