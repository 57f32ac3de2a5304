// CRC32C over bytes of any alignment, with or without copying them on the way.
// w0: the state, x1: from, x2: length, x3: to.

// Takes `size` bytes, a multiple of 32. Loads run ahead of the CRC, which is a serial chain.
.macro crc_block size, copy
    .set .Lat, 0
    .rept \size / 32
    ldp x4, x5, [x1, #.Lat]
    ldp x6, x7, [x1, #.Lat + 16]
    crc32cx w0, w0, x4
    crc32cx w0, w0, x5
    crc32cx w0, w0, x6
    crc32cx w0, w0, x7
    .if \copy
    stp x4, x5, [x3, #.Lat]
    stp x6, x7, [x3, #.Lat + 16]
    .endif
    .set .Lat, .Lat + 32
    .endr
    add x1, x1, #\size
    .if \copy
    add x3, x3, #\size
    .endif
.endm

.macro crc_word size, load, crc, store, register, copy
    \load \register, [x1], #\size
    \crc w0, w0, \register
    .if \copy
    \store \register, [x3], #\size
    .endif
.endm

.macro crc_routine name, copy
.section .text.\name, "ax"
.balign 16
.global \name
.type \name, %function
\name:
    subs x2, x2, #256
    b.lo 2f
1:  crc_block 256, \copy
    subs x2, x2, #256
    b.hs 1b
2:  tbz x2, #7, 1f                  // Each low bit of the length stands for one piece.
    crc_block 128, \copy
1:  tbz x2, #6, 1f
    crc_block 64, \copy
1:  tbz x2, #5, 1f
    crc_block 32, \copy
1:  tbz x2, #4, 1f
    crc_word 8, ldr, crc32cx, str, x4, \copy
    crc_word 8, ldr, crc32cx, str, x4, \copy
1:  tbz x2, #3, 1f
    crc_word 8, ldr, crc32cx, str, x4, \copy
1:  tbz x2, #2, 1f
    crc_word 4, ldr, crc32cw, str, w4, \copy
1:  tbz x2, #1, 1f
    crc_word 2, ldrh, crc32ch, strh, w4, \copy
1:  tbz x2, #0, 1f
    crc_word 1, ldrb, crc32cb, strb, w4, \copy
1:  ret
.size \name, . - \name
.endm

.arch_extension crc
crc_routine crc32c_update, 0
crc_routine crc32c_copy, 1

.text
