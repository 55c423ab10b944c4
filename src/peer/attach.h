/* Maps a buffer that another process has exposed, for one of this rank's GPUs. The caller gives the
 * mapping back with culvert_mappings_release. */
#ifndef CULVERT_PEER_ATTACH_H
#define CULVERT_PEER_ATTACH_H

#include "peer/peer.h"

/* As culvert_mappings_acquire, for a view in the process `name`, which has exposed `remote`. If the
 * memory is on another GPU than `gpu`, this first tries peer access between the two, and fails at
 * once if they have none. Memory that this process owns needs no mapping, which is then NULL. */
culvert_status_t culvert_attach(culvert_peers_t *peers, uint64_t name,
                                const culvert_remote_t *remote, culvert_gpu_t *gpu,
                                culvert_view_t *view, uint64_t bytes, culvert_mapping_t **mapping);

/* Whether `gpu` is known to be unable to map any memory of the GPU `where`. */
bool culvert_attach_is_refused(const culvert_gpu_t *gpu, const culvert_uuid_t *where);

/* A remote buffer as this process reaches it. It must not move, since `place` refers to the rest.
 */
typedef struct {
    culvert_place_t place;
    culvert_remote_t remote;
    culvert_layout_t layout;
} culvert_attachment_t;

/* The same for the buffer that the caller has put in `attachment->remote`. */
culvert_status_t culvert_attach_remote(culvert_peers_t *peers, uint64_t name, culvert_gpu_t *gpu,
                                       uint64_t bytes, culvert_attachment_t *attachment,
                                       culvert_mapping_t **mapping);

/* Pool memory is mapped only within the application's own calls: see memory/pool_import.h. */
static inline bool culvert_attach_is_allowed_here(const culvert_handle_t *handle)
{
    return handle->kind != CULVERT_HANDLE_POOL || !culvert_thread_is_background();
}

#endif
