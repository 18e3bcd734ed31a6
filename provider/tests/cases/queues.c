// fi_cq(3) and fi_poll(3): formats, selective completion, errors and waiting.

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "node.h"

PAIR(each_format_writes_its_own_fields_and_no_more) {
    const size_t sizes[] = {
        [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
        [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
        [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
    };
    enum { MESSAGES = 5 };
    for (enum fi_cq_format format = FI_CQ_FORMAT_CONTEXT; format <= FI_CQ_FORMAT_TAGGED; format++) {
        trying("format %d", format);
        struct node node = join((struct options){.format = format});
        char buffers[MESSAGES][MESSAGES];
        for (size_t i = 0; i < MESSAGES; i++) {
            if (rank == 0) POST(&node, fi_tinjectdata(node.ep, "abcde", i, 20 + i, node.peer, 10 + i));
            else POST(&node, trecv_with(&node, buffers[i], MESSAGES, 10 + i, buffers[i], 0));
        }
        _Alignas(8) char entries[(MESSAGES + 1) * sizeof(struct fi_cq_tagged_entry)] = {0};
        for (size_t count = 0; rank == 1 && count < MESSAGES; progress(&node)) {
            ssize_t read = fi_cq_read(node.rx, entries + count * sizes[format], 2);
            EXPECT(read == -FI_EAGAIN || read == 1 || read == 2);
            if (read > 0) count += read;
        }
        EXPECT(is_zero(entries + MESSAGES * sizes[format], sizeof entries - MESSAGES * sizes[format]));
        for (size_t i = 0; rank == 1 && i < MESSAGES; i++) {
            // Each format begins as the one before it.
            struct fi_cq_tagged_entry entry = {0};
            memcpy(&entry, entries + i * sizes[format], sizes[format]);
            size_t index = ((char *)entry.op_context - buffers[0]) / MESSAGES;
            EXPECT(index < MESSAGES && !memcmp(buffers[index], "abcde", index));
            if (format >= FI_CQ_FORMAT_MSG)
                EXPECT(entry.flags == (FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA) && entry.len == index);
            if (format >= FI_CQ_FORMAT_DATA) EQUAL(entry.data, 20 + index);
            if (format >= FI_CQ_FORMAT_TAGGED) EQUAL(entry.tag, 10 + index);
        }
        leave(&node);
    }
}

PAIR(selective_completion_reports_only_what_asks_and_every_error) {
    struct node node =
        join((struct options){.binding = FI_SELECTIVE_COMPLETION, .counters = true, .wait = FI_WAIT_UNSPEC});
    uint64_t finished = 0;
    FOR_EACH_SIZE(size) {
        char *bytes = patterned(3 * size, 0), *asks = bytes + size, *overflows = asks + size;
        if (rank == 0) {
            POST(&node, fi_tsend(node.ep, bytes, size, NULL, node.peer, 1, bytes));
            POST(&node, tsend_with(&node, asks, size, 2, FI_COMPLETION));
            POST(&node, tsend_with(&node, overflows, size, 3, 0));
            DONE(node.tx, asks);
            OK(fi_cntr_wait(node.sends, finished += 3, -1));
        } else {
            POST(&node, fi_trecv(node.ep, bytes, size, NULL, FI_ADDR_UNSPEC, 1, 0, bytes));
            POST(&node, trecv_with(&node, asks, size, 2, asks, FI_COMPLETION));
            DONE(node.rx, asks);
            OK(fi_cntr_wait(node.receives, finished += 2, -1));
            POST(&node, trecv_with(&node, overflows, 1, 3, overflows, 0));
            EQUAL(FAILED(node.rx, overflows).err, FI_ETRUNC);
        }
    }
    leave(&node);
}

PAIR(the_endpoint_s_flags_serve_only_calls_that_take_none) {
    struct node node = join((struct options){.binding = FI_SELECTIVE_COMPLETION, .op_flags = FI_COMPLETION});
    char *bytes = patterned(SMALL, 1);
    if (rank == 0) {
        POST(&node, tsend_with(&node, bytes, SMALL, 1, 0));
        POST(&node, fi_tinject(node.ep, bytes, 8, node.peer, 2));
        POST(&node, fi_tsend(node.ep, bytes, SMALL, NULL, node.peer, 1, &node));
        DONE(node.tx, &node);
    }
    for (int i = 0; rank == 1 && i < 2; i++) receive_pattern(&node, SMALL, 1);
    leave(&node);
}

PAIR(an_error_waits_to_be_read_and_can_be_put_in_words) {
    struct node node = join((struct options){0});
    struct fi_cq_err_entry error = {0};
    EQUAL(fi_cq_readerr(node.rx, &error, 0), -FI_EAGAIN);
    for (unsigned tag = 0; rank == 0 && tag < 2; tag++) send_pattern(&node, SMALL, tag);
    if (rank == 1) {
        char byte, details[17] = {0}, words[9] = {0};
        POST(&node, trecv_with(&node, &byte, 1, 0, &byte, 0));
        struct fi_cq_tagged_entry entry;
        while (fi_cq_read(node.rx, &entry, 1) == -FI_EAGAIN) progress(&node);
        EQUAL(fi_cq_read(node.rx, &entry, 1), -FI_EAVAIL);
        error = (struct fi_cq_err_entry){.err_data = details, .err_data_size = 16};
        EQUAL(fi_cq_readerr(node.rx, &error, 0), 1);
        EXPECT(error.err == FI_ETRUNC && error.err_data_size == 0 && is_zero(details, sizeof details));
        EQUAL(error.err_data, details);
        EXPECT(strlen(fi_cq_strerror(node.rx, error.prov_errno, error.err_data, NULL, 0)) > 0);
        EXPECT(strlen(fi_cq_strerror(node.rx, error.prov_errno, error.err_data, words, 8)) > 0);
        EXPECT(strlen(words) < 8);
        EQUAL(fi_cq_readerr(node.rx, &error, 0), -FI_EAGAIN);
        receive_pattern(&node, SMALL, 1);
    }
    leave(&node);
}

PAIR(a_small_queue_loses_no_entry) {
    enum { MESSAGES = 500 };
    struct node node = join((struct options){.queue_size = 4});
    struct fid_cq *queue = rank == 0 ? node.tx : node.rx;
    char byte = 0;
    size_t posted = 0, completed = 0;
    while (completed < MESSAGES) {
        ssize_t status = posted == MESSAGES ? -FI_EAGAIN
                         : rank == 0        ? fi_send(node.ep, &byte, 1, NULL, node.peer, NULL)
                                            : fi_recv(node.ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL);
        EXPECT(status == 0 || status == -FI_EAGAIN);
        progress(&node);
        if (status == 0) posted++;
        else completed += fi_cq_read(queue, &(struct fi_cq_tagged_entry){0}, 1) == 1;
    }
    leave(&node);
}

static const enum fi_wait_obj WAITS[] = {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD};

PAIR(a_blocking_read_returns_with_an_entry_an_error_or_at_its_time_out) {
    for (size_t i = 0; i < COUNT(WAITS); i++) {
        struct node node = join((struct options){.caps = FI_SOURCE, .wait = WAITS[i]});
        struct fi_cq_tagged_entry entry;
        int64_t start = milliseconds();
        EQUAL(fi_cq_sread(node.rx, &entry, 1, NULL, 0), -FI_EAGAIN);
        EQUAL(fi_cq_sread(node.rx, &entry, 1, NULL, 30), -FI_EAGAIN);
        EXPECT(milliseconds() - start >= 29);
        char *bytes = patterned(LARGE, 0);
        FOR_EACH_SIZE(size) {
            fi_addr_t source = node.peer;
            if (rank == 0) usleep(NAP_US);
            POST(&node, rank == 0 ? tsend_with(&node, bytes, size, 1, 0)
                                  : trecv_with(&node, bytes, size, 1, bytes, 0));
            EQUAL(rank == 0 ? fi_cq_sread(node.tx, &entry, 1, NULL, -1)
                            : fi_cq_sreadfrom(node.rx, &entry, 1, &source, NULL, -1),
                  1);
            EXPECT(entry.op_context == bytes && source == node.peer);
        }
        if (rank == 0) send_pattern(&node, SMALL, 2);
        if (rank == 1) {
            POST(&node, trecv_with(&node, bytes, 1, 2, bytes, 0));
            EQUAL(fi_cq_sread(node.rx, &entry, 1, NULL, -1), -FI_EAVAIL);
            FAILED(node.rx, bytes);
        }
        leave(&node);
    }
}

struct sleeper {
    struct fid_cq *queue;
    pthread_t thread;
    atomic_long answer;
};

static void *sleep_on_queue(void *argument) {
    struct sleeper *sleeper = argument;
    sleeper->answer = fi_cq_sread(sleeper->queue, &(struct fi_cq_tagged_entry){0}, 1, NULL, -1);
    return NULL;
}

static void start_sleeper(struct sleeper *sleeper, struct fid_cq *queue) {
    *sleeper = (struct sleeper){.queue = queue};
    OK(pthread_create(&sleeper->thread, NULL, sleep_on_queue, sleeper));
    usleep(NAP_US);
}

static long answer_of(struct sleeper *sleeper) {
    OK(pthread_join(sleeper->thread, NULL));
    return sleeper->answer;
}

ALONE(a_signal_ends_a_blocking_read) {
    for (size_t i = 0; i < COUNT(WAITS); i++) {
        struct node node = open_node((struct options){.wait = WAITS[i], .threading = FI_THREAD_SAFE});
        struct sleeper sleeper;
        start_sleeper(&sleeper, node.rx);
        for (; !sleeper.answer; usleep(NAP_US)) OK(fi_cq_signal(node.rx));
        EQUAL(answer_of(&sleeper), -FI_EAGAIN);
        close_node(&node);
    }
}

PAIR(a_blocking_read_is_woken_by_an_entry_that_another_thread_causes) {
    struct node node = join((struct options){.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE});
    struct sleeper sender, receiver;
    char *sent = patterned(SMALL, 1), received[SMALL];
    start_sleeper(&sender, node.tx);
    start_sleeper(&receiver, node.rx);
    POST(&node, tsend_with(&node, sent, SMALL, 1, 0));
    EQUAL(answer_of(&sender), 1);
    usleep(NAP_US);
    POST(&node, trecv_with(&node, received, SMALL, 1, NULL, 0));
    EQUAL(answer_of(&receiver), 1);

    POST(&node, trecv_with(&node, received, SMALL, 2, received, 0));
    start_sleeper(&receiver, node.rx);
    OK(fi_cancel(&node.ep->fid, received));
    EQUAL(answer_of(&receiver), -FI_EAVAIL);
    FAILED(node.rx, received);
    leave(&node);
}

ALONE(a_blocking_read_is_woken_by_an_endpoint_that_is_enabled_later) {
    struct node node = open_node((struct options){.threading = FI_THREAD_SAFE}), late = node;
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
    OK(fi_cq_open(node.domain, &queue, &late.rx, NULL));
    late.tx = late.rx;
    struct sleeper sleeper;
    start_sleeper(&sleeper, late.rx);
    late.ep = open_sibling(&late);
    char byte;
    OK(fi_recv(late.ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
    POST(&node, fi_inject(node.ep, "x", 1, insert(&node, name_of(late.ep))));
    while (!sleeper.answer) progress(&node);
    EXPECT(answer_of(&sleeper) == 1 && byte == 'x');
    OK(fi_close(&late.ep->fid));
    OK(fi_close(&late.rx->fid));
    close_node(&node);
}

static struct pollfd descriptor_of(struct fid_cq *queue) {
    struct pollfd descriptor = {.fd = -1, .events = POLLIN};
    OK(fi_control(&queue->fid, FI_GETWAIT, &descriptor.fd));
    return descriptor;
}

static void sleep_until_done(const struct node *node, struct fid_cq *queue) {
    struct pollfd descriptor = descriptor_of(queue);
    ssize_t read;
    do {
        int status = fi_trywait(node->fabric, (struct fid *[]){&queue->fid}, 1);
        EXPECT(status == 0 || status == -FI_EAGAIN);
        if (status == 0) EQUAL(poll(&descriptor, 1, 30000), 1);
    } while ((read = fi_cq_read(queue, &(struct fi_cq_tagged_entry){0}, 1)) == -FI_EAGAIN);
    EQUAL(read, 1);
}

PAIR(a_process_that_sleeps_on_the_descriptor_misses_no_entry) {
    struct node node = join((struct options){.wait = FI_WAIT_FD});
    char *bytes = patterned(LARGE, 0);
    for (int turn = 0; turn < 200; turn++) {
        size_t size = turn % 20 < 2 ? LARGE : SMALL;
        bool sends = turn % 2 == rank;
        trying("turn %d", turn);
        if (sends && turn < 4) usleep(NAP_US);
        POST(&node,
             sends ? tsend_with(&node, bytes, size, 1, 0) : trecv_with(&node, bytes, size, 1, NULL, 0));
        sleep_until_done(&node, sends ? node.tx : node.rx);
    }
    leave(&node);
}

ALONE(trywait_refuses_while_an_entry_waits_and_an_idle_descriptor_falls_quiet) {
    struct node node = open_node((struct options){.wait = FI_WAIT_FD});
    struct fid *queue = &node.rx->fid;
    char byte;
    POST(&node, trecv_with(&node, &byte, 1, 1, &byte, 0));
    OK(fi_cancel(&node.ep->fid, &byte));
    EQUAL(fi_trywait(node.fabric, &queue, 1), -FI_EAGAIN);
    FAILED(node.rx, &byte);
    struct pollfd descriptor = descriptor_of(node.rx);
    while (fi_trywait(node.fabric, &queue, 1) || poll(&descriptor, 1, 2)) EXPECT_EMPTY(node.rx);
    close_node(&node);
}
