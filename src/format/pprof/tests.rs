use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::messages::{self, Location, Profile, ValueType};
use super::*;

/// A profile with one sample for each list of values. Each type is `NAME/UNIT`.
fn message(types: &[&str], period: Option<(&str, i64)>, values: &[&[i64]]) -> Profile {
    let mut strings = vec![Bytes::new(), "/bin/app".into(), "00aB".into()];
    let mut kind = |text: &str| {
        strings.extend(text.split('/').map(|word| Bytes::from(word.to_owned())));
        ValueType { name: strings.len() as u64 - 2, unit: strings.len() as u64 - 1 }
    };
    let mapping = messages::Mapping {
        id: 9,
        memory_start: 0x1000,
        memory_limit: 0x2000,
        file_offset: 0x3000,
        filename: 1,
        build_id: 2,
    };
    Profile {
        sample_type: types.iter().map(|text| kind(text)).collect(),
        period_type: period.map(|(text, _)| kind(text)),
        period: period.map_or(0, |(_, period)| period),
        sample: values.iter().map(|it| messages::Sample { location_id: vec![5, 6], value: it.to_vec() }).collect(),
        mapping: vec![mapping],
        location: vec![
            Location { id: 5, mapping_id: 9, address: 0x1008 },
            Location { id: 6, mapping_id: 0, address: 7 },
        ],
        string_table: strings,
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn refusal(bytes: &[u8]) -> String {
    assert!(is_profile(bytes));
    format!("{:#}", CpuProfile::parse(bytes).unwrap_err())
}

#[test]
fn a_message_reads_the_same_gzipped_or_not() {
    let bytes = message(&["samples/count"], None, &[&[3]]).encode_to_vec();
    let (range, build_id) = (0x1000..0x2000, Some(vec![0, 0xab]));
    let stack = vec![Frame { address: 0x1008, mapping: Some(0) }, Frame { address: 8, mapping: None }];
    let expected = CpuProfile {
        mappings: vec![Mapping { range, offset: 0x3000, path: "/bin/app".into(), build_id }],
        samples: vec![Sample { count: 3, stack }],
    };
    for form in [gzip(&bytes), [gzip(&bytes[..9]), gzip(&bytes[9..])].concat(), bytes] {
        assert!(is_profile(&form));
        assert_eq!(CpuProfile::parse(&form).unwrap(), expected);
    }
}

#[test]
fn time_becomes_a_number_of_samples() {
    let period = Some(("cpu/nanoseconds", 100));
    for (profile, expected) in [
        (message(&["cpu/nanoseconds", "samples/count"], period, &[&[900, 2], &[0, 0]]), [2, 0]),
        (message(&["cpu/nanoseconds"], period, &[&[290], &[10]]), [3, 1]),
        (message(&["cpu/microseconds"], period, &[&[21], &[7]]), [3, 1]),
        (message(&["cache-misses_sample/count", "cache-misses_event/count"], None, &[&[4, 99], &[1, 9]]), [4, 1]),
    ] {
        let samples = CpuProfile::parse(&profile.encode_to_vec()).unwrap().samples;
        assert_eq!(samples.iter().map(|sample| sample.count).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn what_cannot_be_used_is_refused_with_the_reason() {
    let changed = |change: fn(&mut Profile)| {
        let mut profile = message(&["samples/count"], None, &[&[1]]);
        change(&mut profile);
        profile
    };
    for (profile, cause) in [
        (message(&["inuse_space/bytes"], None, &[&[1]]), "measures inuse_space"),
        (message(&["samples/count"], Some(("wallclock/nanoseconds", 1)), &[&[1]]), "measures wallclock"),
        (message(&["off_cpu/nanoseconds"], None, &[&[1]]), "measures off_cpu"),
        (message(&["samples/count"], None, &[&[-1]]), "negative counts"),
        (message(&["samples/count"], None, &[&[]]), "too few values"),
        (changed(|it| it.location.iter_mut().for_each(|location| location.address = 0)), "no addresses"),
        (changed(|it| it.location.truncate(1)), "location 6 is missing"),
        (changed(|it| it.mapping[0].filename = u64::MAX), "is missing"),
    ] {
        let error = refusal(&profile.encode_to_vec());
        assert!(error.contains(cause), "{error}");
    }
    assert!(refusal(&gzip(&vec![0; 32 << 20])).contains("times its size"));
    assert!(refusal(&gzip(b"1 main 0 1 f 0 0 1\n")).contains("unpack it first"));
    assert!(refusal(&gzip(b"main;f 1\n")).contains("folded stacks"));
    assert!(refusal(&gzip(b"anything")[..12]).contains("cut short"));
}

#[test]
fn gperftools_records_are_placed_by_the_text_after_them() {
    let words = [0_u64, 3, 0, 10_000, 0, 5, 2, 0x1008, 0x5000, 0, 1, 0].map(u64::to_le_bytes).concat();
    let text = "build=x\r\n5000-6000 rw-p 0 08:01 1 /bin/data\r\n\r\n1000-2000 r-xp 3000 08:01 1   /bin/my app\r\n";
    let stack = vec![Frame { address: 0x1008, mapping: Some(0) }, Frame { address: 0x5000, mapping: None }];
    let expected = CpuProfile {
        mappings: vec![Mapping { range: 0x1000..0x2000, offset: 0x3000, path: "/bin/my app".into(), build_id: None }],
        samples: vec![Sample { count: 5, stack }],
    };
    assert_eq!(CpuProfile::parse(&[&words, text.as_bytes()].concat()).unwrap(), expected);
    for length in 24..words.len() {
        assert!(refusal(&words[..length]).contains("cut short"));
    }
}

#[test]
fn text_is_not_taken_for_a_message() {
    for text in
        ["", "\n\n1 main 0 1 f 0 0 1\n", "2 f/1 0 1 g 0 0 1\r\n", "\n---\nheader:\n", "\nS 1 1\n", "RBOLTCNT\x03"]
    {
        assert!(!is_profile(text.as_bytes()), "{text:?}");
    }
}
