/* The image is linked at zero and relocates itself. Everything up to __file_end is in the flat
   file; the loader leaves room for the rest, as the header asks. */

ENTRY(_start)

SECTIONS
{
    . = 0;
    __image_start = .;

    .text : {
        KEEP(*(.text.header))
        *(.text .text.*)
    }

    . = ALIGN(4K);
    __text_end = .;
    .rodata : { *(.rodata .rodata.*) }
    .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) }
    .got : { *(.got) }
    .dynamic : { *(.dynamic) }
    .dynsym : { *(.dynsym) }
    .dynstr : { *(.dynstr) }
    .gnu.hash : { *(.gnu.hash) }
    .hash : { *(.hash) }
    .rela.dyn : ALIGN(8) {
        __relocations_start = .;
        *(.rela.dyn .rela.*)
        __relocations_end = .;
    }
    .config : { KEEP(*(.config)) }

    . = ALIGN(4K);
    __read_only_end = .;
    .data : { *(.data .data.*) }
    __file_end = .;

    .bss (NOLOAD) : ALIGN(16) {
        __bss_start = .;
        *(.bss .bss.*)
        . = ALIGN(16);
        __bss_end = .;
    }

    /* Stacks, the first heap and the early page tables. Clearing them would only slow the boot. */
    .uninit (NOLOAD) : ALIGN(4K) { *(.uninit .uninit.*) }

    /* The early map has 2 MiB blocks, and must not reach past what the loader gave us. */
    . = ALIGN(2M);
    __image_end = .;
    __image_size = ABSOLUTE(__image_end - __image_start);

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .interp) }
}
