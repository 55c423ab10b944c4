/* Open MPI's op.h includes a header of this name, which Debian and Ubuntu do not install. It needs
 * one conversion from it. This folder is searched last, so a real header wins. */
#ifndef CULVERT_STAND_IN_FINT_2_INT_H
#define CULVERT_STAND_IN_FINT_2_INT_H

#define OMPI_INT_2_FINT(value) ((MPI_Fint)(value))

#endif
