//! The verifier refuses an output once anything that Go's runtime relies on has been damaged.

use fastrand::Rng;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment};

use crate::harness::{Arch, Case, Elf, NEWEST_GO, Program, SHUFFLE, assert_matches};

/// Offsets in the `moduledata` of the newest release.
const PC_TABLES: u64 = 80;
const INDEX: u64 = 128;
const BUCKETS: u64 = 152;
const MIN_PC: u64 = 160;
const MAX_PC: u64 = 168;
const TEXT_END: u64 = 184;
const TYPES: u64 = 296;
const FUNC_DATA: u64 = 320;

/// Offsets in a function's record.
const ARGUMENT_SIZE: u64 = 8;
const DEFER_RETURN: u64 = 12;
const STACK_DEPTHS: u64 = 16;
const FILES: u64 = 20;
const LINES: u64 = 24;
const PC_DATA_COUNT: u64 = 28;
const PC_DATA: u64 = 44;

/// A shuffled output that passes verification, and the places in it that a test may damage.
struct Output<'a> {
    program: &'a Program<'a>,
    original: Elf,
    elf: Elf,
}

fn with_output(flags: &str, arch: Arch, test: impl Fn(&Output)) {
    Case::go("runtime", NEWEST_GO, flags, &[arch]).each_arch(|program| {
        program.rbolt(&format!("original -o output -verify {SHUFFLE}")).expect_success("rbolt");
        test(&Output { program, original: program.elf("original"), elf: program.elf("output") });
    });
}

fn offset_in(elf: &Elf, address: u64) -> usize {
    let file = ElfFile64::<Endianness>::parse(&*elf.bytes).unwrap();
    let segment = file.segments().find(|it| address.wrapping_sub(it.address()) < it.file_range().1).unwrap();
    (segment.file_range().0 + address - segment.address()) as usize
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Output<'_> {
    fn read(&self, address: u64, width: usize) -> u64 {
        number(&self.elf.bytes[offset_in(&self.elf, address)..][..width])
    }

    fn field(&self, offset: u64) -> u64 {
        self.elf.section(".go.module").start + offset
    }

    fn pointer(&self, offset: u64) -> u64 {
        self.read(self.field(offset), 8)
    }

    /// The places of the entries of the index that describe new code.
    fn new_entries(&self) -> impl Iterator<Item = u64> {
        let (index, old_size) = (self.pointer(INDEX), self.elf.section(".text").end - self.pointer(MIN_PC));
        let entries = (0..self.pointer(INDEX + 8) - 1).map(move |position| index + 8 * position);
        entries.filter(move |&entry| self.read(entry, 4) >= old_size)
    }

    fn new_records(&self) -> impl Iterator<Item = u64> {
        self.new_entries().map(|entry| self.pointer(INDEX) + self.read(entry + 4, 4))
    }

    /// The first new record that has a value other than 0 at this offset.
    fn record_with(&self, offset: u64) -> u64 {
        let is_held = |record| offset < PC_DATA + 4 * self.read(record + PC_DATA_COUNT, 4);
        self.new_records().find(|&record| is_held(record) && self.read(record + offset, 4) != 0).unwrap()
    }

    fn table(&self, offset: u64) -> u64 {
        self.pointer(PC_TABLES) + self.read(self.record_with(offset) + offset, 4)
    }

    /// Where a record has the offset of one of its funcdata.
    fn func_data_slot(&self, record: u64, index: u64) -> Option<u64> {
        let slot = record + PC_DATA + 4 * (self.read(record + PC_DATA_COUNT, 4) + index);
        (index < self.read(record + 43, 1) && self.read(slot, 4) != u64::from(u32::MAX)).then_some(slot)
    }

    fn func_data(&self, index: u64) -> u64 {
        let slot = self.new_records().find_map(|record| self.func_data_slot(record, index)).unwrap();
        self.pointer(FUNC_DATA) + self.read(slot, 4)
    }

    /// The place of the first word in a section that has changed, with its old value and its new.
    fn changed_word(&self, section: &str, width: usize, is_wanted: impl Fn(u64) -> bool) -> (u64, [u64; 2]) {
        let [old, new] = [&self.original, &self.elf].map(|elf| elf.section_bytes(section).chunks(width).map(number));
        let mut words = (self.elf.section(section).start..).step_by(width).zip(old.zip(new).map(<[u64; 2]>::from));
        words.find(|&(_, [old, new])| old != new && is_wanted(old)).unwrap()
    }

    /// Writes 32-bit words over a copy of the output, and verifies that.
    fn verify_with(&self, words: &[(u64, u64)]) -> anyhow::Result<rbolt::Verdict> {
        let mut bytes = self.elf.bytes.clone();
        for &(address, value) in words {
            bytes[offset_in(&self.elf, address)..][..4].copy_from_slice(&(value as u32).to_le_bytes());
        }
        self.program.write("mutant", bytes);
        rbolt::verify(&self.program.path("original"), &self.program.path("mutant"))
    }

    #[track_caller]
    fn refuses(&self, words: &[(u64, u64)], message: &str) {
        assert_matches(&format!("{:#}", self.verify_with(words).expect_err(message)), message);
    }

    #[track_caller]
    fn refuses_adding(&self, address: u64, change: i64, message: &str) {
        self.refuses(&[(address, self.read(address, 4).wrapping_add_signed(change))], message);
    }
}

