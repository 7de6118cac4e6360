// Prints each rank's view of a sum over all ranks. With the argument "abort" or "exit", rank 1 then does that.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Ends rank 1 once the other ranks no longer communicate, so that none of them fails first. They block until killed.
static void fail_rank_one(int rank, const char *mode) {
	int rank_sum;
	MPI_Reduce(&rank, &rank_sum, 1, MPI_INT, MPI_SUM, 1, MPI_COMM_WORLD);
	while (rank != 1) {
		pause();
	}
	if (strcmp(mode, "abort") == 0) {
		MPI_Abort(MPI_COMM_WORLD, 7);
	}
	_Exit(0);
}

int main(int argc, char **argv) {
	int rank, rank_count, local_rank_count;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &rank_count);

	MPI_Comm local_ranks;
	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &local_ranks);
	MPI_Comm_size(local_ranks, &local_rank_count);
	MPI_Comm_free(&local_ranks);

	int square = (rank + 1) * (rank + 1), sum = 0;
	MPI_Allreduce(&square, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	printf("rank %d of %d: sum=%d local=%d\n", rank, rank_count, sum, local_rank_count);
	fflush(stdout);
	if (argc > 1) {
		fail_rank_one(rank, argv[1]);
	}
	MPI_Finalize();
	return 0;
}
