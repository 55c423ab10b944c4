/*
 * The owner's side of a trial of peer access. The driver may grant access between two GPUs whose
 * copies then go astray, as they do under an IOMMU that translates. So before a process first maps
 * memory of another GPU, it asks the owner's fd server for a page of known words there.
 */
#ifndef CULVERT_MEMORY_TRIAL_H
#define CULVERT_MEMORY_TRIAL_H

#include "cuda/gpu.h"
#include "memory/fd_server.h"

/* Added to an export's id, this bit asks for trial memory on that export's GPU. */
#define CULVERT_TRIAL_ORDER (UINT64_C(1) << 63)
#define CULVERT_TRIAL_MEMORY_BYTES (UINT64_C(2) << 20)
#define CULVERT_TRIAL_WORDS 512

static inline uint64_t culvert_trial_word(size_t index)
{
    return (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

/* On the fd server's thread. The memory lives as long as the fd message's descriptor or a mapping.
 */
culvert_status_t culvert_trial_pack(const culvert_gpu_t *gpu, culvert_fd_message_t *fd_message);

#endif
