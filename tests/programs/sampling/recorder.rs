//! Makes recordings where no processor will: qemu lists each instruction that runs, and perf.data is put together.

use std::ops::Range;

use object::{Object, ObjectSection, SectionKind};

use crate::harness::{Arch, Program};

/// Taken branches of a program at a fixed address, oldest first. Other files' addresses are [`ELSEWHERE`].
pub fn trace(program: &Program, file: &str) -> Vec<(u64, u64)> {
    let cpu = if program.arch == Arch::RiscV64 { "rv64" } else { "max" };
    let qemu = program.arch.emulator(cpu).join(" ");
    // The setting has had two names.
    program.shell(&format!("QEMU_SINGLESTEP=1 QEMU_ONE_INSN_PER_TB=1 {qemu} -d exec,nochain -D steps ./{file}"));
    let elf = program.elf(file);
    let object = object::File::parse(&elf.bytes[..]).unwrap();
    let code =
        object.sections().filter(|it| it.kind() == SectionKind::Text).map(|it| (it.address(), it.data().unwrap()));
    let code: Vec<_> = code.collect();
    let bytes_at = |at: u64| {
        code.iter().find_map(|(start, bytes)| bytes.get(at.checked_sub(*start)? as usize..).filter(|it| !it.is_empty()))
    };

    let steps = program.read("steps");
    let addresses = steps.lines().filter_map(|line| u64::from_str_radix(line.split('/').nth(1)?, 16).ok());
    let mut addresses: Vec<_> = addresses.map(|at| bytes_at(at).map_or(ELSEWHERE, |_| at)).collect();
    addresses.dedup();
    let is_taken = |&(from, to): &(u64, u64)| {
        bytes_at(from).is_none_or(|bytes| step(program.arch, bytes).is_none_or(|len| from + len != to))
    };
    addresses.windows(2).map(|pair| (pair[0], pair[1])).filter(is_taken).collect()
}

pub const ELSEWHERE: u64 = 0x7000_0000_0000;

/// An instruction's length, or `None` for an indirect jump, which is taken even if it leads to the next.
fn step(arch: Arch, bytes: &[u8]) -> Option<u64> {
    let word = bytes.iter().take(4).rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
    let (len, is_jump) = match arch {
        Arch::X86_64 => {
            let insn = iced_x86::Decoder::new(64, bytes, 0).decode();
            (insn.len() as u64, insn.is_jmp_near_indirect())
        }
        Arch::AArch64 => (4, word & 0xffff_fc1f == 0xd61f_0000),
        Arch::RiscV64 if word & 3 == 3 => (4, word & 0x7f == 0x67),
        Arch::RiscV64 => (2, word & 0xf07f == 0x8002),
    };
    (!is_jump).then_some(len)
}

/// Each branch with its run, except that the last of each `depth` has none.
pub fn pre_aggregated(branches: &[(u64, u64)], depth: usize) -> String {
    let spell = |at: u64| if at == ELSEWHERE { "X:0".into() } else { format!("{at:x}") };
    let lines = branches.chunks(depth).flat_map(|stack| {
        stack.iter().enumerate().map(move |(index, &(from, to))| match stack.get(index + 1) {
            Some(&(end, _)) => format!("T {} {} {} 1\n", spell(from), spell(to), spell(end)),
            None => format!("B {} {} 1 0\n", spell(from), spell(to)),
        })
    });
    lines.collect()
}

/// The records of one event. Its samples have an id, an address, a process, a time, a call chain and a branch stack.
#[derive(Default, Clone)]
pub struct PerfData(Vec<u8>);

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &(body.len() as u16 + 8).to_le_bytes(), body].concat()
}

fn padded(text: &str) -> Vec<u8> {
    text.bytes().chain(std::iter::repeat_n(0, 8 - text.len() % 8)).collect()
}

fn attributes() -> Vec<u8> {
    words(&[80 << 32, 0, 1000, 0x1_0827, 0, 1 << 18, 0, 0, 0, 1 << 3 | 1 << 17])
}

impl PerfData {
    fn change(&mut self, kind: u32, misc: u16, [pid, time]: [u64; 2], body: &[u8]) -> &mut Self {
        self.0.extend(record(kind, misc, &[body, &words(&[pid << 32 | pid, time, 0])].concat()));
        self
    }

    /// An old MMAP record, or an MMAP2 if there is a build-id.
    pub fn map(&mut self, when @ [pid, _]: [u64; 2], at: Range<u64>, offset: u64, path: &str, id: &[u8]) -> &mut Self {
        let mut body = words(&[pid << 32 | pid, at.start, at.end - at.start, offset]);
        if !id.is_empty() {
            body.extend([id.len() as u8, 0, 0, 0].iter().chain(id));
            body.resize(64, 0);
        }
        body.extend(padded(path));
        if id.is_empty() { self.change(1, 2, when, &body) } else { self.change(10, 2 | 1 << 14, when, &body) }
    }

    pub fn fork(&mut self, when @ [pid, time]: [u64; 2], parent: u64) -> &mut Self {
        self.change(7, 0, when, &words(&[parent << 32 | pid, parent << 32 | pid, time]))
    }

    pub fn exec(&mut self, when @ [pid, _]: [u64; 2], name: &str) -> &mut Self {
        self.change(3, 1 << 13, when, &[words(&[pid << 32 | pid]), padded(name)].concat())
    }

    /// The stack's oldest branch is first.
    pub fn sample(&mut self, when: [u64; 2], at: u64, stack: &[(u64, u64)]) -> &mut Self {
        self.sample_with_chain(when, at, &[at], stack)
    }

    /// The chain is as the kernel writes it, with the words that say whose addresses follow.
    pub fn sample_with_chain(
        &mut self,
        [pid, time]: [u64; 2],
        at: u64,
        chain: &[u64],
        stack: &[(u64, u64)],
    ) -> &mut Self {
        let mut body =
            words(&[&[7, at, pid << 32 | pid, time, chain.len() as u64], chain, &[stack.len() as u64, 0]].concat());
        body.extend(stack.iter().rev().flat_map(|&(from, to)| words(&[from, to, 2])));
        self.0.extend(record(9, 2, &body));
        self
    }

    /// One zstd stream, cut into records of both kinds with no regard for what it holds.
    pub fn compressed(&self) -> Self {
        let stream = zstd::bulk::compress(&self.0, 1).unwrap();
        let records = stream.chunks(61).enumerate().flat_map(|(index, part)| match index % 2 {
            0 => record(81, 0, part),
            _ => record(83, 0, &[&words(&[part.len() as u64]), part, &[0; 3]].concat()),
        });
        Self(records.collect())
    }

    pub fn file(&self) -> Vec<u8> {
        let header = words(&[104, 96, 112, 96, 208, self.0.len() as u64, 0, 0, 0, 0, 0, 0, 7]);
        [b"PERFILE2", &header[..], &attributes(), &words(&[104, 8]), &self.0].concat()
    }

    pub fn pipe(&self) -> Vec<u8> {
        [b"PERFILE2", &words(&[16])[..], &record(64, 0, &[attributes(), words(&[7])].concat()), &self.0].concat()
    }
}
