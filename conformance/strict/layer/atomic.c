// The calls of fi_atomic(3), each put into the form of an operation. Every buffer is one piece.

#include <rdma/fi_atomic.h>

#include "checks.h"

static size_t width(enum fi_datatype type) {
    static const size_t WIDTHS[] = {
        [FI_INT8] = 1,   [FI_UINT8] = 1, [FI_INT16] = 2,  [FI_UINT16] = 2, [FI_INT32] = 4,
        [FI_UINT32] = 4, [FI_INT64] = 8, [FI_UINT64] = 8, [FI_FLOAT] = 4,  [FI_DOUBLE] = 8,
    };
    if (type >= sizeof WIDTHS / sizeof *WIDTHS) uncovered();
    return WIDTHS[type];
}

static ssize_t submit(struct operation *o, struct fid_ep *real) {
    size_t count = operation_size(o) / width(o->type);
    struct fi_ioc operand = {o->pieces[OPERAND].iov_base, count},
                  result = {o->pieces[RESULT].iov_base, count},
                  comparand = {o->pieces[COMPARAND].iov_base, count};
    void *none = NULL;
    struct fi_rma_ioc target = {o->address, count, o->key};
    struct fi_msg_atomic m = {&operand, &none, 1, o->peer, &target, 1, o->type, o->op, o, o->data};
    if (comparand.addr)
        return fi_compare_atomicmsg(real, &m, &comparand, &none, 1, &result, &none, 1, o->flags);
    return result.addr ? fi_fetch_atomicmsg(real, &m, &result, &none, 1, o->flags)
                       : fi_atomicmsg(real, &m, o->flags);
}

static ssize_t compare_message(struct fid_ep *ep, const struct fi_msg_atomic *m,
                               const struct fi_ioc *comparand, void **comparand_desc, size_t comparands,
                               struct fi_ioc *result, void **result_desc, size_t results, uint64_t flags) {
    if (m->iov_count > 1 || m->rma_iov_count != 1 || comparands > 1 || results > 1) uncovered();
    size_t len = m->rma_iov->count * width(m->datatype);
    bool writes = m->op != FI_ATOMIC_READ;
    struct iovec pieces[ATOMIC_PIECES] = {0};
    void *desc[ATOMIC_PIECES] = {
        [OPERAND] = m->desc ? *m->desc : NULL,
        [RESULT] = result_desc ? *result_desc : NULL,
        [COMPARAND] = comparand_desc ? *comparand_desc : NULL,
    };
    if (m->iov_count) pieces[OPERAND] = (struct iovec){m->msg_iov->addr, writes ? len : 0};
    if (results) pieces[RESULT] = (struct iovec){result->addr, len};
    if (comparands) pieces[COMPARAND] = (struct iovec){comparand->addr, len};
    struct operation asked = {.kind = FI_ATOMIC | (writes ? FI_WRITE : 0) | (results ? FI_READ : 0),
                              .flags = flags,
                              .peer = m->addr,
                              .address = m->rma_iov->addr,
                              .key = m->rma_iov->key,
                              .data = m->data,
                              .type = m->datatype,
                              .op = m->op,
                              .context = m->context,
                              .submit = submit};
    return operation_post(ep, asked, pieces, desc, ATOMIC_PIECES);
}

static ssize_t fetch_message(struct fid_ep *ep, const struct fi_msg_atomic *m, struct fi_ioc *result,
                             void **result_desc, size_t results, uint64_t flags) {
    return compare_message(ep, m, NULL, NULL, 0, result, result_desc, results, flags);
}

static ssize_t write_message(struct fid_ep *ep, const struct fi_msg_atomic *m, uint64_t flags) {
    return fetch_message(ep, m, NULL, NULL, 0, flags);
}

static ssize_t compare_plain(struct fid_ep *ep, const void *operand, size_t count, void *desc,
                             const void *comparand, void *comparand_desc, void *result, void *result_desc,
                             fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type,
                             enum fi_op op, void *context) {
    struct fi_ioc operands = {(void *)operand, count}, results = {result, count},
                  comparands = {(void *)comparand, count};
    struct fi_rma_ioc target = {address, count, key};
    struct fi_msg_atomic m = {&operands, &desc, 1, peer, &target, 1, type, op, context, 0};
    return compare_message(ep, &m, &comparands, &comparand_desc, !!comparand, &results, &result_desc,
                           !!result, default_flags(ep, FI_WRITE));
}

static ssize_t fetch_plain(struct fid_ep *ep, const void *operand, size_t count, void *desc, void *result,
                           void *result_desc, fi_addr_t peer, uint64_t address, uint64_t key,
                           enum fi_datatype type, enum fi_op op, void *context) {
    return compare_plain(ep, operand, count, desc, NULL, NULL, result, result_desc, peer, address, key, type,
                         op, context);
}

static ssize_t write_plain(struct fid_ep *ep, const void *operand, size_t count, void *desc, fi_addr_t peer,
                           uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op,
                           void *context) {
    return fetch_plain(ep, operand, count, desc, NULL, NULL, peer, address, key, type, op, context);
}

static int can_write(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count) {
    return fi_atomicvalid(((struct endpoint *)ep)->real, type, op, count);
}

static int can_fetch(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count) {
    return fi_fetch_atomicvalid(((struct endpoint *)ep)->real, type, op, count);
}

static int can_compare(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count) {
    return fi_compare_atomicvalid(((struct endpoint *)ep)->real, type, op, count);
}

struct fi_ops_atomic ATOMIC_CALLS = {
    sizeof ATOMIC_CALLS, write_plain,   UNCOVERED, write_message,   UNCOVERED, fetch_plain, UNCOVERED,
    fetch_message,       compare_plain, UNCOVERED, compare_message, can_write, can_fetch,   can_compare,
};
