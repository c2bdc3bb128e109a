//! The tables that give a value for each pc of a function, such as its line or the depth of its stack.
//!
//! A table is a list of pairs of LEB128 numbers: the change in the value, zigzag-encoded, and for how many quanta of
//! code the new value holds. The value before the first pair is [`NO_VALUE`]. A change of zero ends the table, except
//! in the first pair.

use gimli::leb128::read::unsigned;

use crate::base::{put_uleb, reader};

/// The value everywhere in a table that is absent.
pub const NO_VALUE: i32 = -1;

/// `value` holds from the end of the step before, or from the function's entry, up to `end` bytes after the entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    pub end: u32,
    pub value: i32,
}

/// Reads the table that `bytes` start with. `None` if it is malformed.
pub fn decode(bytes: &[u8], quantum: u8) -> Option<Vec<Step>> {
    let (mut input, mut steps, mut last) = (reader(bytes), Vec::new(), Step { end: 0, value: NO_VALUE });
    loop {
        let mut number = || u32::try_from(unsigned(&mut input).ok()?).ok();
        let change = number()?;
        if change == 0 && !steps.is_empty() {
            return Some(steps);
        }
        let len = number()?.checked_mul(quantum.into()).filter(|&len| len > 0)?;
        let change = (change >> 1) as i32 ^ -((change & 1) as i32);
        last = Step { end: last.end.checked_add(len)?, value: last.value.wrapping_add(change) };
        steps.push(last);
    }
}

/// Appends a table. `steps` end at rising multiples of `quantum`. Neighbours may have the same value.
pub fn encode(steps: &[Step], quantum: u8, out: &mut Vec<u8>) {
    let mut last = Step { end: 0, value: NO_VALUE };
    for &step in steps.chunk_by(|a, b| a.value == b.value).filter_map(<[Step]>::last) {
        let change = step.value.wrapping_sub(last.value);
        put_uleb(out, ((change << 1) ^ (change >> 31)).cast_unsigned().into());
        put_uleb(out, ((step.end - last.end) / u32::from(quantum)).into());
        last = step;
    }
    out.push(0);
}

/// The index of the step that holds at this offset from the entry. It is `steps.len()` beyond the last.
pub fn step_at(steps: &[Step], offset: u32) -> usize {
    steps.partition_point(|step| step.end <= offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_reads_back_with_the_same_value_everywhere() {
        let mut rng = fastrand::Rng::with_seed(19);
        for quantum in [1, 4].repeat(200) {
            let (mut end, mut steps, mut bytes) = (0, Vec::new(), Vec::new());
            for _ in 0..rng.u32(1..20) {
                let longest = if rng.bool() { 4 } else { 1 << 24 };
                end += u32::from(quantum) * rng.u32(1..longest);
                steps.push(Step { end, value: if rng.bool() { rng.i32(-2..1) } else { rng.i32(..) } });
            }
            encode(&steps, quantum, &mut bytes);
            let read = decode(&bytes, quantum).unwrap();
            assert_eq!(read.last(), steps.last());
            assert!(steps.iter().all(|step| read[step_at(&read, step.end - 1)].value == step.value));
            assert_eq!(decode(&bytes[..bytes.len() - 1], quantum), None);
        }
    }

    #[test]
    fn the_stack_depths_of_a_function_with_a_frame() {
        let steps = decode(&[0x02, 0x0b, 0x10, 0x07, 0xb0, 0x01, 0xc1, 0x01, 0xbf, 0x01, 0x02, 0], 1).unwrap();
        let expected = [(11, 0), (18, 8), (211, 96), (213, 0)].map(|(end, value)| Step { end, value });
        assert_eq!(steps, expected);
    }
}
