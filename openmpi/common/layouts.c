// Compares the headers' layouts with those of the Open MPI in this process.
//
// Two structs are known to differ within 5.0, and are not compared. A coll module has grown, and coll/ leaves room for
// that. A build for CUDA has two more fields before a BTL module's `btl_flush`, which it then reads as null. So
// osc/rdma waits for the completions instead.

#include "layouts.h"

#include <dlfcn.h>
#include <link.h>
#include <ompi/mca/bml/base/base.h>
#include <ompi/mca/pml/base/pml_base_request.h>
#include <ompi/mca/pml/pml.h>
#include <ompi/message/message.h>
#include <ompi/op/op.h>
#include <opal/datatype/opal_datatype_internal.h>
#include <stdio.h>

#include "failure.h"

#define REFUSAL "these components were built with the headers of Open MPI %d.%d.%d, which do not fit this one: "
#define REMEDY ". Run `make openmpi` with its own headers, or with OPENMPI_HEADERS from a copy that is configured alike"
#define HEADERS_VERSION OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, OPAL_RELEASE_VERSION

// A variable that is of no class has its size in the symbol table.
static size_t size_of_variable(const void *variable) {
    Dl_info place;
    const ElfW(Sym) *symbol = NULL;
    return dladdr1(variable, &place, (void **)&symbol, RTLD_DL_SYMENT) && symbol ? symbol->st_size : 0;
}

#define CLASS(type) {#type, sizeof(type), OBJ_CLASS(type)->cls_sizeof}
#define VARIABLE(name) {#name, sizeof name, size_of_variable(&name)}

bool layouts_sizes_match(void) {
    const struct {
        const char *name;
        size_t expected, found;
    } sizes[] = {
        CLASS(opal_object_t),
        CLASS(opal_mutex_t),
        CLASS(opal_free_list_t),
        CLASS(opal_hash_table_t),
        CLASS(opal_bitmap_t),
        CLASS(opal_convertor_t),
        CLASS(ompi_proc_t),
        CLASS(ompi_group_t),
        CLASS(ompi_communicator_t),
        CLASS(ompi_datatype_t),
        CLASS(ompi_op_t),
        CLASS(ompi_request_t),
        CLASS(ompi_message_t),
        CLASS(mca_pml_base_request_t),
        CLASS(mca_btl_base_descriptor_t),
        VARIABLE(mca_pml),
        VARIABLE(mca_bml),
        VARIABLE(ompi_request_functions),
        VARIABLE(opal_process_info),
#if OPAL_MAJOR_VERSION == 5
        VARIABLE(opal_accelerator),
#else
        VARIABLE(opal_pmix),
#endif
    };
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        if (sizes[i].found == sizes[i].expected) continue;
        fprintf(stderr, "corewire: " REFUSAL "%s has %zu bytes there, and %zu here" REMEDY "\n", HEADERS_VERSION,
                sizes[i].name, sizes[i].expected, sizes[i].found);
        return false;
    }
    return true;
}

static void expect(bool holds, const char *condition) {
    if (!holds) failure_exit(REFUSAL "`%s` is false" REMEDY, HEADERS_VERSION, condition);
}

#define EXPECT(condition) expect(condition, #condition)

// The fields that only a PML or a coll component fills in lie between `errhandler_type` and the end.
static void check_communicator(const ompi_communicator_t *comm_null) {
    EXPECT(series_index_of(comm_null) == 2);
    EXPECT(comm_null->c_my_rank == MPI_PROC_NULL);
    EXPECT(OMPI_COMM_IS_INTRINSIC(comm_null) && series_index_is_agreed(comm_null));
    EXPECT(comm_null->c_local_group == MPI_GROUP_NULL && comm_null->c_remote_group == MPI_GROUP_NULL);
    EXPECT(comm_null->error_handler == MPI_ERRORS_ARE_FATAL);
    EXPECT(comm_null->errhandler_type == OMPI_ERRHANDLER_TYPE_COMM);
}

static void check_group(const ompi_group_t *group_empty) {
    EXPECT(group_empty->grp_proc_count == 0 && group_empty->grp_my_rank == MPI_UNDEFINED);
    EXPECT(group_empty->grp_flags == (OMPI_GROUP_DENSE | OMPI_GROUP_INTRINSIC));
}

static void check_request(const ompi_request_t *empty) {
    EXPECT(empty->req_type == OMPI_REQUEST_NULL);
    EXPECT(empty->req_status.MPI_SOURCE == MPI_PROC_NULL && empty->req_status.MPI_TAG == MPI_ANY_TAG);
    EXPECT(empty->req_complete == REQUEST_COMPLETED && empty->req_state == OMPI_REQUEST_ACTIVE);
    EXPECT(!empty->req_start && empty->req_free && empty->req_cancel && !empty->req_complete_cb);
    EXPECT(empty->req_mpi_object.comm == MPI_COMM_WORLD);
}

// Unlike MPI_DOUBLE, this one has a size, an extent and a last byte that cannot be taken for each other.
static void check_pair(const opal_datatype_t *double_int) {
    struct pair {
        double value;
        int index;
    };
    EXPECT(double_int->size == sizeof(double) + sizeof(int));
    EXPECT(double_int->lb == 0 && double_int->ub == sizeof(struct pair));
    EXPECT(double_int->true_lb == 0 && double_int->true_ub == offsetof(struct pair, index) + sizeof(int));
}

// It follows the pointer only once the count beside it is right.
static void check_description(const opal_datatype_t *one_double) {
    EXPECT((one_double->flags & OPAL_DATATYPE_FLAG_BASIC) == OPAL_DATATYPE_FLAG_BASIC);
    EXPECT(one_double->id == OPAL_DATATYPE_FLOAT8);
    EXPECT(one_double->opt_desc.used == 1 && one_double->opt_desc.desc);
    const ddt_elem_desc_t *element = &one_double->opt_desc.desc->elem;
    EXPECT(element->count == 1 && element->extent == sizeof(double) && element->disp == 0);
}

static void check_operation(const ompi_op_t *sum) {
    EXPECT(sum->op_type == OMPI_OP_SUM);
    EXPECT(sum->o_f_to_c_index == OMPI_OP_BASE_FORTRAN_SUM);
    EXPECT(sum->o_flags & OMPI_OP_FLAGS_INTRINSIC && sum->o_flags & OMPI_OP_FLAGS_COMMUTE);
}

static void check_process(const opal_proc_t *self, const opal_convertor_t *convertor) {
    EXPECT(self->proc_arch == opal_local_arch && self->proc_convertor == convertor);
    EXPECT(convertor->remoteArch == opal_local_arch && convertor->pStack == convertor->static_stack);
}

void layouts_check_fields(void) {
    check_communicator(MPI_COMM_NULL);
    check_group(MPI_GROUP_EMPTY);
    check_request(&ompi_request_empty);
    check_pair(&MPI_DOUBLE_INT->super);
    check_description(&MPI_DOUBLE->super);
    check_operation(MPI_SUM);
    check_process(opal_proc_local_get(), ompi_mpi_local_convertor);
}
