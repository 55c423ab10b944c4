/* A collective call as MPI gave it, in one shape for all of them, and its translation for src/coll.
 */
#ifndef CULVERT_OMPI_CALL_H
#define CULVERT_OMPI_CALL_H

#include "coll/group.h"
#include "common/datatype.h"
#include "common/runtime.h"
#include "ompi/op/op.h"

/* One buffer argument, as `blocks` runs of elements. With none, this rank does not use it. */
typedef struct {
    void *address;
    int blocks;
    int first_peer; /* that of block 0; the others follow */
    size_t count;   /* of each block, which follow each other, unless there are `counts` */
    const int *counts;
    const int *displacements; /* in elements, or with `types`, in bytes */
    const MPI_Aint *wide_displacements;
    ompi_datatype_t *type;
    ompi_datatype_t *const *types;
    bool repeats; /* all blocks are the first */
    bool read;
    bool written;
} coll_operand_t;

typedef struct {
    const char *name;
    culvert_collective_kind_t kind;
    culvert_call_facts_t facts;
    ompi_communicator_t *comm;
    coll_operand_t send;
    coll_operand_t receive;
    int root; /* as src/coll numbers peers */
    ompi_op_t *op;
    const int *shares;
} coll_call_t;

/* A block's view, and its type, which is NULL if the block is empty. */
culvert_status_t culvert_operand_block(const coll_operand_t *operand, int index,
                                       culvert_block_t *block, ompi_datatype_t **type);

#define CULVERT_FEW_BLOCKS 8

/* It holds a reference to all that it needs, and must not move. */
typedef struct {
    culvert_collective_t collective;
    ompi_op_t *op;
    ompi_datatype_t *type; /* of a reduction */
    int *shares;
    int count;
    culvert_block_t *blocks;
    ompi_datatype_t **types;
    culvert_block_t few_blocks[CULVERT_FEW_BLOCKS];
    ompi_datatype_t *few_types[CULVERT_FEW_BLOCKS];
} coll_translation_t;

/* It needs releasing even if it fails. */
culvert_status_t culvert_coll_translate(const coll_call_t *call, coll_translation_t *translation);
void culvert_coll_release(coll_translation_t *translation);

#endif
