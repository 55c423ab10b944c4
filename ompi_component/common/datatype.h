/*
 * MPI datatypes as views. A type with gaps is flattened once, and its layout is kept in the type
 * until the type is destroyed; whoever uses the view holds a reference to the type.
 */
#ifndef CULVERT_OMPI_DATATYPE_H
#define CULVERT_OMPI_DATATYPE_H

#include "ompi_config.h"

#include "base/view.h"
#include "ompi/datatype/ompi_datatype.h"

int culvert_ompi_datatypes_open(void);
void culvert_ompi_datatypes_close(void);
culvert_status_t culvert_ompi_layout(ompi_datatype_t *type, const culvert_layout_t **layout);

static inline culvert_status_t culvert_ompi_view(const void *address, size_t count,
                                                 ompi_datatype_t *type, culvert_view_t *view,
                                                 uint64_t *bytes)
{
    culvert_view_set(view, (uintptr_t)address, NULL, 0);
    *bytes = count * type->super.size;
    if (*bytes == 0 || opal_datatype_is_contiguous_memory_layout(&type->super, count > 1 ? 2 : 1)) {
        view->base += (uintptr_t)type->super.true_lb;
        return CULVERT_OK;
    }
    return culvert_ompi_layout(type, &view->layout);
}

static inline void culvert_ompi_retain_type(ompi_datatype_t *type)
{
    if (!ompi_datatype_is_predefined(type)) {
        OBJ_RETAIN(type);
    }
}

static inline void culvert_ompi_release_type(ompi_datatype_t *type)
{
    if (!ompi_datatype_is_predefined(type)) {
        OBJ_RELEASE(type);
    }
}

#endif
