/*
 * Jacobi iteration for Laplace's equation on a square, split among the ranks in two dimensions.
 *
 * Each iteration exchanges four halos straight from device memory, of which the two columns are an
 * MPI vector type, and finds the largest change with an allreduce, also on device memory. Every
 * rank then solves the whole problem alone, and compares its block bit for bit. MPI's errors are
 * fatal, as they are by default.
 *
 * This is all that jacobi.cu and jacobi_graph.cu have in common.
 */
#define OMPI_SKIP_MPICXX 1

#include <cuda_runtime.h>
#include <mpi.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#define CHECK(call)                                                                                \
    do {                                                                                           \
        const cudaError_t error = (call);                                                          \
        if (error != cudaSuccess) {                                                                \
            fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(error));                         \
            MPI_Abort(MPI_COMM_WORLD, 1);                                                          \
        }                                                                                          \
    } while (0)

constexpr int LARGEST_SIZE = 32768;
constexpr int THREADS = 256;
/* So that both arrays have been sent from, and MPI has done what it does once. */
constexpr int UNTIMED_ITERATIONS = 2;

/* A rectangle of the square, stored by rows, with a rim of one cell. */
struct Block {
    int first_row;
    int first_column;
    int rows;
    int columns;

    __host__ __device__ size_t at(int row, int column) const
    {
        return (size_t)row * (columns + 2) + column;
    }
    size_t cells() const { return at(rows + 2, 0); }
};

struct Field {
    Block block;
    double *now;
    double *next;
    double *change; /* the largest in the last iteration */
};

/* The start is rough everywhere, so that one stale halo cell shows at once. Rims inside the square
 * start at 0, and get their values only from MPI. */
__global__ void initialise(Block block, int size, double *now, double *next)
{
    const int row = blockIdx.y;
    const int column = blockIdx.x * THREADS + threadIdx.x;
    if (column <= block.columns + 1) {
        const unsigned y = block.first_row + row;
        const unsigned x = block.first_column + column;
        const bool own = row >= 1 && row <= block.rows && column >= 1 && column <= block.columns;
        const bool boundary = x == 0 || y == 0 || x == size + 1U || y == size + 1U;
        const double value = own || boundary ? 1 + (x * 7919 + y * 104729 + x * y) % 1009 : 0;
        now[block.at(row, column)] = next[block.at(row, column)] = value;
    }
}

__global__ void relax(Block block, const double *now, double *next, double *change)
{
    const int row = 1 + blockIdx.y;
    const int column = 1 + blockIdx.x * THREADS + threadIdx.x;
    double largest = 0;
    if (column <= block.columns) {
        const double value =
            0.25 * ((now[block.at(row - 1, column)] + now[block.at(row + 1, column)]) +
                    (now[block.at(row, column - 1)] + now[block.at(row, column + 1)]));
        next[block.at(row, column)] = value;
        largest = fabs(value - now[block.at(row, column)]);
    }
    for (int distance = warpSize / 2; distance > 0; distance /= 2) {
        largest = fmax(largest, __shfl_down_sync(~0U, largest, distance));
    }
    /* Doubles that are not negative have the order of their bits. */
    if (threadIdx.x % warpSize == 0 && largest > *change) {
        atomicMax((unsigned long long *)change, (unsigned long long)__double_as_longlong(largest));
    }
}

static Field create_field(Block block, int size)
{
    Field field = {block, nullptr, nullptr, nullptr};
    CHECK(cudaMalloc(&field.now, block.cells() * sizeof(double)));
    CHECK(cudaMalloc(&field.next, block.cells() * sizeof(double)));
    CHECK(cudaMalloc(&field.change, sizeof(double)));
    const dim3 grid((block.columns + 2 + THREADS - 1) / THREADS, block.rows + 2);
    initialise<<<grid, THREADS>>>(block, size, field.now, field.next);
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
    return field;
}

static void free_field(const Field &field)
{
    CHECK(cudaFree(field.change));
    CHECK(cudaFree(field.next));
    CHECK(cudaFree(field.now));
}

static void enqueue_step(Field &field, cudaStream_t stream)
{
    const dim3 grid((field.block.columns + THREADS - 1) / THREADS, field.block.rows);
    CHECK(cudaMemsetAsync(field.change, 0, sizeof(double), stream));
    relax<<<grid, THREADS, 0, stream>>>(field.block, field.now, field.next, field.change);
    CHECK(cudaGetLastError());
    std::swap(field.now, field.next);
}

static void step(Field &field)
{
    enqueue_step(field, nullptr);
    CHECK(cudaDeviceSynchronize());
}

static double read_change(const Field &field)
{
    double change = 0;
    CHECK(cudaMemcpy(&change, field.change, sizeof change, cudaMemcpyDeviceToHost));
    return change;
}

struct Side {
    int peer;
    double *edge; /* which is sent */
    double *rim;  /* which is received */
    int count;
    MPI_Datatype type;
};

