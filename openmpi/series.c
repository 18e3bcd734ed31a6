// Refuses an Open MPI of another series, whose structs and callbacks differ. Open MPI itself does not check.

#include "series.h"

#include <mpi.h>
#include <stdio.h>

bool series_matches(void) {
    // Only the public interface is the same in every series.
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, major = 0, minor = 0;
    PMPI_Get_library_version(version, &length);
    sscanf(version, "Open MPI v%d.%d", &major, &minor);
    if (major == OPAL_MAJOR_VERSION && minor == OPAL_MINOR_VERSION) return true;

    fprintf(stderr,
            "corewire: this component was built for Open MPI %d.%d and cannot run in %d.%d: "
            "run `make openmpi` with that one's mpicc on the path\n",
            OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, major, minor);
    return false;
}
