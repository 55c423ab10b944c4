/* Physical memory, as files that another process can open. */
#include "sim.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define TICKET_MAGIC UINT64_C(0x53494d2d43554441)
#define POISONED_BYTES (UINT64_C(64) << 10)

/* It includes imports: they are what keeps another process's freed memory alive. */
static uint64_t used_bytes;

uint64_t sim_memory_used(void)
{
    return used_bytes;
}

/* The file's last byte says which GPU it is on. */
CUresult sim_memory_adopt(int file, sim_memory_t **adopted)
{
    struct stat status;
    unsigned char gpu = 0;
    sim_memory_t *memory = malloc(sizeof *memory);
    void *alias = MAP_FAILED;
    if (memory != NULL && fstat(file, &status) == 0 && status.st_size > 1 &&
        pread(file, &gpu, 1, status.st_size - 1) == 1) {
        alias = mmap(NULL, status.st_size - 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    if (alias == MAP_FAILED) {
        free(memory);
        close(file);
        return CUDA_ERROR_INVALID_VALUE;
    }
    *memory = (sim_memory_t){.file = file,
                             .inode = status.st_ino,
                             .alias = alias,
                             .bytes = status.st_size - 1,
                             .gpu = gpu,
                             .references = 1};
    used_bytes += memory->bytes;
    *adopted = memory;
    return CUDA_SUCCESS;
}

CUresult sim_memory_create(size_t bytes, CUdevice device, sim_memory_t **memory)
{
    SIM_REQUIRE(bytes > 0, CUDA_ERROR_INVALID_VALUE);
    SIM_REQUIRE(bytes <= sim_settings.memory_bytes &&
                    used_bytes + bytes <= sim_settings.memory_bytes,
                CUDA_ERROR_OUT_OF_MEMORY);
    const unsigned char gpu = sim_settings.gpus[device];
    const int file = memfd_create("simulated-gpu", MFD_CLOEXEC);
    SIM_REQUIRE(file >= 0, CUDA_ERROR_OUT_OF_MEMORY);
    if (pwrite(file, &gpu, 1, (off_t)bytes) != 1) {
        close(file);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    SIM_TRY(sim_memory_adopt(file, memory));
    /* New device memory is not zero. */
    memset((*memory)->alias, 0xcd, bytes < POISONED_BYTES ? bytes : POISONED_BYTES);
    return CUDA_SUCCESS;
}

sim_ticket_t sim_memory_ticket(const sim_memory_t *memory)
{
    return (sim_ticket_t){TICKET_MAGIC, getpid(), memory->inode, memory->file, 0, memory->bytes};
}

CUresult sim_memory_redeem(const sim_ticket_t *ticket, sim_memory_t **memory)
{
    SIM_REQUIRE(ticket->magic == TICKET_MAGIC, CUDA_ERROR_INVALID_VALUE);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)ticket->process, (int)ticket->file);
    /* The owner may have freed it, and be using the number for something else. */
    struct stat status;
    SIM_REQUIRE(stat(path, &status) == 0 && status.st_ino == ticket->inode,
                CUDA_ERROR_INVALID_HANDLE);
    const int file = open(path, O_RDWR | O_CLOEXEC);
    SIM_REQUIRE(file >= 0, CUDA_ERROR_INVALID_HANDLE);
    return sim_memory_adopt(file, memory);
}

void sim_memory_release(sim_memory_t *memory)
{
    if (--memory->references == 0) {
        used_bytes -= memory->bytes;
        munmap(memory->alias, memory->bytes);
        close(memory->file);
        free(memory);
    }
}
