#include "common/datatype.h"

#include "base/list.h"
#include "common/flatten.h"
#include "ompi/attribute/attribute.h"

#include <pthread.h>

/* What a type's pml_data points to. */
typedef struct {
    culvert_link_t link;
    ompi_datatype_t *type;
    culvert_layout_t *layout;
    bool has_attribute;
} flattened_t;

static struct {
    pthread_mutex_t lock;
    culvert_link_t all;
    int key; /* of the attribute whose deletion tells of a type's end */
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int on_type_destroyed(MPI_Datatype type, int key, void *value, void *state)
{
    (void)key, (void)state;
    flattened_t *flattened = value;
    pthread_mutex_lock(&cache.lock);
    culvert_list_remove(&flattened->link);
    pthread_mutex_unlock(&cache.lock);
    type->pml_data = 0;
    culvert_layout_free(flattened->layout);
    free(flattened);
    return MPI_SUCCESS;
}

int culvert_ompi_datatypes_open(void)
{
    const ompi_attribute_fn_ptr_union_t copy = {.attr_datatype_copy_fn =
                                                    (void *)MPI_TYPE_NULL_COPY_FN};
    const ompi_attribute_fn_ptr_union_t delete = {.attr_datatype_delete_fn = on_type_destroyed};
    culvert_list_init(&cache.all);
    return ompi_attr_create_keyval(TYPE_ATTR, copy, delete, &cache.key, NULL, 0, NULL);
}

/* Types outlive this library, so none may keep an attribute that calls into it. */
void culvert_ompi_datatypes_close(void)
{
    if (cache.all.next == NULL) {
        return;
    }
    CULVERT_LIST_EACH(link, &cache.all) {
        flattened_t *flattened = CULVERT_CONTAINER(link, flattened_t, link);
        ompi_datatype_t *type = flattened->type;
        if (!flattened->has_attribute ||
            ompi_attr_delete(TYPE_ATTR, type, type->d_keyhash, cache.key, false) != OMPI_SUCCESS) {
            on_type_destroyed(type, cache.key, flattened, NULL);
        }
    }
    ompi_attr_free_keyval(TYPE_ATTR, &cache.key, false);
    cache.all.next = NULL;
}

static culvert_status_t remember(ompi_datatype_t *type)
{
    flattened_t *flattened = calloc(1, sizeof *flattened);
    if (flattened == NULL) {
        return CULVERT_OUT_OF_MEMORY("a datatype");
    }
    const culvert_status_t status = culvert_ompi_flatten(&type->super, &flattened->layout);
    if (status != CULVERT_OK) {
        free(flattened);
        return status;
    }
    flattened->type = type;
    flattened->has_attribute = !ompi_datatype_is_predefined(type);
    if (flattened->has_attribute && ompi_attr_set_c(TYPE_ATTR, type, &type->d_keyhash, cache.key,
                                                    flattened, false) != OMPI_SUCCESS) {
        culvert_layout_free(flattened->layout);
        free(flattened);
        return CULVERT_OUT_OF_MEMORY("a datatype");
    }
    culvert_list_append(&cache.all, &flattened->link);
    /* Release: other threads read it without the lock. */
    __atomic_store_n(&type->pml_data, (uintptr_t)flattened, __ATOMIC_RELEASE);
    return CULVERT_OK;
}

culvert_status_t culvert_ompi_layout(ompi_datatype_t *type, const culvert_layout_t **layout)
{
    if (__atomic_load_n(&type->pml_data, __ATOMIC_ACQUIRE) == 0) {
        pthread_mutex_lock(&cache.lock);
        const culvert_status_t status = type->pml_data == 0 ? remember(type) : CULVERT_OK;
        pthread_mutex_unlock(&cache.lock);
        if (status != CULVERT_OK) {
            return status;
        }
    }
    *layout = ((const flattened_t *)(uintptr_t)type->pml_data)->layout;
    return CULVERT_OK;
}
