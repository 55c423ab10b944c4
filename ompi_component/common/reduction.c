#include "common/reduction.h"

#include "base/worker.h"
#include "common/halves.h"
#include "common/kernels.h"
#include "cuda/driver.h"
#include "engine/halves.h"
#include "ompi/mca/coll/base/coll_base_functions.h"

enum {
    OP,
    TYPE
};

uintptr_t culvert_ompi_reduction_shift(const culvert_reduction_t *reduction)
{
    const ompi_datatype_t *type = reduction->handles[TYPE];
    return reduction->layout == NULL && type != NULL ? (uintptr_t)type->super.true_lb : 0;
}

/* Copies an object of Open MPI's, all but the count of its references. */
static void *copy_object(void *room, const opal_object_t *object, size_t bytes)
{
    opal_object_t *copy = memcpy(room, object, offsetof(opal_object_t, obj_reference_count));
    copy->obj_reference_count = 1;
    memcpy(copy + 1, object + 1, bytes - sizeof *object);
    return copy;
}

/* Open MPI retains the type and the op, and not atomically unless the program has asked for
 * threads. So the progress thread gives it copies. Only predefined ones come here. */
static CULVERT_APART void combine_apart(const culvert_reduction_t *reduction, void *left,
                                        void *right, int count)
{
    const opal_object_t *op = reduction->handles[OP];
    mca_coll_base_reduce_local(
        left, right, count,
        copy_object(&(ompi_predefined_datatype_t){0}, reduction->handles[TYPE],
                    sizeof(ompi_datatype_t)),
        copy_object(&(ompi_predefined_op_t){0}, op, op->obj_class->cls_sizeof), NULL);
}

static void combine(const culvert_reduction_t *reduction, uintptr_t left, uintptr_t right,
                    uint64_t count)
{
    void *source = (void *)(left - culvert_ompi_reduction_shift(reduction));
    void *target = (void *)(right - culvert_ompi_reduction_shift(reduction));
    if (culvert_thread_is_background()) {
        combine_apart(reduction, source, target, (int)count);
        return;
    }
    /* Not the inline ompi_op_reduce: the tables in an op grow from one release to the next. */
    mca_coll_base_reduce_local(source, target, (int)count, reduction->handles[TYPE],
                               reduction->handles[OP], NULL);
}

culvert_status_t culvert_ompi_half_reduction(culvert_op_t op, culvert_element_t element,
                                             culvert_reduction_t *reduction)
{
    culvert_halves_describe(reduction, element, op);
    return op <= CULVERT_OP_MAX
               ? CULVERT_OK
               : CULVERT_FAIL(CULVERT_ERROR_OPERATION,
                              "16-bit floats take only MPI_SUM, MPI_PROD, MPI_MIN and MPI_MAX");
}

culvert_status_t culvert_ompi_reduction(ompi_op_t *op, ompi_datatype_t *type,
                                        culvert_reduction_t *reduction)
{
    if (culvert_ompi_is_half(type) && ompi_op_is_intrinsic(op)) {
        return culvert_ompi_half_reduction(culvert_ompi_find_op(op), culvert_ompi_find_half(type),
                                           reduction);
    }
    *reduction = (culvert_reduction_t){.size = type->super.size,
                                       .extent = type->super.ub - type->super.lb,
                                       .commutative = ompi_op_is_commute(op),
                                       .is_users = !ompi_op_is_intrinsic(op) ||
                                                   !ompi_datatype_is_predefined(type),
                                       .combine = combine,
                                       .handles = {[OP] = op, [TYPE] = type}};
    if (culvert_driver.loaded) {
        culvert_ompi_find_kernel(op, type, reduction);
    }
    return type->super.size == 0 || opal_datatype_is_contiguous_memory_layout(&type->super, 2)
               ? CULVERT_OK
               : culvert_ompi_layout(type, &reduction->layout);
}
