---
header:
  profile-version: 1
  binary-name:     hashed
  binary-build-id: c3cfc2cb1c7368bd1472912f75188bb294e9fe84
  profile-flags:   [ lbr ]
  profile-origin:  rbolt
  profile-events:  ''
  dfs-order:       false
  hash-func:       xxh3
  rbolt-hashes:    1
functions:
  - name:            entry
    fid:             1
    hash:            0xCC4B19E395AE0018
    exec:            1
    nblocks:         3
    blocks:
      - bid:             0
        insns:           1
        hash:            0xD3001A8D80910000
        exec:            1
        succ:            [ { bid: 1, cnt: 1 } ]
      - bid:             1
        insns:           4
        hash:            0xB3648F7B5BD30004
        calls:           [ { off: 0x0, fid: 2, cnt: 9 } ]
        succ:            [ { bid: 1, cnt: 8 }, { bid: 2, cnt: 1 } ]
      - bid:             2
        insns:           1
        hash:            0xD302EB35E00014
  - name:            leaf
    fid:             2
    hash:            0xA82C074B12290004
    exec:            9
    nblocks:         1
    blocks:
      - bid:             0
        insns:           1
        hash:            0x2EB35E00000
        exec:            9
...
