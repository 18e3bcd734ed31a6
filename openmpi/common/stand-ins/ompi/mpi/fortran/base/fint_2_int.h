// Debian leaves this header out, although others include it. No component deals with Fortran.

#define OMPI_INT_2_FINT(value) (value)
