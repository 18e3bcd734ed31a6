// The calls of fi_rma(3), each put into the form of an operation.

#include <rdma/fi_rma.h>

#include "checks.h"

#define TARGET(address, len, key) (&(struct fi_rma_iov){address, len, key})

static ssize_t submit(struct operation *o, struct fid_ep *real) {
    void *base = o->pieces->iov_base;
    size_t len = operation_size(o);
    if (o->silent && o->flags & FI_REMOTE_CQ_DATA)
        return fi_inject_writedata(real, base, len, o->data, o->peer, o->address, o->key);
    if (o->silent) return fi_inject_write(real, base, len, o->peer, o->address, o->key);
    struct fi_msg_rma m = {
        o->pieces, (void *[MAX_PIECES]){0}, o->count, o->peer, TARGET(o->address, len, o->key), 1, o, o->data,
    };
    return o->kind & FI_READ ? fi_readmsg(real, &m, o->flags) : fi_writemsg(real, &m, o->flags);
}

static ssize_t post(struct fid_ep *ep, uint64_t direction, const struct fi_msg_rma *m, uint64_t flags,
                    bool silent) {
    REQUIRE(m->rma_iov_count == 1, "rma_iov_limit", "a target has %zu pieces", m->rma_iov_count);
    size_t len = 0;
    for (size_t i = 0; i < m->iov_count; i++) len += m->msg_iov[i].iov_len;
    REQUIRE(len == m->rma_iov->len, "fi_rma", "%zu local bytes meet %zu remote ones", len, m->rma_iov->len);
    if (demands.refuse_write_data && flags & FI_REMOTE_CQ_DATA) {
        counts.refused++;
        return -FI_EBADFLAGS;
    }
    if (demands.ignore_write_data) flags &= ~FI_REMOTE_CQ_DATA;
    struct operation asked = {.kind = FI_RMA | direction,
                              .flags = flags,
                              .silent = silent,
                              .peer = m->addr,
                              .address = m->rma_iov->addr,
                              .key = m->rma_iov->key,
                              .data = m->data,
                              .context = m->context,
                              .submit = submit};
    return operation_post(ep, asked, m->msg_iov, m->desc, m->iov_count);
}

static ssize_t read_message(struct fid_ep *ep, const struct fi_msg_rma *m, uint64_t flags) {
    return post(ep, FI_READ, m, flags, false);
}

static ssize_t read_plain(struct fid_ep *ep, void *base, size_t len, void *desc, fi_addr_t peer,
                          uint64_t address, uint64_t key, void *context) {
    struct fi_msg_rma m = {PIECE(base, len), &desc, 1, peer, TARGET(address, len, key), 1, context, 0};
    return read_message(ep, &m, default_flags(ep, FI_READ));
}

static ssize_t write_message(struct fid_ep *ep, const struct fi_msg_rma *m, uint64_t flags) {
    return post(ep, FI_WRITE, m, flags, false);
}

static ssize_t write_plain(struct fid_ep *ep, const void *base, size_t len, void *desc, fi_addr_t peer,
                           uint64_t address, uint64_t key, void *context) {
    struct fi_msg_rma m = {PIECE(base, len), &desc, 1, peer, TARGET(address, len, key), 1, context, 0};
    return write_message(ep, &m, default_flags(ep, FI_WRITE));
}

static ssize_t write_data(struct fid_ep *ep, const void *base, size_t len, void *desc, uint64_t data,
                          fi_addr_t peer, uint64_t address, uint64_t key, void *context) {
    struct fi_msg_rma m = {PIECE(base, len), &desc, 1, peer, TARGET(address, len, key), 1, context, data};
    return write_message(ep, &m, default_flags(ep, FI_WRITE) | FI_REMOTE_CQ_DATA);
}

static ssize_t inject(struct fid_ep *ep, const void *base, size_t len, fi_addr_t peer, uint64_t address,
                      uint64_t key) {
    struct fi_msg_rma m = {PIECE(base, len), NULL, 1, peer, TARGET(address, len, key), 1, NULL, 0};
    return post(ep, FI_WRITE, &m, FI_INJECT, true);
}

static ssize_t inject_data(struct fid_ep *ep, const void *base, size_t len, uint64_t data, fi_addr_t peer,
                           uint64_t address, uint64_t key) {
    struct fi_msg_rma m = {PIECE(base, len), NULL, 1, peer, TARGET(address, len, key), 1, NULL, data};
    return post(ep, FI_WRITE, &m, FI_INJECT | FI_REMOTE_CQ_DATA, true);
}

struct fi_ops_rma RMA_CALLS = {
    sizeof RMA_CALLS, read_plain,    UNCOVERED, read_message, write_plain,
    UNCOVERED,        write_message, inject,    write_data,   inject_data,
};
