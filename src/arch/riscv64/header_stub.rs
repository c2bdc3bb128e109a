//! The code that a static program starts with when its program headers are not mapped. See
//! [`Capabilities::header_stub`](crate::arch::capabilities::Capabilities::header_stub).

/// The stack holds `argc`, the arguments and the environment, each list ended by zero, and then the auxiliary vector.
pub const HEADER_STUB: &[u8] = [
    0x0000_0397_u32.to_le_bytes(), //    auipc t2, 0
    0x0001_3283_u32.to_le_bytes(), //    ld    t0, 0(sp)       argc
    0x0032_9293_u32.to_le_bytes(), //    slli  t0, t0, 3
    0x0022_82b3_u32.to_le_bytes(), //    add   t0, t0, sp
    0x0102_8293_u32.to_le_bytes(), //    addi  t0, t0, 16      the environment
    0x0002_b303_u32.to_le_bytes(), // 1: ld    t1, 0(t0)
    0x0082_8293_u32.to_le_bytes(), //    addi  t0, t0, 8
    0xfe03_1ce3_u32.to_le_bytes(), //    bnez  t1, 1b
    0x0002_b303_u32.to_le_bytes(), // 2: ld    t1, 0(t0)       the type of an auxiliary entry
    0x0102_8293_u32.to_le_bytes(), //    addi  t0, t0, 16
    0x0003_0a63_u32.to_le_bytes(), //    beqz  t1, 3f          AT_NULL
    0xffd3_0313_u32.to_le_bytes(), //    addi  t1, t1, -3      AT_PHDR
    0xfe03_18e3_u32.to_le_bytes(), //    bnez  t1, 2b
    0x0483_b303_u32.to_le_bytes(), //    ld    t1, 72(t2)      the first word after this code
    0xfe62_bc23_u32.to_le_bytes(), //    sd    t1, -8(t0)
    0x0503_b383_u32.to_le_bytes(), // 3: ld    t2, 80(t2)      the second
    0x0003_8067_u32.to_le_bytes(), //    jr    t2
    0xc000_1073_u32.to_le_bytes(), //    unimp                 aligns the words
]
.as_flattened();
