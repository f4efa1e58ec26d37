/* An MPI job that times MPI_Allreduce of one number, in turns.
 *
 * Rank 0 reads a turn's milliseconds from each line of its input, and answers with the number of
 * ranks and the mean microseconds of a call. The job ends with the input, or at a wrong sum.
 */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { BATCH = 16, NAP_MICROSECONDS = 100000 };

static int rank, size;

/* MPI waits by spinning, which would take a host's CPU from the job whose turn it is. */
static int next_turn(void)
{
    int milliseconds = 0, arrived = 0;
    MPI_Request request;

    if (rank == 0 && scanf("%d", &milliseconds) != 1)
        milliseconds = 0;
    MPI_Ibcast(&milliseconds, 1, MPI_INT, 0, MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &arrived, MPI_STATUS_IGNORE), !arrived)
        usleep(NAP_MICROSECONDS);
    return milliseconds;
}

static void batch(void)
{
    for (long call = 0; call < BATCH; call++) {
        long mine = call + rank, sum;

        MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (sum != call * size + (long)size * (size - 1) / 2) {
            fprintf(stderr, "rank %d got the wrong sum, %ld\n", rank, sum);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
}

static double turn(int milliseconds)
{
    double seconds = 0;
    long calls = 0;

    batch(); /* The ranks wake at different times. */
    for (int goes_on = 1; goes_on; calls += BATCH) {
        double began = MPI_Wtime();

        batch();
        seconds += MPI_Wtime() - began;
        goes_on = seconds * 1e3 < milliseconds;
        MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    return seconds * 1e6 / calls;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int milliseconds; (milliseconds = next_turn()) > 0;) {
        double latency = turn(milliseconds);

        if (rank == 0) {
            printf("%d %.1f\n", size, latency);
            fflush(stdout);
        }
    }
    /* MPI_Finalize of MPICH 4.0 can hang over UCX's TCP (pmodels/mpich, pull request 6596). */
    return MPI_Abort(MPI_COMM_WORLD, 0);
}
