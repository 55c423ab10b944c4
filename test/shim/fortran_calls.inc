    integer, pointer, contiguous :: first(:), second(:), third(:), fourth(:)
    integer :: rank, ranks, previous, position, error
    integer(MPI_OFFSET_KIND) :: offset

    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    previous = modulo(rank - 1, ranks)
    first => on_device(rank)
    second => on_device(-1)
    third => on_device(-1)
    fourth => on_device(-1)

    call MPI_Sendrecv_replace(first, length, MPI_INTEGER, modulo(rank + 1, ranks), 0, previous, 0, &
                              MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    call expect(first, previous, "MPI_Sendrecv_replace")

    position = 0
    call MPI_Pack(first, length, MPI_INTEGER, second, int(bytes), position, MPI_COMM_WORLD, error)
    position = 0
    call MPI_Unpack(second, int(bytes), position, third, length, MPI_INTEGER, MPI_COMM_WORLD, error)
    call expect(third, previous, "MPI_Pack and MPI_Unpack")

    offset = rank * bytes
    call MPI_File_open(MPI_COMM_WORLD, "fortran.data", &
                       MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &
                       file, error)
    call check(error == MPI_SUCCESS, "MPI_File_open")
    call MPI_File_write_at_all(file, offset, third, length, MPI_INTEGER, MPI_STATUS_IGNORE, error)
    call MPI_File_iread_at(file, offset, fourth, length, MPI_INTEGER, request, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    call expect(fourth, previous, "MPI-IO")
    call MPI_File_close(file, error)

    call MPI_Win_create(first, int(bytes, MPI_ADDRESS_KIND), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &
                        window, error)
    call check(error == MPI_SUCCESS, "MPI_Win_create")
    call MPI_Win_fence(0, window, error)
    call MPI_Get(second, length, MPI_INTEGER, modulo(rank + 1, ranks), 0_MPI_ADDRESS_KIND, length, &
                 MPI_INTEGER, window, error)
    call MPI_Win_fence(0, window, error)
    call MPI_Win_free(window, error)
    call expect(second, rank, "MPI_Get")

    call MPI_Allreduce(MPI_IN_PLACE, fourth(1), length, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, error)
    call expect(fourth, ranks - 1, "MPI_Allreduce")
