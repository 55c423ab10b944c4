/* Embeds the fatbin that nvcc builds from kernels/kernels.cu. */
    .section .rodata
    .balign 16
    .globl culvert_kernels_image
    .hidden culvert_kernels_image
culvert_kernels_image:
    .incbin "kernels.fatbin"
    .section .note.GNU-stack, "", @progbits
