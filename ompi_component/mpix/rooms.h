/* Room for datatypes that Open MPI lacks. common/halves.h says how it is filled. Until then it is
 * zeros, which Open MPI refuses as a type that is not committed. */
#ifndef CULVERT_MPIX_ROOMS_H
#define CULVERT_MPIX_ROOMS_H

#define CULVERT_MPIX_LIBRARY "libculvert_mpix.so.0"
#define CULVERT_DATATYPE_ROOM_BYTES 512

#define CULVERT_DATATYPE_ROOM(name)                                                                \
    __attribute__((visibility("default"), aligned(64))) char name[CULVERT_DATATYPE_ROOM_BYTES]

#endif
