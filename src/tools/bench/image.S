/* Embeds the fatbin that nvcc builds from kernels.cu. */
    .section .rodata
    .balign 16
    .globl bench_kernels_image
bench_kernels_image:
    .incbin "bench.fatbin"
    .section .note.GNU-stack, "", @progbits
