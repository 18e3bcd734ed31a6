// A plain user of libfabric that keeps every mode, with one endpoint that talks to itself.

#ifndef CLIENT_H
#define CLIENT_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <string.h>

#define EXPECT(condition) ((condition) ? (void)0 : unmet(#condition, __func__))
_Noreturn void unmet(const char *condition, const char *function);

// Makes a data transfer call until it is taken.
#define POST(call)                             \
    for (ssize_t status; (status = (call));) { \
        EXPECT(status == -FI_EAGAIN);          \
        progress();                            \
    }

#define EVERY_RIGHT (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

extern struct client {
    struct fi_info *info;
    struct fid_domain *domain;
    struct fid_cq *queue;
    struct fid_ep *ep;
    fi_addr_t self;
    size_t prefix;
    struct fi_context2 contexts[8];
} client;

// Registered memory, and how a peer names its first byte.
struct buffer {
    char *bytes;
    struct fid_mr *mr;
    void *desc;
    uint64_t address, key;
};

// A function of a library beside this program.
void *symbol(const char *library, const char *name);

// Hints that offer every mode, and what the layer finds for them, or null.
struct fi_info *hints_for(enum fi_ep_type type, uint64_t caps);
struct fi_info *find(const struct fi_info *hints);

void client_open(enum fi_ep_type type, uint64_t caps);

char *new_pages(size_t len);
int try_register(const void *bytes, size_t len, uint64_t access, uint64_t key, struct fid_mr **mr);
// Binds and enables a registration, if that is needed.
struct buffer make_ready(char *bytes, struct fid_mr *mr);
struct buffer new_buffer(size_t len);

// Reads the queue once, and keeps what it finds for `next_completion`.
void progress(void);
struct fi_cq_tagged_entry next_completion(void);
void complete(int count);

// A put or a get between the starts of two buffers, which is complete when it returns.
void put(struct buffer from, struct buffer to, size_t len);
void get(struct buffer to, struct buffer from, size_t len);

#endif