#[test]
fn a_damaged_record_or_table_is_refused() {
    with_output("", Arch::X86_64, |output| {
        let tables = [
            (STACK_DEPTHS, "stack depth"),
            (FILES, "file"),
            (LINES, "line"),
            (PC_DATA, "unsafe-point value"),
            (PC_DATA + 4, "stack map"),
            (PC_DATA + 8, "inline index"),
            (PC_DATA + 12, "argument liveness"),
        ];
        for (offset, name) in tables {
            output.refuses_adding(output.table(offset), 2, &format!(r"in \S+: Go's {name} at 0x\w+ is"));
        }
        let record = output.record_with(DEFER_RETURN);
        output.refuses_adding(record, -1, "entry");
        output.refuses_adding(record + ARGUMENT_SIZE, 8, "a field of its record");
        output.refuses_adding(record + DEFER_RETURN, 5, "deferreturn");
        output.refuses(&[(record + DEFER_RETURN, 0)], "deferreturn");
        output.refuses_adding(output.func_data_slot(record, 1).unwrap(), 4, "funcdata 1");

        let tree = output.func_data(3);
        output.refuses_adding(tree + 4, 1, "node 0 of its inline tree has changed");
        output.refuses(&[(tree + 8, 0)], "parentPc of node 0");

        let old_record = output.pointer(INDEX) + output.read(output.pointer(INDEX) + 4, 4);
        output.refuses_adding(old_record + ARGUMENT_SIZE, 8, "a field of its record");
    });
}

#[test]
fn a_damaged_way_to_a_record_is_refused() {
    with_output("", Arch::X86_64, |output| {
        let (entry, sections) = (output.new_entries().next().unwrap(), output.elf.section(".rbolt.go.text").start);
        output.refuses_adding(entry, 1, "Go's index");
        output.refuses(&[(entry + 4, output.read(output.pointer(INDEX) + 4, 4))], "entry|its record");
        output.refuses_adding(output.pointer(BUCKETS) + 20, 1, "findfunctab");
        output.refuses_adding(sections + 8, 4096, "textsectmap changes the bounds of its old code");
        output.refuses_adding(sections + 40, 1, "textsectmap misplaces");
        let earlier = [24, 40].map(|offset| (sections + offset, output.read(sections + offset, 4) - 64));
        output.refuses(&earlier, "textsectmap has a section");
        output.refuses_adding(output.field(MAX_PC), -1, "maxpc");
        output.refuses_adding(output.field(TEXT_END), -1, "etext");
        output.refuses_adding(output.field(INDEX + 16), 1, "capacity");
        output.refuses_adding(output.field(TYPES), 8, "field at .* moduledata has changed");
        output.refuses_adding(output.elf.section(".gopclntab").start + 8, -1, "header or the names");
        output.refuses_adding(output.elf.section(".gopclntab").start + 100, 1, "header or the names");
    });
}

