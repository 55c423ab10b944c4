/* The one-sided component. It is active whenever the PML is, and sees every new window. */
#ifndef CULVERT_OMPI_OSC_COMPONENT_H
#define CULVERT_OMPI_OSC_COMPONENT_H

/* Adds the component if the parameter osc has left it out, since Open MPI's own would be given
 * device pointers. It is called before Open MPI initialises its one-sided components. */
int culvert_osc_enlist(void);

#endif
