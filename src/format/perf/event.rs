//! The events that were recorded. Each one's attributes say which fields its records have, and so where they are.

use gimli::Reader as _;
use rustc_hash::FxHashMap;

use crate::base::reader;

// The fields of a sample, from `perf_event_sample_format`.
pub(super) const IP: u64 = 1 << 0;
pub(super) const TID: u64 = 1 << 1;
pub(super) const TIME: u64 = 1 << 2;
const ADDR: u64 = 1 << 3;
const READ: u64 = 1 << 4;
const CALLCHAIN: u64 = 1 << 5;
const ID: u64 = 1 << 6;
const CPU: u64 = 1 << 7;
const PERIOD: u64 = 1 << 8;
const STREAM_ID: u64 = 1 << 9;
const RAW: u64 = 1 << 10;
pub(super) const BRANCH_STACK: u64 = 1 << 11;
const IDENTIFIER: u64 = 1 << 16;

// The parts of a READ field, from `perf_event_read_format`: two times, and an id and a count of losses for each value.
const READ_TIMES: u64 = 1 << 0 | 1 << 1;
const READ_EXTRAS: u64 = 1 << 2 | 1 << 4;
const READ_GROUP: u64 = 1 << 3;

// From `perf_branch_sample_type`.
pub(super) const ANY_BRANCH: u64 = 1 << 3;
/// Calls, returns, indirect calls, conditional branches, the call stack, indirect jumps and direct calls.
const SOME_BRANCHES: u64 = 0b111 << 4 | 0b1111 << 10;
const HARDWARE_INDEX: u64 = 1 << 17;

// From `perf_callchain_context`. A word from `LOWEST_CONTEXT` up is no address, but says whose the next ones are.
const USER_CONTEXT: u64 = -512_i64 as u64;
const LOWEST_CONTEXT: u64 = -4095_i64 as u64;

/// The flag that makes every record end with the fields that identify a sample.
pub(super) const SAMPLE_ID_ALL: u64 = 1 << 18;

pub struct Event {
    /// The event's name, as the header of an fdata profile spells it.
    pub name: Option<Vec<u8>>,
    fields: u64,
    read_format: u64,
    flags: u64,
    branch_filter: u64,
}

#[derive(Default)]
pub struct Events {
    list: Vec<Event>,
    by_id: FxHashMap<u64, usize>,
    has_untimed: bool,
}

pub struct Sample<'a> {
    pub event: &'a Event,
    pub address: u64,
    pub pid: u32,
    pub time: u64,
    chain: &'a [[u8; 8]],
    stack: &'a [[u8; 24]],
}

pub struct Branch {
    pub from: u64,
    pub to: u64,
    pub is_mispredicted: bool,
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    bytes.as_chunks().0.get(index).copied().map(u64::from_le_bytes)
}

impl Event {
    /// How many of the given one-word fields this event's samples have.
    fn count(&self, fields: u64) -> usize {
        (self.fields & fields).count_ones() as usize
    }

    fn has(&self, field: u64) -> bool {
        self.fields & field != 0
    }

    /// Whether the branch stacks hold every taken branch. If a filter left some out, the code between two entries need
    /// not have run straight.
    pub fn records_every_branch(&self) -> bool {
        self.branch_filter & ANY_BRANCH != 0 || self.branch_filter & SOME_BRANCHES == 0
    }

    fn sample<'a>(&'a self, body: &'a [u8]) -> Option<Sample<'a>> {
        let mut body = reader(body);
        let mut field = |field| if self.has(field) { body.read_u64().ok() } else { Some(0) };
        let (_, address, pid, time) = (field(IDENTIFIER)?, field(IP)?, field(TID)? as u32, field(TIME)?);
        let mut sample = Sample { event: self, address, pid, time, chain: &[], stack: &[] };
        if !self.has(CALLCHAIN | BRANCH_STACK) {
            return Some(sample);
        }
        let words = |count: u64| usize::try_from(count).ok()?.checked_mul(8);
        body.skip(8 * self.count(ADDR | ID | STREAM_ID | CPU | PERIOD)).ok()?;
        if self.has(READ) {
            let values = if self.read_format & READ_GROUP != 0 { body.read_u64().ok()? } else { 1 };
            let parts = |mask: u64| u64::from((self.read_format & mask).count_ones());
            body.skip(words(values.checked_mul(1 + parts(READ_EXTRAS))?.checked_add(parts(READ_TIMES))?)?).ok()?;
        }
        if self.has(CALLCHAIN) {
            let depth = body.read_u64().ok()?;
            sample.chain = body.split(words(depth)?).ok()?.slice().as_chunks().0;
        }
        if !self.has(BRANCH_STACK) {
            return Some(sample);
        }
        if self.has(RAW) {
            let size = body.read_u32().ok()?;
            body.skip(size as usize).ok()?;
        }
        let depth = body.read_u64().ok()?;
        if self.branch_filter & HARDWARE_INDEX != 0 && depth > 0 {
            body.skip(8).ok()?;
        }
        sample.stack = body.slice().as_chunks().0.get(..usize::try_from(depth).ok()?)?;
        Some(sample)
    }
}

