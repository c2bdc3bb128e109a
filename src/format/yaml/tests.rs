use super::*;

const SAMPLE: &str = "\
---
header:
  profile-version: 1
  binary-name:     '/tmp/it''s'
  binary-build-id: b3247161
  profile-flags:   [ lbr ]
  profile-origin:  branch profile reader
  profile-events:  ''
  dfs-order:       false
  hash-func:       xxh3
functions:
  - name:            main
    fid:             36
    hash:            0xC1A6
    exec:            1
    extern:          1
    nblocks:         3
    blocks:
      - bid:             0
        insns:           4
        hash:            0xFB0057F149530000
        exec:            1
        calls:           [ { off: 0x4, fid: 7, cnt: 5, mis: 1 }, { off: 0x9, fid: 99, disc: 1, cnt: 2 } ]
        succ:            [ { bid: 2, cnt: 1 }, { bid: 1, cnt: 0 } ]
      - bid:             2
        insns:           2
        hash:            0x27E309B7820012
  - name:            'helper/1(*2)'
    fid:             7
    hash:            0x1
    exec:            5
    nblocks:         1
...
";

fn parse(text: &str) -> Document {
    Document::parse(text.as_bytes()).unwrap()
}

fn printed(document: &Document) -> Vec<u8> {
    let mut text = Vec::new();
    document.print(&mut text).unwrap();
    text
}

fn merged(texts: &[&str]) -> anyhow::Result<Document> {
    let mut sum = parse(texts[0]);
    texts[1..].iter().try_for_each(|text| sum.merge(parse(text)))?;
    Ok(sum)
}

#[test]
fn reads_what_llvm_bolt_writes() {
    let Document { header, entries } = parse(SAMPLE);
    assert_eq!(
        (&header.binary[..], header.hashes, header.is_depth_first),
        (&b"/tmp/it's"[..], Hashes::LlvmXxh3, false)
    );
    assert_eq!((&entries[1].name[..], entries[1].count), (&b"helper/1"[..], 5));
    let calls: Vec<_> = entries[0].calls.iter().map(|it| (it.offset, it.callee(), it.count)).collect();
    assert_eq!(calls, [(4, Some(1), 5), (9, None, 2)]);
    let edges: Vec<_> = entries[0].edges.iter().map(|it| (it.from, it.to, it.count)).collect();
    assert_eq!(edges, [(0, 2, 1), (0, 1, 0)]);
}

#[test]
fn other_styles_read_alike() {
    let restyled = "\u{feff}
--- # a comment
functions:
- blocks:
  - {insns: 2, hash: 0x27E309B7820012, bid: 2, probes: [{blx: 1, ids: [1, 2]}]}
  - succ:
    - cnt: 1
      bid: 2
    -   {bid: 1,
  cnt: 0, }
    calls: [ { off: 4, fid: 7, cnt: 5, mis: 1 },
             { off: 9, fid: 99, disc: 1, cnt: 2 } ]

    bid: 0 # the entry
    insns: 4
    hash: 0xFB0057F149530000
    exec: 1
  inline_tree:
    nested:
    - a: b
  empty:
  \"name\": \"m\\x61i\\u006e\"
  fid: 36
  hash: 49574
  exec: 1
  extern: 1
  nblocks: 3
- { name: helper/1, fid: 7, hash: 1, exec: 5, nblocks: 1, blocks: [] }
header: { profile-version: 1, binary-name: /tmp/it's, binary-build-id: b3247161, profile-flags: [lbr],
  profile-origin: branch profile reader, dfs-order: false, hash-func: xxh3 }
...";
    assert_eq!(parse(restyled), parse(SAMPLE));
    assert_eq!(parse(&restyled.replace('\n', "\r\n")), parse(SAMPLE));
}

