//! Mutators that keep most of an input meaningful. libFuzzer's own soon shift the bytes, and the first check fails.

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;

/// Changes one field of a binary format, and seldom the length.
pub fn field(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    if size < 8 || random.u32(..32) == 0 {
        return fuzzer_mutate(data, size, max_size);
    }
    let width = 1 << random.u32(..4);
    let read = |at: usize| data[at..at + width].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let [to, from] = [(); 2].map(|()| {
        // Padding and unused counters can be nearly all of a file, so most tries pass over zeros.
        let tries = if random.u32(..4) == 0 { 0 } else { 200 };
        let mut place = || width * random.usize(..size / width);
        (0..tries).map(|_| place()).find(|&at| read(at) != 0).unwrap_or_else(place)
    });
    let value = match random.u32(..6) {
        0 => boundary(&mut random, 8 * width as u32),
        1 => read(to).wrapping_add_signed(random.i64(-32..=32)),
        2 => read(to) ^ 1 << random.usize(..8 * width),
        3 => read(from),
        _ => {
            // This one knows the values that the code has compared.
            fuzzer_mutate(&mut data[to..to + width], width, width);
            return size;
        }
    };
    data[to..to + width].copy_from_slice(&value.to_le_bytes()[..width]);
    size
}

/// Often replaces one word of a text, by a number or by another of its words.
pub fn word(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    let mut words: Vec<_> = data[..size].split_inclusive(u8::is_ascii_whitespace).collect();
    if words.is_empty() || random.u32(..4) == 0 {
        return fuzzer_mutate(data, size, max_size);
    }
    let (to, from) = (random.usize(..words.len()), random.usize(..words.len()));
    let mut new = match random.u32(..3) {
        0 => boundary(&mut random, 64).to_string().into_bytes(),
        1 => format!("{:x}", random.u8(..)).into_bytes(),
        _ => words[from].trim_ascii_end().to_vec(),
    };
    new.extend(words[to].last());
    words[to] = &new;
    let text = words.concat();
    let size = text.len().min(max_size);
    data[..size].copy_from_slice(&text[..size]);
    size
}

/// A number next to a power of two or to its negation, where arithmetic overflows.
fn boundary(random: &mut Rng, bits: u32) -> u64 {
    let exponent = if random.bool() { bits - random.u32(..2) } else { random.u32(..bits) };
    let near = 1_u64.unbounded_shl(exponent).wrapping_add_signed(random.i64(-2..=1));
    if random.u32(..4) == 0 { near.wrapping_neg() } else { near }
}
