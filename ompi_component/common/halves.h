/*
 * The 16-bit floats as MPI datatypes. Open MPI 5 may have a float16. Any other handle is the
 * address of room in libculvert_mpix or the shim, which is made a copy of MPI_UINT16_T. Open MPI
 * then moves it like any type, but would reduce it as an integer, so every reduction of it has to
 * be Culvert's.
 */
#ifndef CULVERT_OMPI_HALVES_H
#define CULVERT_OMPI_HALVES_H

#include "common/datatype.h"
#include "engine/kernels/arguments.h"

/* Fills the rooms that are loaded. It is called when Open MPI's datatypes exist. */
void culvert_ompi_halves_open(void);
void culvert_ompi_halves_close(void);
/* For a libculvert_mpix that is loaded later. It does nothing unless the first has been called. */
void culvert_ompi_adopt_halves(ompi_datatype_t *float16, ompi_datatype_t *bfloat16);

/* CULVERT_ELEMENT_COUNT for any other type. */
culvert_element_t culvert_ompi_find_half(const ompi_datatype_t *type);

static inline bool culvert_ompi_is_half(const ompi_datatype_t *type)
{
    return type->super.size == sizeof(uint16_t) &&
           culvert_ompi_find_half(type) != CULVERT_ELEMENT_COUNT;
}

/* Whether it is such a copy. */
static inline bool culvert_ompi_poses_as_integer(const ompi_datatype_t *type)
{
    return culvert_ompi_is_half(type) && type->id == MPI_UINT16_T->id;
}

#endif
