/* Embeds a fatbin with no kernels, for idle.c. */
    .section .rodata
    .balign 16
    .globl culvert_empty_image
    .hidden culvert_empty_image
culvert_empty_image:
    .incbin "empty.fatbin"
    .section .note.GNU-stack, "", @progbits
