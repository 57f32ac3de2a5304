// Entry. No Rust runs before the MMU and the caches are on: until then all memory counts as device
// memory, where unaligned and exclusive accesses fault. Nothing here uses a stack.

.macro address register, symbol
    adrp \register, \symbol
    add \register, \register, :lo12:\symbol
.endm

// Firmware calls this with its own map and stack. x0 and x1 pass through to Rust.
.global efi_entry
efi_entry:
    mov x9, x30
    bl relocate
    mov x30, x9
    b {efi}

// Turns firmware's MMU and caches off, and goes to the image at x1 with x0 as it is. The code from
// here to the label that ends it must be in memory, not just in a cache.
.global leave_firmware, leave_firmware_end
leave_firmware:
    msr daifset, #0xf
    ic iallu                        // Other code may have run where the image now lies.
    dsb sy
    isb
    mov x3, #0x1005
    mrs x2, currentel
    cmp x2, #2 << 2
    b.ne 1f
    mrs x2, sctlr_el2
    bic x2, x2, x3
    msr sctlr_el2, x2
    b 2f
1:  mrs x2, sctlr_el1
    bic x2, x2, x3
    msr sctlr_el1, x2
2:  isb
    br x1
leave_firmware_end:

// x0: the device tree.
primary_entry:
    mov x19, x0
    mrs x23, currentel
    bl enter_el1

    // The early map covers the image and the tree, which is all that is known to be RAM. Its tables
    // are written past the caches, so no line of them may be there before or after.
    bl invalidate_early_tables
    address x20, early_tables
    address x1, early_tables_end
    mov x0, x20
