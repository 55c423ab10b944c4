! The same calls on device memory, through each of Fortran's three interfaces to MPI.
module device_memory
    use, intrinsic :: iso_c_binding
    implicit none
    integer, parameter :: length = 4000
    integer(c_size_t), parameter :: bytes = 4 * length
    integer(c_int), parameter :: to_device = 1, to_host = 2

    interface
        integer(c_int) function cuda_malloc(address, size) bind(c, name="cudaMalloc")
            import
            type(c_ptr) :: address
            integer(c_size_t), value :: size
        end function
        integer(c_int) function cuda_memcpy(to, from, size, kind) bind(c, name="cudaMemcpy")
            import
            integer(c_int) :: to(*), from(*)
            integer(c_size_t), value :: size
            integer(c_int), value :: kind
        end function
        integer(c_int) function cuda_synchronize() bind(c, name="cudaDeviceSynchronize")
            import
        end function
    end interface

contains

    subroutine check(condition, what)
        logical, intent(in) :: condition
        character(*), intent(in) :: what
        if (.not. condition) then
            print *, "wrong: ", what
            error stop
        end if
    end subroutine

    function numbers(seed)
        integer, intent(in) :: seed
        integer :: numbers(length), i
        numbers = [(seed * length + i, i = 1, length)]
    end function

    function on_device(seed) result(array)
        integer, intent(in) :: seed
        integer, pointer, contiguous :: array(:)
        type(c_ptr) :: address
        call check(cuda_malloc(address, bytes) == 0, "cudaMalloc")
        call c_f_pointer(address, array, [length])
        call check(cuda_memcpy(array, numbers(seed), bytes, to_device) == 0, "cudaMemcpy")
        call check(cuda_synchronize() == 0, "cudaDeviceSynchronize")
    end function

    subroutine expect(array, seed, what)
        integer, intent(in) :: array(length), seed
        character(*), intent(in) :: what
        integer :: copy(length)
        call check(cuda_memcpy(copy, array, bytes, to_host) == 0, "cudaMemcpy")
        call check(all(copy == numbers(seed)), what)
    end subroutine

end module

subroutine by_header()
    use device_memory
    implicit none
    include "mpif.h"
    integer :: file, request, window
#include "fortran_calls.inc"
end subroutine

subroutine by_module()
    use device_memory
    use mpi
    implicit none
    integer :: file, request, window
#include "fortran_calls.inc"
end subroutine

subroutine by_f08_module()
    use device_memory
    use mpi_f08
    implicit none
    type(MPI_File) :: file
    type(MPI_Request) :: request
    type(MPI_Win) :: window
#include "fortran_calls.inc"
end subroutine

program fortran
    use mpi_f08
    implicit none
    call MPI_Init()
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
    call by_header()
    call by_module()
    call by_f08_module()
    print "(a)", "all three interfaces are right"
    call MPI_Finalize()
end program
