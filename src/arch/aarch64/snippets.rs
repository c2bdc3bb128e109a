//! The code that rbolt adds: counters, calls of the runtime, and table dispatch. None of it changes the flags, or
//! needs more than Armv8.0.

use super::words::{B, BL, Word, add, adrp, bytes_of, first};
use super::{CALLER_SAVED, LINK, SP};
use crate::base::Addr;
use crate::format::counting::format::SLOT_WINDOW;
use crate::ir::code::{Code, Held, Label, SlotPart, Spill, Target};
use crate::ir::{CountedSite, Dispatch, Hook, LinkKind, Reg, RegSet, TargetTest};

const NONE: Reg = Reg(0);

pub fn put(code: &mut Code, words: &[Word]) {
    code.bytes.extend(bytes_of(words));
}

pub fn load_address(code: &mut Code, to: Reg, target: Target) {
    let template = u64::from(add(to, to, 0).0) << 32 | u64::from(adrp(to).0);
    code.link(LinkKind::Operand { field: 0 }, &template.to_le_bytes(), target);
}

fn push(code: &mut Code, [low, high]: [Reg; 2], depth: u8) {
    put(code, &[Word(0xa9bf_0000).on(low, SP, NONE).with(10, 5, high.0.into())]); // stp low, high, [sp, #-16]!
    code.spilled(Spill { depth, held: if low == LINK { Held::Link } else { Held::Nothing } });
}

fn pop(code: &mut Code, [low, high]: [Reg; 2], depth: u8) {
    put(code, &[Word(0xa8c1_0000).on(low, SP, NONE).with(10, 5, high.0.into())]); // ldp low, high, [sp], #16
    code.stack(depth);
}

/// A counter needs three registers. This is how many of them must be saved on the stack, because too few are free.
pub fn missing(free: RegSet) -> usize {
    3 - (free & CALLER_SAVED).iter().take(3).count()
}

pub fn count(code: &mut Code, counter: Target, free: RegSet) {
    let mut borrowed = (CALLER_SAVED & !free).iter();
    let pairs: Vec<_> =
        (0..missing(free).div_ceil(2)).map(|_| [(); 2].map(|()| borrowed.next().unwrap_or(NONE))).collect();
    let mut usable = (free & CALLER_SAVED).iter().chain(pairs.iter().copied().flatten());
    let [address, value, failed] = [(); 3].map(|()| usable.next().unwrap_or(NONE));
    for (&pair, depth) in pairs.iter().zip([16, 32]) {
        push(code, pair, depth);
    }
    load_address(code, address, counter);
    increment(code, address, value, failed);
    for (index, &pair) in pairs.iter().enumerate().rev() {
        pop(code, pair, 16 * index as u8);
    }
}

pub fn increment(code: &mut Code, address: Reg, value: Reg, failed: Reg) {
    let load = Word(0xc85f_7c00).on(value, address, NONE); // ldxr value, [address]
    let store = Word(0xc800_7c00).on(value, address, failed); // stxr failed, value, [address]
    let retry = Word(0x35ff_ffa0).on(failed, NONE, NONE); // cbnz failed, load
    put(code, &[load, add(value, value, 1), store, retry]);
}

/// Looks for the target in the cache, and calls the runtime if it is not there. That takes the site's first slot in x0,
/// the target in x1 and the site in x2.
pub fn record_target(code: &mut Code, site: CountedSite<'_>) {
    const { assert!(SLOT_WINDOW == 1 << 12) };
    let [address, target, index, value] = [0, 1, 2, 3].map(Reg);
    let slot = |part| Target::Slot(site.first_slot, part);
    let add_index = Word(0x8b00_1000).on(address, address, index); // add address, address, index, lsl #4
    push(code, [address, target], 16);
    push(code, [index, value], 32);
    put(code, &[Word(0xaa00_0000).on(target, SP, first(site.bytes).rn())]); // mov
    put(code, &[Word(0x9240_2c00).on(index, target, NONE)]); // and index, target, #0xfff
    load_address(code, address, slot(SlotPart::Entry));
    put(code, &[add_index, Word(0xf940_0000).on(value, address, NONE), Word(0xca00_0000).on(value, value, target)]); // ldr; eor
    load_address(code, address, slot(SlotPart::Pair));
    // The two branches skip eight words and six. The call is indirect so that placement cannot lengthen it.
    put(code, &[Word(0xb400_0000 | 9 << 5 | u32::from(value.0))]); // cbz value, 1f
    load_address(code, index, Target::SiteAsAddress(site.number));
    load_address(code, value, Target::Runtime(Hook::Record));
    push(code, [LINK, NONE], 48);
    put(code, &[Word(0xd63f_0000).on(NONE, value, NONE)]); // blr
    pop(code, [LINK, NONE], 32);
    put(code, &[Word(B.0 | 7), add_index, add(address, address, 8)]); // b 2f; 1:
    increment(code, address, value, index);
    pop(code, [index, value], 16); // 2:
    pop(code, [address, target], 0);
}

