// The calls of fi_msg(3), each put into the form of an operation.

#include "operation.h"

static ssize_t submit(struct operation *o, struct fid_ep *real) {
    if (demands.empty_sends && o->kind & FI_SEND) o->pieces->iov_len = 0;
    void *base = o->pieces->iov_base;
    size_t len = o->pieces->iov_len;
    if (o->silent && o->flags & FI_REMOTE_CQ_DATA) return fi_injectdata(real, base, len, o->data, o->peer);
    if (o->silent) return fi_inject(real, base, len, o->peer);
    struct fi_msg m = {o->pieces, (void *[MAX_PIECES]){0}, o->count, o->peer, o, o->data};
    return o->kind & FI_RECV ? fi_recvmsg(real, &m, o->flags) : fi_sendmsg(real, &m, o->flags);
}

static ssize_t post(struct fid_ep *ep, uint64_t direction, const struct fi_msg *m, uint64_t flags,
                    bool silent) {
    struct operation asked = {.kind = FI_MSG | direction,
                              .flags = flags,
                              .silent = silent,
                              .peer = m->addr,
                              .data = m->data,
                              .context = m->context,
                              .submit = submit};
    return operation_post(ep, asked, m->msg_iov, m->desc, m->iov_count);
}

static ssize_t recv_message(struct fid_ep *ep, const struct fi_msg *m, uint64_t flags) {
    return post(ep, FI_RECV, m, flags, false);
}

static ssize_t recv_vector(struct fid_ep *ep, const struct iovec *pieces, void **desc, size_t count,
                           fi_addr_t peer, void *context) {
    struct fi_msg m = {pieces, desc, count, peer, context, 0};
    return recv_message(ep, &m, default_flags(ep, FI_RECV));
}

static ssize_t recv_plain(struct fid_ep *ep, void *base, size_t len, void *desc, fi_addr_t peer,
                          void *context) {
    return recv_vector(ep, PIECE(base, len), &desc, 1, peer, context);
}

static ssize_t send_message(struct fid_ep *ep, const struct fi_msg *m, uint64_t flags) {
    return post(ep, FI_SEND, m, flags, false);
}

static ssize_t send_vector(struct fid_ep *ep, const struct iovec *pieces, void **desc, size_t count,
                           fi_addr_t peer, void *context) {
    struct fi_msg m = {pieces, desc, count, peer, context, 0};
    return send_message(ep, &m, default_flags(ep, FI_SEND));
}

static ssize_t send_plain(struct fid_ep *ep, const void *base, size_t len, void *desc, fi_addr_t peer,
                          void *context) {
    return send_vector(ep, PIECE(base, len), &desc, 1, peer, context);
}

static ssize_t send_data(struct fid_ep *ep, const void *base, size_t len, void *desc, uint64_t data,
                         fi_addr_t peer, void *context) {
    struct fi_msg m = {PIECE(base, len), &desc, 1, peer, context, data};
    return send_message(ep, &m, default_flags(ep, FI_SEND) | FI_REMOTE_CQ_DATA);
}

static ssize_t inject(struct fid_ep *ep, const void *base, size_t len, fi_addr_t peer) {
    struct fi_msg m = {PIECE(base, len), NULL, 1, peer, NULL, 0};
    return post(ep, FI_SEND, &m, FI_INJECT, true);
}

static ssize_t inject_data(struct fid_ep *ep, const void *base, size_t len, uint64_t data, fi_addr_t peer) {
    struct fi_msg m = {PIECE(base, len), NULL, 1, peer, NULL, data};
    return post(ep, FI_SEND, &m, FI_INJECT | FI_REMOTE_CQ_DATA, true);
}

struct fi_ops_msg MESSAGE_CALLS = {
    sizeof MESSAGE_CALLS, recv_plain,   recv_vector, recv_message, send_plain,
    send_vector,          send_message, inject,      send_data,    inject_data,
};