1:  stp xzr, xzr, [x0], #16
    cmp x0, x1
    b.lo 1b
    add x21, x20, #4096
    ldr w1, [x19, #4]               // The tree's size, big-endian.
    rev w1, w1
    mov x2, #2 << 20                // The most that the boot protocol allows.
    cmp x1, x2
    csel x22, x1, x2, lo
    mov x0, x19
    add x1, x19, x22
    bl map_early
    address x0, __image_start
    address x1, __image_end
    bl map_early
    bl invalidate_early_tables
    mov x0, x20
    bl use_tables

    bl relocate
    address x0, __bss_start
    address x2, __bss_end
    sub x2, x2, x0
    mov w1, #0
    bl memset

    mov x0, #0
    bl become_core
    mov x0, x19
    mov x1, x22
    lsr x2, x23, #2
    b {boot}

// Every relocation of a static position-independent executable is R_AARCH64_RELATIVE, which sets a
// word whatever it held. So a copy of a relocated image can be relocated again. Uses x2 to x6.
relocate:
    address x5, __relocations_start
    address x6, __relocations_end
    address x2, __image_start
    b 2f
1:  ldr x4, [x5, #16]
    ldr x3, [x5], #24
    add x4, x4, x2
    str x4, [x2, x3]
2:  cmp x5, x6
    b.lo 1b
    ret

// x0: the root table's address plus the core's index, so that no memory is read past the caches.
.global secondary_entry
secondary_entry:
    mov x19, x0
    bl enter_el1
    and x0, x19, #~0xfff
    bl use_tables
    and x0, x19, #0xfff
    bl become_core
    b {secondary}

// Returns at EL1 with exceptions masked, the MMU off and floating point on.
enter_el1:
    msr daifset, #0xf
    mov x0, #0x0800                 // SCTLR_EL1: only the bits that Armv8.0 reserves as ones.
    movk x0, #0x30d0, lsl #16
    mrs x1, currentel
    cmp x1, #2 << 2
    b.ne 1f

    mov x1, #1 << 31                // EL1 is AArch64; nothing is trapped or translated twice.
    msr hcr_el2, x1
    isb
    mov x1, #0x33ff                 // Reserved ones only: floating point is not trapped.
    msr cptr_el2, x1
    msr hstr_el2, xzr
    msr vttbr_el2, xzr
    mrs x1, mdcr_el2                // Keep the number of counters, and trap no debug register.
    and x1, x1, #0x1f
    msr mdcr_el2, x1
    mov x1, #3                      // EL1 may use the physical counter and timer.
    msr cnthctl_el2, x1
    msr cntvoff_el2, xzr            // All cores read the same time.
    mrs x1, midr_el1
    msr vpidr_el2, x1
    mrs x1, mpidr_el1
    msr vmpidr_el2, x1
    mrs x1, id_aa64pfr0_el1         // Without a GICv3, go on far enough to say so.
    tst x1, #0xf << 24
    b.eq 2f
    mrs x1, icc_sre_el2             // EL1 reaches the GIC through system registers.
    mov x2, #0b1001
    orr x1, x1, x2
    msr icc_sre_el2, x1
    isb
    msr ich_hcr_el2, xzr
2:  msr sctlr_el1, x0
    mov x1, #0x3c5                  // EL1 on its own stack, all exceptions masked.
    msr spsr_el2, x1
    adr x1, 1f
    msr elr_el2, x1
    eret

1:  msr sctlr_el1, x0
    mov x0, #3 << 20
    msr cpacr_el1, x0
    isb
    ret

invalidate_early_tables:
    dsb sy
    mrs x2, ctr_el0
    ubfx x2, x2, #16, #4
    mov x3, #4
    lsl x2, x3, x2
    address x0, early_tables
    address x1, early_tables_end
1:  dc ivac, x0
    add x0, x0, x2
    cmp x0, x1
    b.lo 1b
    dsb sy
    ret

// Goes from the table at x2 to the one below it for address x0, taking a new one from x21 if needed.
.macro descend shift
    ubfx x3, x0, #\shift, #9
    ldr x4, [x2, x3, lsl #3]
    cbnz x4, 9f
    orr x4, x21, #0b11
    str x4, [x2, x3, lsl #3]
    add x21, x21, #4096
9:  and x2, x4, #~0xfff
.endm

// Maps x0..x1 under the root table at x20, in 2 MiB blocks.
map_early:
    and x0, x0, #~((2 << 20) - 1)
1:  mov x2, x20
    descend 39
    descend 30
    ubfx x3, x0, #21, #9
    add x4, x0, #0x705              // Accessed, inner shareable, attribute 1, block.
    str x4, [x2, x3, lsl #3]
    add x0, x0, #2 << 20
    cmp x0, x1
    b.lo 1b
    ret

// Translates through the root table at x0. The MMU is off for the change, so that the TLB never
// holds blocks of two sizes for one address; no data is touched meanwhile.
.global use_tables
use_tables:
    dsb ish
    mrs x2, sctlr_el1
    bic x2, x2, #1
    msr sctlr_el1, x2
    isb
    mov x1, #0xff04                 // Attribute 0 is Device-nGnRE, 1 is write-back memory.
    msr mair_el1, x1
    // 48 bits in 4 KiB pages, walked as inner shareable write-back memory, with no upper half.
    mov x1, #0x3510
    movk x1, #0x8090, lsl #16
    mrs x3, id_aa64mmfr0_el1        // As many physical address bits as there are, up to 48.
    and x3, x3, #0xf
    mov x4, #5
    cmp x3, x4
    csel x3, x3, x4, lo
    orr x1, x1, x3, lsl #32
    msr tcr_el1, x1
    msr ttbr0_el1, x0
    isb
    tlbi vmalle1
    ic iallu
    dsb nsh
    isb
    mov x1, #0x100d                 // The MMU, both caches, and the stack alignment check.
    orr x2, x2, x1
    msr sctlr_el1, x2
    isb
    ret

// Sets up core x0. Code runs on SP_EL0, so that an exception finds a fresh stack in SP_EL1.
become_core:
    msr tpidr_el1, x0
    address x1, stacks
    ldr x2, ={stack_slot}
    madd x1, x0, x2, x1
    msr spsel, #1
    add sp, x1, x2
    msr spsel, #0
    ldr x2, ={stack_top}
    add sp, x1, x2
    address x1, vectors
    msr vbar_el1, x1
    isb
    mov x29, #0
    ret
.ltorg

// Only an interrupt returns, so only it saves any state.
.balign 2048
vectors:
    mov x0, x30
    b {fault}

// The watchdog's alarm, with the strikes that are left in TPIDR_EL0. It is a level, so moving the
// deadline ends it. Any other interrupt is one that the GIC was about to withdraw.
.balign 128
    str x0, [sp, #-16]!
    mrs x0, cntp_ctl_el0
    tbz x0, #0, 1f                  // It is off,
    tbz x0, #2, 1f                  // or not due.
    mrs x0, tpidr_el0
    cbz x0, 2f
    sub x0, x0, #1
    msr tpidr_el0, x0
    mrs x0, cntfrq_el0
    lsr x0, x0, #{strike_shift}
    msr cntp_tval_el0, x0
1:  ldr x0, [sp], #16
    eret
2:  mov x0, x30
    b {stuck}

// From within a handler, the alarm counts as a fault like any other.
.rept 14
    .balign 128
    mov x0, x30
    b {fault}
.endr

.section .config, "a"
.balign 4096
.global GIMBAL_CONFIG
.type GIMBAL_CONFIG, %object
.size GIMBAL_CONFIG, {config_size}
GIMBAL_CONFIG:
    .zero {config_size}

.global GIMBAL_COMMAND_LINE
.type GIMBAL_COMMAND_LINE, %object
.size GIMBAL_COMMAND_LINE, {command_line_size}
GIMBAL_COMMAND_LINE:
    .zero {command_line_size}

.section .uninit.entry, "aw", %nobits
.balign 4096
// The root, and for each of two ranges two tables at each of two levels, should it cross a boundary.
early_tables:
    .zero 9 * 4096
early_tables_end:
.global stacks
stacks:
    .zero {cores} * {stack_slot}

.text
