// The first page, which makes the file both an arm64 Image (Linux's
// Documentation/arch/arm64/booting.rst) and a PE32+ application (Microsoft's "PE Format").

.section .text.header, "ax"
.global _start
_start:
    ccmp x18, #0, #0xd, pl          // Harmless, and its first two bytes spell "MZ".
    b primary_entry
    .quad 0                         // Offset from a 2 MiB boundary.
    .quad __image_size
    .quad 0b1010                    // Little-endian, 4 KiB pages, placed anywhere.
    .quad 0, 0, 0
    .ascii "ARM\x64"
    .long pe_header - _start

pe_header:
    .ascii "PE\0\0"
    .short 0xaa64                   // Machine.
    .short 2                        // Sections.
    .long 0, 0, 0                   // No time stamp, and no symbols.
    .short pe_sections - pe_optional
    .short 0x0206                   // Executable, with no line numbers or debug data.

pe_optional:
    .short 0x020b                   // PE32+.
    .byte 0, 0                      // Linker version.
    .long __pe_code_size
    .long __pe_data_file_size
    .long 0                         // No section is wholly uninitialised.
    .long __pe_entry
    .long 4096                      // Start of the code.
    .quad 0                         // Preferred address. The stub relocates itself.
    .long 4096, 512                 // Alignment in memory, and in the file.
    .short 0, 0                     // System version.
    .short 1, 0                     // Image version. To loaders, 1 says "takes a LoadFile2 initrd".
    .short 0, 0                     // Subsystem version.
    .long 0
    .long __pe_size
    .long 4096                      // Size of the headers.
    .long 0                         // Checksum.
    .short 10                       // An EFI application.
    .short 0x0100                   // It never runs data, nor writes code, under firmware's map.
    .quad 0, 0, 0, 0                // Stack and heap sizes.
    .long 0
    .long 6                         // Directories, all empty, up to those that signing fills in.
    .zero 6 * 8

pe_sections:
    .ascii ".text\0\0\0"
    .long __pe_code_size, 4096      // Size and place in memory,
    .long __pe_code_size, 4096      // and in the file.
    .long 0, 0, 0
    .long 0x60000020                // Code; read and execute.

    .ascii ".data\0\0\0"            // The constants too, as some of them are relocated.
    .long __pe_data_size, __pe_data_start
    .long __pe_data_file_size, __pe_data_start
    .long 0, 0, 0
    .long 0xc0000040                // Data; read and write.

    .balign 4096
