---
header:
  profile-version: 1
  binary-name:     hashed
  binary-build-id: beea5d056e781d736ccd5a2a9c4cf275cbb76ff9
  profile-flags:   [ lbr ]
  profile-origin:  rbolt
  profile-events:  ''
  dfs-order:       false
  hash-func:       xxh3
  rbolt-hashes:    1
functions:
  - name:            entry
    fid:             1
    hash:            0xE344481BD3B00014
    exec:            1
    nblocks:         3
    blocks:
      - bid:             0
        insns:           1
        hash:            0xCC001ACA4E2E0000
        exec:            1
        succ:            [ { bid: 1, cnt: 1 } ]
      - bid:             1
        insns:           4
        hash:            0x89FAC2DC1BCC0005
        calls:           [ { off: 0x0, fid: 2, cnt: 9 } ]
        succ:            [ { bid: 1, cnt: 8 }, { bid: 2, cnt: 1 } ]
      - bid:             2
        insns:           1
        hash:            0xCCC51B25BD0013
  - name:            leaf
    fid:             2
    hash:            0x9E36AA26DB980001
    exec:            9
    nblocks:         1
    blocks:
      - bid:             0
        insns:           1
        hash:            0xC51B25BD0000
        exec:            9
...