impl Events {
    /// `attributes` is a `perf_event_attr` of any age, and `ids` the words by which records refer to it.
    pub fn add(&mut self, attributes: &[u8], ids: &[u8]) -> Option<()> {
        let [fields, read_format, flags] = [word(attributes, 3)?, word(attributes, 4)?, word(attributes, 5)?];
        let event = Event { name: None, fields, read_format, flags, branch_filter: word(attributes, 9).unwrap_or(0) };
        self.has_untimed |= !event.has(TIME) || event.flags & SAMPLE_ID_ALL == 0;
        self.by_id.extend(ids.as_chunks().0.iter().map(|&id| (u64::from_le_bytes(id), self.list.len())));
        self.list.push(event);
        Some(())
    }

    pub fn name(&mut self, index: usize, name: &[u8]) {
        if let Some(event) = self.list.get_mut(index) {
            let printable = name.iter().map(|&byte| if byte.is_ascii_graphic() { byte } else { b'_' });
            event.name = Some(printable.chain([b':']).collect());
        }
    }

    /// Whether every record says when it was made.
    pub fn are_timed(&self) -> bool {
        !self.has_untimed
    }

    /// Records that perf makes up have the id 0, and the first event's fields.
    fn with_id(&self, id: Option<u64>) -> Option<&Event> {
        self.list.get(id.and_then(|id| self.by_id.get(&id).copied()).unwrap_or(0))
    }

    /// Parses a sample. perf puts the event's id at the same place in the samples of all events, so the first event's
    /// layout serves to find it.
    pub fn sample<'a>(&'a self, body: &'a [u8]) -> Option<Sample<'a>> {
        let first = self.list.first()?;
        let place = if first.has(IDENTIFIER) { 0 } else { first.count(IP | TID | TIME | ADDR) };
        self.with_id(word(body, place).filter(|_| first.has(IDENTIFIER | ID)))?.sample(body)
    }

    /// The time at the end of a record that is not a sample.
    pub fn time(&self, body: &[u8]) -> Option<u64> {
        let from_end = |index: usize| body.rchunks_exact(8).nth(index).and_then(|bytes| word(bytes, 0));
        let first = self.list.first()?;
        let place = if first.has(IDENTIFIER) { 0 } else { first.count(STREAM_ID | CPU) };
        let event = self.with_id(from_end(place).filter(|_| first.has(IDENTIFIER | ID)))?;
        from_end(event.count(ID | STREAM_ID | CPU | IDENTIFIER))
    }
}

impl Sample<'_> {
    /// The call stack in user mode: where the program was, and then the return addresses from the innermost outwards.
    pub fn user_stack(&self) -> impl Iterator<Item = u64> {
        let words = self.chain.iter().copied().map(u64::from_le_bytes);
        words.skip_while(|&word| word != USER_CONTEXT).skip(1).take_while(|&word| word < LOWEST_CONTEXT)
    }

    /// The sample's branch stack, newest first.
    pub fn branches(&self) -> impl ExactSizeIterator<Item = Branch> {
        self.stack.iter().map(|entry| {
            let [from, to, flags] = [0, 1, 2].map(|index| word(entry, index).unwrap_or(0));
            Branch { from, to, is_mispredicted: flags & 1 != 0 }
        })
    }
}

impl Branch {
    /// Whether either end is in the kernel, which has the upper half of the address space on every supported target.
    pub fn involves_kernel(&self) -> bool {
        (self.from | self.to) >> 63 != 0
    }
}
