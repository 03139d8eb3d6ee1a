// The peer of average_cost.cpp: `mpi_sum BYTES ROUNDS REPEATS` sums float32 in place with
// MPI_Allreduce, and prints the seconds of one sum in each round. It does not scale.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const long bytes = strtol(argv[1], NULL, 10);
  const long rounds = strtol(argv[2], NULL, 10);
  const long repeats = strtol(argv[3], NULL, 10);
  float* values = aligned_alloc(64, bytes);
  for (long i = 0; i < bytes / 4; ++i) values[i] = rank % 2 ? 1.0F : -1.0F;

  for (long round = -1; round < rounds; ++round) {  // the first is a warm-up
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (long i = 0; i < repeats; ++i)
      MPI_Allreduce(MPI_IN_PLACE, values, (int)(bytes / 4), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0 && round >= 0) printf("seconds %g\n", (MPI_Wtime() - start) / (double)repeats);
  }
  free(values);
  return MPI_Finalize();
}
