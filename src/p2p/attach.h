/* Maps a buffer of another process for one of this rank's GPUs. The caller holds the context lock.
 */
#ifndef CULVERT_P2P_ATTACH_H
#define CULVERT_P2P_ATTACH_H

#include "p2p/context.h"

/* As culvert_mappings_acquire, for an export on the GPU `where`. If that is another GPU, this fails
 * when the trial of peer access between the two has given wrong data. */
culvert_status_t culvert_attach(culvert_context_t *context, uint64_t owner,
                                const culvert_handle_t *handle, const culvert_uuid_t *where,
                                culvert_gpu_t *gpu, culvert_view_t *view, uint64_t bytes,
                                culvert_mapping_t **mapping);

#endif