#[test]
fn a_wrong_change_to_old_data_is_refused() {
    with_output("", Arch::X86_64, |output| {
        let text = output.pointer(MIN_PC);
        let (method, [old, new]) = output.changed_word(".rodata", 4, |old| old < text);
        output.refuses_adding(method, 1, "nothing accounts");
        output.refuses_adding(output.changed_word(".rodata", 4, |old| old > text).0, 1, "nothing accounts");
        output.refuses_adding(output.func_data(7), 1, "nothing accounts");

        // The same change is wrong in a word that only equals the method's offset.
        let (place, mut original) = (output.pointer(TYPES), output.original.bytes.clone());
        original[offset_in(&output.original, place)..][..4].copy_from_slice(&(old as u32).to_le_bytes());
        output.program.write("original", &original);
        output.verify_with(&[(place, old)]).unwrap();
        output.refuses(&[(place, new)], "nothing accounts");

        // The right change is wrong in data that is hashed.
        let bounds = output.elf.section(".go.fipsinfo").start + 56;
        let range = [(bounds, method), (bounds + 8, method + 4), (place, old)];
        for (place, value) in range {
            original[offset_in(&output.original, place)..][..4].copy_from_slice(&(value as u32).to_le_bytes());
        }
        output.program.write("original", &original);
        output.refuses(&range, "FIPS");
    });
}

#[test]
fn damaged_relocations_are_refused() {
    with_output("-buildmode=pie", Arch::X86_64, |output| {
        let (table, sections) = (output.elf.section(".rela"), output.elf.section(".rbolt.go.text"));
        output.refuses_adding(table.end - 24, 8, "textsectmap");
        output.refuses_adding(table.end - 16, 1, "relocate Go's textsectmap");
        output.refuses_adding(table.end - 8, 1, "textsectmap");
        output.refuses_adding(table.start + 16, 1, "does not start with the relocations");
        output.refuses_adding(sections.end, 1, "writable segment");

        let is_max_pc = |&entry: &u64| output.read(entry, 8) == output.field(MAX_PC);
        let distance = table.clone().step_by(24).find(is_max_pc).unwrap() + 16 - table.start;
        let both = [table.start, output.elf.section(".bolt.org.rela").start].map(|start| start + distance);
        let words = [both[0], both[1], output.field(MAX_PC)].map(|at| (at, output.read(both[0], 4) - 4));
        output.refuses(&words, "maxpc");
    });
}

/// Where a table of unsafe points has a restartable step after a longer one, among its first steps of two bytes.
fn restartable_step(output: &Output, table: u64) -> Option<u64> {
    let steps = output.elf.bytes[offset_in(&output.elf, table)..].chunks(2).zip((table..).step_by(2));
    let (mut value, mut last_len) = (-1, 0);
    for (step, at) in steps.take_while(|&(step, at)| (at == table || step[0] != 0) && step[0].max(step[1]) < 0x7f) {
        value += i32::from(step[0] >> 1) ^ -i32::from(step[0] & 1);
        if matches!(value, -3 | -4) && last_len > 1 {
            return Some(at);
        }
        last_len = step[1];
    }
    None
}

#[test]
fn a_restartable_sequence_must_keep_its_start() {
    with_output("", Arch::AArch64, |output| {
        let offsets = output.new_records().map(|record| output.read(record + PC_DATA, 4)).filter(|&offset| offset != 0);
        let mut tables = offsets.map(|offset| output.pointer(PC_TABLES) + offset);
        let step = tables.find_map(|table| restartable_step(output, table)).expect("no sequence is restartable");
        // One instruction goes from the step before to this one, or the other way.
        for change in [(1 << 16) - 1, 1 - (1 << 16)] {
            output.refuses_adding(step - 1, change, "unsafe-point value");
        }
    });
}

#[test]
fn random_damage_to_the_tables_never_causes_a_panic() {
    with_output("", Arch::X86_64, |output| {
        let (mut rng, records) = (Rng::with_seed(7), output.new_records().take(50).collect::<Vec<_>>());
        for round in 0..24 {
            let place = match round % 3 {
                0 => output.field(4 * rng.u64(..90)),
                1 => records[rng.usize(..records.len())] + 4 * rng.u64(..16),
                _ => output.table(LINES) + rng.u64(..64),
            };
            let value = [u32::MAX, 1 << 31, rng.u32(..)][rng.usize(..3)];
            assert!(output.verify_with(&[(place, value.into())]).is_err() || output.read(place, 4) == u64::from(value));
        }
    });
}
