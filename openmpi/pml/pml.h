// The entries of Open MPI's PML interface, which ompi/mca/pml/pml.h specifies.

#ifndef PML_COREWIRE_PML_H
#define PML_COREWIRE_PML_H

#include "common/context.h"

#include <ompi/mca/pml/pml.h>
#include <ompi/message/message.h>

typedef mca_pml_base_send_mode_t send_mode_t;

// send.c
int pml_send(const void *buffer, size_t count, ompi_datatype_t *type, int destination, int tag, send_mode_t mode,
             ompi_communicator_t *comm);
int pml_isend(const void *buffer, size_t count, ompi_datatype_t *type, int destination, int tag, send_mode_t mode,
              ompi_communicator_t *comm, ompi_request_t **request);
int pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int destination, int tag,
                   send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **request);

// receive.c
int pml_recv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag, ompi_communicator_t *comm,
             ompi_status_public_t *status);
int pml_irecv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag, ompi_communicator_t *comm,
              ompi_request_t **request);
int pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
                   ompi_communicator_t *comm, ompi_request_t **request);
int pml_mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
              ompi_status_public_t *status);
int pml_imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
               ompi_request_t **request);

// probe.c
int pml_iprobe(int source, int tag, ompi_communicator_t *comm, int *found, ompi_status_public_t *status);
int pml_probe(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status);
int pml_improbe(int source, int tag, ompi_communicator_t *comm, int *found, ompi_message_t **message,
                ompi_status_public_t *status);
int pml_mprobe(int source, int tag, ompi_communicator_t *comm, ompi_message_t **message,
               ompi_status_public_t *status);

// wait.c
void wait_install(void);
void wait_uninstall(void);

#endif
