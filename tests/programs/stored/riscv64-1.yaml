---
header:
  profile-version: 1
  binary-name:     hashed
  binary-build-id: b62a5613188f113906bf79bb83d16d678535724e
  profile-flags:   [ lbr ]
  profile-origin:  rbolt
  profile-events:  ''
  dfs-order:       false
  hash-func:       xxh3
  rbolt-hashes:    1
functions:
  - name:            entry
    fid:             1
    hash:            0xB1A02FF64193000E
    exec:            1
    nblocks:         3
    blocks:
      - bid:             0
        insns:           1
        hash:            0x590000E5830C0000
        exec:            1
        succ:            [ { bid: 1, cnt: 1 } ]
      - bid:             1
        insns:           4
        hash:            0x3065686B52590002
        calls:           [ { off: 0x0, fid: 2, cnt: 9 } ]
        succ:            [ { bid: 1, cnt: 8 }, { bid: 2, cnt: 1 } ]
      - bid:             2
        insns:           1
        hash:            0x594A2509D7000C
  - name:            leaf
    fid:             2
    hash:            0x114B4A91A97F0002
    exec:            9
    nblocks:         1
    blocks:
      - bid:             0
        insns:           1
        hash:            0x4A2509D70000
        exec:            9
...
