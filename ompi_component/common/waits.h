/* Wraps Open MPI's waits for requests. */
#ifndef CULVERT_OMPI_WAITS_H
#define CULVERT_OMPI_WAITS_H

void culvert_ompi_waits_open(void);
void culvert_ompi_waits_close(void);

#endif