#[test]
fn errors_give_the_line_and_the_cause() {
    for (old, new, cause) in [
        ("...\n", "", "the file may be cut short"),
        ("...\n", "...\n---\n", "line 34: there is more after"),
        ("cnt: 5", "cnt: -5", "line 23: expected a number of up to 64 bits"),
        ("bid:             2", "bid: 0", "lists block 0 twice"),
        ("    hash:            0x1\n", "", "lacks its `name` or its `hash`"),
        ("profile-version: 1", "profile-version: 2", "YAML profile of version 2"),
        ("xxh3", "xxh3\n  rbolt-hashes: 2", "rbolt's hashes of version 2"),
        ("header:", "heading:", "no `header`"),
        ("nblocks:         3", &format!("other: {}", "[".repeat(100_000)), "nested too deeply"),
    ] {
        let error = Document::parse(SAMPLE.replace(old, new).as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn any_name_reads_back() {
    let (mut rng, mut document) = (fastrand::Rng::with_seed(1), parse(SAMPLE));
    for _ in 0..2000 {
        let bytes = b"no1 '\"\\:#-,]\t\n\xc3\xa9\xff";
        document.entries[0].name = (0..rng.usize(1..6)).map(|_| bytes[rng.usize(..bytes.len())]).collect();
        assert_eq!(Document::parse(&printed(&document)).unwrap(), document);
    }
}

#[test]
fn merging_adds_by_name_in_any_order() {
    let renumbered = SAMPLE.replace(" 7", " 8").replace("bid: 1, cnt: 0", "bid: 1, cnt: 18446744073709551615");
    let other = SAMPLE.replace("main", "another");
    let sum = merged(&[SAMPLE, &renumbered, &other, &renumbered]).unwrap();
    assert_eq!(sum, merged(&[&other, &renumbered, &renumbered, SAMPLE]).unwrap());
    let counts: Vec<_> = sum.entries.iter().map(|it| (str::from_utf8(&it.name).unwrap(), it.count)).collect();
    assert_eq!(counts, [("another", 1), ("helper/1", 20), ("main", 3)]);
    let main = &sum.entries[2];
    assert_eq!((main.calls[0].callee(), main.calls[0].count, main.calls[0].mispredicted), (Some(1), 15, 3));
    assert_eq!(main.edges.iter().map(|it| (it.to, it.count)).collect::<Vec<_>>(), [(2, 3), (1, u64::MAX)]);
}

#[test]
fn merging_refuses_what_does_not_agree() {
    for (old, new, cause) in [
        ("0xC1A6", "0xC1A7", "main has the hashes 0xC1A6 and 0xC1A7"),
        ("insns:           4", "insns: 5", "main has different blocks"),
        ("[ lbr ]", "[ sample ]", "samples cannot be merged"),
        ("xxh3", "xxh3\n  rbolt-hashes: 1", "different tools"),
    ] {
        let error = merged(&[SAMPLE, &SAMPLE.replace(old, new)]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn damage_gives_a_sound_document_or_a_printable_error() {
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..20_000 {
        let mut text = SAMPLE.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let (at, from) = (rng.usize(..text.len()), rng.usize(..SAMPLE.len() - 40));
            let bytes = b"[]{},:-#'\"\\ \n\r\0\xff09x.";
            match rng.u8(..4) {
                0 => text[at] = bytes[rng.usize(..bytes.len())],
                1 => text.insert(at, bytes[rng.usize(..bytes.len())]),
                2 => drop(text.drain(at..text.len().min(at + rng.usize(..40)))),
                _ => drop(text.splice(at..at, SAMPLE.bytes().skip(from).take(rng.usize(..40)))),
            }
        }
        match Document::parse(&text) {
            Ok(mut document) => {
                accepted += 1;
                assert_eq!(Document::parse(&printed(&document)).unwrap(), document);
                document.merge(document.clone()).unwrap();
            }
            Err(error) => assert!(error.to_string().bytes().all(|byte| (b' '..=b'~').contains(&byte))),
        }
    }
    assert!((1000..19_000).contains(&accepted), "{accepted}");
}
