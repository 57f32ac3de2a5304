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
    .data : {
        *(.data .data.*)
        . = ALIGN(512); /* A PE file is whole sectors. */
    }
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

    /* For the PE header. The EFI stub runs in a part of the image that ends with .bss. */
    __pe_entry = ABSOLUTE(efi_entry - __image_start);
    __pe_data_start = ABSOLUTE(__text_end - __image_start);
    __pe_code_size = ABSOLUTE(__pe_data_start - 4K);
    __pe_data_file_size = ABSOLUTE(__file_end - __text_end);
    __pe_size = ABSOLUTE(ALIGN(__bss_end - __image_start, 4K));
    __pe_data_size = ABSOLUTE(__pe_size - __pe_data_start);

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .interp) }
}
