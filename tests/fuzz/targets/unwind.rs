//! A sound program with damaged unwind tables. The input is a mode byte, `.eh_frame`, then `.gcc_except_table`.

#![no_main]

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use rbolt_fuzz::{PROGRAMS, mutate, rewrite, without_profile};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&mode, tables)) = input.split_first() else { return };
    let sound = &PROGRAMS[usize::from(mode % 3)];
    let file = ElfFile64::<LittleEndian>::parse(sound.as_slice()).unwrap();
    let offsets = [".eh_frame", ".gcc_except_table"].into_iter().flat_map(|name| {
        let (start, size) = file.section_by_name(name).and_then(|section| section.file_range()).unwrap();
        start..start + size
    });
    let mut damaged = sound.clone();
    for (offset, &byte) in offsets.zip(tables) {
        damaged[offset as usize] = byte;
    }
    rewrite(&damaged, &without_profile(mode % 2 == 1));
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate::field(data, size, max_size, seed)
});
