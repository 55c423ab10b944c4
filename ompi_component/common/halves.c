#include "common/halves.h"

#include "mpix/rooms.h"
#include "opal/class/opal_pointer_array.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

_Static_assert(sizeof(ompi_predefined_datatype_t) <= CULVERT_DATATYPE_ROOM_BYTES,
               "a type fits its room");

/* Any thread reads the handles. Two libraries may each have a float16. */
static struct {
    pthread_mutex_t lock;
    bool is_open;
    ompi_datatype_t *float16[2];
    ompi_datatype_t *bfloat16;
} halves = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void fill(ompi_datatype_t *type, const char *name)
{
    const bool is_open_mpis = type->super.super.obj_class != NULL && type->id != MPI_UINT16_T->id;
    if (is_open_mpis && type->super.size == sizeof(uint16_t)) {
        return;
    }
    /* Open MPI 5 has the handle even if its compiler had no such type. */
    const int index = is_open_mpis ? type->d_f_to_c_index
                                   : opal_pointer_array_add(&ompi_datatype_f_to_c_table, type);
    memcpy(type, MPI_UINT16_T, sizeof *type);
    type->super.super.obj_reference_count = 1;
    type->d_f_to_c_index = index;
    type->d_keyhash = NULL;
    type->packed_description = 0;
    type->pml_data = 0;
    snprintf(type->name, sizeof type->name, "%s", name);
}

static void adopt(ompi_datatype_t **slot, ompi_datatype_t *type, const char *name)
{
    if (type != NULL && *slot == NULL) {
        fill(type, name);
        __atomic_store_n(slot, type, __ATOMIC_RELEASE);
    }
}

void culvert_ompi_adopt_halves(ompi_datatype_t *float16, ompi_datatype_t *bfloat16)
{
    pthread_mutex_lock(&halves.lock);
    if (halves.is_open) {
        adopt(&halves.float16[halves.float16[0] != NULL && halves.float16[0] != float16], float16,
              "MPIX_C_FLOAT16");
        adopt(&halves.bfloat16, bfloat16, "MPIX_BFLOAT16");
    }
    pthread_mutex_unlock(&halves.lock);
}

void culvert_ompi_halves_open(void)
{
    pthread_mutex_lock(&halves.lock);
    halves.is_open = true;
    pthread_mutex_unlock(&halves.lock);
    culvert_ompi_adopt_halves(dlsym(RTLD_DEFAULT, "ompi_mpi_short_float"), NULL);
    void *library = dlopen(CULVERT_MPIX_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    if (library != NULL) {
        ompi_datatype_t *const *rooms = dlsym(library, "culvert_mpix_datatypes");
        if (rooms != NULL) {
            culvert_ompi_adopt_halves(rooms[0], rooms[1]);
        }
        dlclose(library);
    }
}

/* A later session has a new table of Fortran handles, and so fills the rooms again. */
void culvert_ompi_halves_close(void)
{
    pthread_mutex_lock(&halves.lock);
    halves.is_open = false;
    halves.float16[0] = halves.float16[1] = halves.bfloat16 = NULL;
    pthread_mutex_unlock(&halves.lock);
}

culvert_element_t culvert_ompi_find_half(const ompi_datatype_t *type)
{
    if (type == __atomic_load_n(&halves.float16[0], __ATOMIC_ACQUIRE) ||
        type == __atomic_load_n(&halves.float16[1], __ATOMIC_ACQUIRE)) {
        return CULVERT_ELEMENT_FLOAT16;
    }
    return type == __atomic_load_n(&halves.bfloat16, __ATOMIC_ACQUIRE) ? CULVERT_ELEMENT_BFLOAT16
                                                                       : CULVERT_ELEMENT_COUNT;
}
