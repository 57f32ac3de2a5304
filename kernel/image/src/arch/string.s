// memcpy, memmove, memset and memcmp. The stock ones assume strict alignment, and move a byte at a
// time when source and destination are aligned differently, as TCP payload usually is. These rely on
// unaligned access, so they are for normal memory only.
//
// A short run is covered from both ends by pieces that may overlap, which needs no loop. A long one
// stores at multiples of 16 bytes, since the A72 is slow at stores that cross such a boundary.
// LD1 and ST1 of four registers move 64 bytes, twice as much as LDP and STP.

.section .text.memcpy, "ax"
.balign 64
.global memcpy, memmove
.type memcpy, %function
// x0: to, x1: from, x2: length. Each piece is loaded before anything that could overlap it is
// stored, so one routine serves as both.
memcpy:
memmove:
    add x4, x1, x2
    add x5, x0, x2
    cmp x2, #64
    b.hi .Lcopy_over_64
    cmp x2, #32
    b.lo .Lcopy_under_32
    ldp q0, q1, [x1]
    ldp q2, q3, [x4, #-32]
    stp q0, q1, [x0]
    stp q2, q3, [x5, #-32]
    ret

.macro copy_ends bit, first, last, size
    tbz x2, #\bit, 1f
    ldr \first, [x1]
    ldur \last, [x4, #-\size]
    str \first, [x0]
    stur \last, [x5, #-\size]
    ret
1:
.endm

.Lcopy_under_32:
    copy_ends 4, q0, q1, 16
    copy_ends 3, x6, x7, 8
    copy_ends 2, w6, w7, 4
    copy_ends 1, h0, h1, 2
    cbz x2, 1f
    ldrb w6, [x1]
    strb w6, [x0]
1:  ret

.Lcopy_over_64:
    ld1 {v24.16b-v27.16b}, [x1]
    ldp q28, q29, [x4, #-64]
    ldp q30, q31, [x4, #-32]
    cmp x2, #128
    b.hi .Lcopy_over_128
.Lcopy_both_ends:
    st1 {v24.16b-v27.16b}, [x0]
    stp q28, q29, [x5, #-64]
    stp q30, q31, [x5, #-32]
    ret

// The first and last 64 bytes are in registers. What lies between goes in aligned pieces of 64.
.Lcopy_over_128:
    sub x6, x0, x1
    cmp x6, x2
    b.lo .Lcopy_backward
    add x3, x0, #64
    and x3, x3, #~15
    sub x1, x3, x6
    sub x2, x5, x3
    subs x2, x2, #256 + 1           // The last 1 to 64 bytes are in hand.
    b.lo 2f
1:  ld1 {v0.16b-v3.16b}, [x1], #64
    ld1 {v4.16b-v7.16b}, [x1], #64
    st1 {v0.16b-v3.16b}, [x3], #64
    ld1 {v16.16b-v19.16b}, [x1], #64
    st1 {v4.16b-v7.16b}, [x3], #64
    ld1 {v20.16b-v23.16b}, [x1], #64
    st1 {v16.16b-v19.16b}, [x3], #64
    st1 {v20.16b-v23.16b}, [x3], #64
    subs x2, x2, #256
    b.hs 1b
2:  tbz x2, #7, 3f
    ld1 {v0.16b-v3.16b}, [x1], #64
    ld1 {v4.16b-v7.16b}, [x1], #64
    st1 {v0.16b-v3.16b}, [x3], #64
    st1 {v4.16b-v7.16b}, [x3], #64
3:  tbz x2, #6, .Lcopy_both_ends
    ld1 {v0.16b-v3.16b}, [x1]
    st1 {v0.16b-v3.16b}, [x3]
    b .Lcopy_both_ends

// The destination starts inside the source.
.Lcopy_backward:
    sub x3, x5, #64 - 15
    and x3, x3, #~15
    sub x1, x3, x6
    add x7, x0, #64
1:  ldp q2, q3, [x1, #-32]
    ldp q0, q1, [x1, #-64]!
    stp q2, q3, [x3, #-32]
    stp q0, q1, [x3, #-64]!
    cmp x3, x7
    b.hi 1b
    b .Lcopy_both_ends
.size memcpy, . - memcpy

.section .text.memset, "ax"
.balign 64
.global memset
.type memset, %function
// x0: to, w1: the byte, x2: length.
memset:
    dup v0.16b, w1
    add x5, x0, x2
    cmp x2, #32
    b.lo .Lset_under_32
    stp q0, q0, [x0]
    stp q0, q0, [x5, #-32]
    cmp x2, #64
    b.hi .Lset_over_64
    ret

.macro set_ends bit, register, size
    tbz x2, #\bit, 1f
    str \register, [x0]
    stur \register, [x5, #-\size]
    ret
1:
.endm

.Lset_under_32:
    set_ends 4, q0, 16
    set_ends 3, d0, 8
    set_ends 2, s0, 4
    set_ends 1, h0, 2
    cbz x2, 1f
    strb w1, [x0]
1:  ret

.Lset_over_64:
    stp q0, q0, [x5, #-64]
    dup v1.16b, w1
    dup v2.16b, w1
    dup v3.16b, w1
    add x3, x0, #32
    and x3, x3, #~15
    sub x2, x5, x3
    subs x2, x2, #256 + 1           // The last 1 to 64 bytes are done.
    b.lo 2f
1:  .rept 4
    st1 {v0.16b-v3.16b}, [x3], #64
    .endr
    subs x2, x2, #256
    b.hs 1b
2:  tbz x2, #7, 3f
    st1 {v0.16b-v3.16b}, [x3], #64
    st1 {v0.16b-v3.16b}, [x3], #64
3:  tbz x2, #6, 4f
    st1 {v0.16b-v3.16b}, [x3]
4:  ret
.size memset, . - memset

.section .text.memcmp, "ax"
.balign 16
.global memcmp, bcmp
.type memcmp, %function
// x0, x1: the two runs, x2: length.
memcmp:
bcmp:
    subs x2, x2, #8
    b.lo 3f
1:  ldr x3, [x0], #8
    ldr x4, [x1], #8
    cmp x3, x4
    b.ne 2f
    subs x2, x2, #8
    b.hi 1b
    ldr x3, [x0, x2]                // The last eight bytes.
    ldr x4, [x1, x2]
2:  rev x3, x3                      // The first byte that differs decides.
    rev x4, x4
    cmp x3, x4
    cset w0, ne
    cneg w0, w0, lo
    ret
3:  adds x2, x2, #8
    mov w3, #0
    b.eq 5f
4:  ldrb w3, [x0], #1
    ldrb w4, [x1], #1
    subs w3, w3, w4
    b.ne 5f
    subs x2, x2, #1
    b.ne 4b
5:  mov w0, w3
    ret
.size memcmp, . - memcmp

.text
