/*
 * The collective component's place among Open MPI's own. Any other component would crash on a
 * device pointer, so under the PML this one sees every call first, whatever the parameter coll and
 * the priorities say.
 */
#ifndef CULVERT_OMPI_COLL_SELECTION_H
#define CULVERT_OMPI_COLL_SELECTION_H

#include <stdbool.h>

/* Open MPI counts any greater priority as this one. */
#define CULVERT_COLL_HIGHEST_PRIORITY 100

/* The user has written "^culvert". The component then passes every call on to Open MPI: a blocking
 * one with host copies of its device buffers, and the others only if they have none. */
extern bool culvert_coll_is_excluded;

/* From the PML's init, before it reads the parameters. It returns an Open MPI error code. */
int culvert_coll_take_first_place(void);

#endif