static std::array<Side, 4> sides_of(const Field &field, MPI_Comm grid, MPI_Datatype column)
{
    const Block &block = field.block;
    const auto cell = [&](int y, int x) { return field.now + block.at(y, x); };
    int up, down, left, right;
    MPI_Cart_shift(grid, 0, 1, &up, &down);
    MPI_Cart_shift(grid, 1, 1, &left, &right);
    return {{{up, cell(1, 1), cell(0, 1), block.columns, MPI_DOUBLE},
             {down, cell(block.rows, 1), cell(block.rows + 1, 1), block.columns, MPI_DOUBLE},
             {left, cell(1, 1), cell(1, 0), 1, column},
             {right, cell(1, block.columns), cell(1, block.columns + 1), 1, column}}};
}

/* Each program has its own. It notes every iteration's largest change, and returns the seconds of
 * all but the untimed ones. */
static double solve_together(Field &field, MPI_Comm grid, MPI_Datatype column,
                             std::vector<double> &changes);

/* The cells of `part`, which lies within the field. */
static std::vector<double> download(const Field &field, Block part)
{
    const Block &block = field.block;
    const size_t width = part.columns * sizeof(double);
    const size_t first =
        block.at(1 + part.first_row - block.first_row, 1 + part.first_column - block.first_column);
    std::vector<double> cells((size_t)part.rows * part.columns);
    CHECK(cudaMemcpy2D(cells.data(), width, field.now + first, block.at(1, 0) * sizeof(double),
                       width, part.rows, cudaMemcpyDeviceToHost));
    return cells;
}

/* Counts the cells, and the iterations' changes, that differ from those of one rank alone. */
static long count_differences(const Field &field, int size, const std::vector<double> &changes)
{
    long differences = 0;
    Field whole = create_field(Block{0, 0, size, size}, size);
    for (const double change : changes) {
        step(whole);
        differences += read_change(whole) != change;
    }
    const std::vector<double> actual = download(field, field.block);
    const std::vector<double> expected = download(whole, field.block);
    for (size_t i = 0; i < actual.size(); i++) {
        differences += actual[i] != expected[i];
    }
    free_field(whole);
    return differences;
}

static Block own_block(MPI_Comm grid, int size)
{
    int shape[2], periodic[2], place[2], first[2], length[2];
    MPI_Cart_get(grid, 2, shape, periodic, place);
    for (int axis = 0; axis < 2; axis++) {
        first[axis] = (int)((long)size * place[axis] / shape[axis]);
        length[axis] = (int)((long)size * (place[axis] + 1) / shape[axis]) - first[axis];
    }
    return Block{first[0], first[1], length[0], length[1]};
}

/* 0 if the text is not a number from 1 to `most`. */
static int number(const char *text, long most)
{
    char *end = nullptr;
    const long value = strtol(text, &end, 10);
    return *end == '\0' && value >= 1 && value <= most ? (int)value : 0;
}

int main(int argc, char **argv)
{
    int rank, ranks, gpus = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int size = argc > 1 ? number(argv[1], LARGEST_SIZE) : 4096;
    const int iterations = argc > 2 ? number(argv[2], 100000000) : 100;
    if (size < ranks || iterations == 0 || argc > 3) {
        if (rank == 0) {
            fprintf(stderr,
                    "usage: %s [SIZE [ITERATIONS]], with SIZE from the number of ranks to %d\n",
                    argv[0], LARGEST_SIZE);
        }
        MPI_Finalize();
        return 2;
    }
    CHECK(cudaGetDeviceCount(&gpus));
    CHECK(cudaSetDevice(rank % gpus));

    /* The longer side is the columns, so that two ranks have strided halos too. */
    int shape[2] = {0, 0};
    const int periodic[2] = {0, 0};
    MPI_Comm grid;
    MPI_Dims_create(ranks, 2, shape);
    std::swap(shape[0], shape[1]);
    MPI_Cart_create(MPI_COMM_WORLD, 2, shape, periodic, 0, &grid);

    Field field = create_field(own_block(grid, size), size);
    std::vector<double> changes(UNTIMED_ITERATIONS + iterations);
    MPI_Datatype column;
    MPI_Type_vector(field.block.rows, 1, field.block.columns + 2, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    double seconds = solve_together(field, grid, column, changes) / iterations;
    MPI_Type_free(&column);
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, grid);
    long differences = count_differences(field, size, changes);
    MPI_Allreduce(MPI_IN_PLACE, &differences, 1, MPI_LONG, MPI_SUM, grid);
    if (rank == 0) {
        printf("%d x %d cells on %d x %d ranks: %.1f us per iteration, last change %.6g, "
               "%ld differences from one rank\n",
               size, size, shape[0], shape[1], seconds * 1e6, changes.back(), differences);
    }
    free_field(field);
    MPI_Comm_free(&grid);
    MPI_Finalize();
    return differences != 0;
}