pub fn call_hook(code: &mut Code, hook: Hook) {
    push(code, [LINK, NONE], 16);
    code.link(LinkKind::Call, &BL.0.to_le_bytes(), Target::Runtime(hook));
    pop(code, [LINK, NONE], 0);
}

/// The index register of a load whose address is the sum of two registers, if the other one holds the table's address.
fn index_of(dispatch: &Dispatch, load: Word) -> Option<Reg> {
    let is_plain_sum = load.bits(12, 4) == 0b0110;
    match dispatch.table_register.filter(|_| load.is(0x3f20_0c00, 0x3820_0800) && load.rn() != load.rm())? {
        table if table == load.rn() => Some(load.rm()),
        table => (table == load.rm() && is_plain_sum).then_some(load.rn()),
    }
}

pub fn can_dispatch(dispatch: &Dispatch, bytes: &[u8]) -> bool {
    let load = first(bytes);
    let Some(index) = index_of(dispatch, load) else { return false };
    // The copy has 32-bit entries even if the original's are narrower, so the `add` that extends and uses the entry
    // must be rewritten too.
    let adds_entry = |sum: crate::ir::Span| {
        let word = first(&bytes[(sum.addr - dispatch.load.addr) as usize..]);
        word.is(0xff00_0000, 0x8b00_0000) && word.rm() == load.rd() && word.rn() != load.rd()
    };
    let is_scaled = dispatch.entry.bits == 8 || load.bits(12, 1) == 1;
    let widens =
        dispatch.entry.bits >= 32 || (is_scaled && dispatch.steps == 1 && dispatch.sum.is_some_and(adds_entry));
    widens && dispatch.guard.is_none_or(|guard| guard.register == index && guard.bias == 0 && guard.limit < 1 << 12)
}

pub fn guard(code: &mut Code, dispatch: &Dispatch, fallback: Label) {
    let (Some(guard), Some((spare, restore))) = (dispatch.guard, dispatch.spare()) else { return };
    let subtract = |from| Word(0xd100_0000).on(spare, from, NONE).with(10, 12, guard.limit);
    // Either way the top bit of `spare` ends up set exactly if the index is in range.
    if guard.extend.bits == 32 {
        put(code, &[Word(0x2a00_0000).on(spare, SP, guard.register), subtract(spare)]); // mov w; sub
    } else {
        put(code, &[subtract(guard.register), Word(0x8a20_0000).on(spare, spare, guard.register)]); // sub; bic
    }
    let in_range = code.new_label();
    let test = Word(0xb7f8_0000).on(spare, NONE, NONE); // tbnz spare, #63
    code.link(LinkKind::Branch { inverted: false }, &test.0.to_le_bytes(), Target::Label(in_range));
    if restore {
        load_address(code, spare, Target::Fixed(dispatch.table));
    }
    code.link(LinkKind::Jump, &B.0.to_le_bytes(), Target::Label(fallback));
    code.bind(in_range);
}

pub fn dispatch(code: &mut Code, dispatch: &Dispatch, table: u32, at: Addr, bytes: &[u8]) {
    let (word, widen) = (first(bytes), dispatch.entry.bits < 32);
    if at != dispatch.load.addr {
        // add to, anchor, entry, lsl #shift
        let wide = Word(0x8b00_0000).on(word.rd(), word.rn(), word.rm()).with(10, 6, dispatch.shift.into());
        return put(code, &[if widen { wide } else { word }]);
    }
    let (Some(index), Some((spare, restore))) = (index_of(dispatch, word), dispatch.spare()) else { return };
    // ldrsw, scaled, with the index extended as before
    let load = if widen { Word(0xb8a0_1800).with(13, 3, word.bits(13, 3)) } else { word.with(0, 10, 0).with(16, 5, 0) };
    load_address(code, spare, Target::Table(table));
    put(code, &[load.on(word.rd(), spare, index)]);
    if restore && spare != word.rd() {
        load_address(code, spare, Target::Fixed(dispatch.table));
    }
}

/// Accepts `br` and `blr`, but not the forms that authenticate their target.
pub fn can_test_target(bytes: &[u8]) -> bool {
    first(bytes).is(0xffdf_fc1f, 0xd61f_0000)
}

pub fn test_target(code: &mut Code, test: &TargetTest<'_>) {
    let scratch = test.scratch;
    load_address(code, scratch, test.expected);
    put(code, &[Word(0xcb00_0000).on(scratch, scratch, first(test.bytes).rn())]); // sub
    let branch = Word(0xb400_0000 | u32::from(scratch.0)); // cbz
    code.link(LinkKind::Branch { inverted: !test.if_equal }, &branch.0.to_le_bytes(), Target::Label(test.to));
}
