// fi_av(3) and fi_cm(3): names, address vectors and the sources of messages.

#include "node.h"

static const enum fi_av_type TYPES[] = {FI_AV_TABLE, FI_AV_MAP};

ALONE(a_name_is_cut_to_its_buffer_and_its_length_is_told) {
    struct node node = open_node((struct options){0});
    struct name name = name_of(node.ep), cut = {.length = 0};
    EQUAL(fi_getname(&node.ep->fid, NULL, &cut.length), -FI_ETOOSMALL);
    EQUAL(cut.length, name.length);
    cut.length = 3;
    EQUAL(fi_getname(&node.ep->fid, cut.bytes, &cut.length), -FI_ETOOSMALL);
    EXPECT(cut.length == name.length && is_zero(cut.bytes + 3, sizeof cut.bytes - 3));

    cut = (struct name){.length = 3};
    OK(fi_av_lookup(node.av, insert(&node, name), cut.bytes, &cut.length));
    EXPECT(cut.length == name.length && !memcmp(cut.bytes, name.bytes, 3) &&
           is_zero(cut.bytes + 3, sizeof cut.bytes - 3));

    cut = (struct name){.length = 8};
    EQUAL(fi_av_straddr(node.av, name.bytes, cut.bytes, &cut.length), cut.bytes);
    EXPECT(cut.length > 8 && strlen(cut.bytes) < 8);
    close_node(&node);
}

ALONE(a_table_gives_out_the_lowest_free_index) {
    struct node node = open_node((struct options){.av_type = FI_AV_TABLE});
    struct fid_ep *siblings[4];
    size_t length = name_of(node.ep).length;
    char *names = malloc(COUNT(siblings) * length);
    for (size_t i = 0; i < COUNT(siblings); i++) {
        siblings[i] = open_sibling(&node);
        EQUAL(name_of(siblings[i]).length, length);
        memcpy(names + i * length, name_of(siblings[i]).bytes, length);
    }
    EQUAL(fi_av_insert(node.av, names, COUNT(siblings), NULL, 0, NULL), COUNT(siblings));
    struct name found;
    for (size_t i = 0; i < COUNT(siblings); i++) {
        found.length = sizeof found.bytes;
        OK(fi_av_lookup(node.av, i, found.bytes, &found.length));
        EXPECT(found.length == length && !memcmp(found.bytes, names + i * length, length));
    }
    OK(fi_av_remove(node.av, (fi_addr_t[]){1, 2}, 2, 0));
    EQUAL(fi_av_lookup(node.av, 1, found.bytes, &found.length), -FI_EINVAL);
    EQUAL(fi_av_remove(node.av, (fi_addr_t[]){1}, 1, 0), -FI_EINVAL);
    EQUAL(fi_av_remove(node.av, (fi_addr_t[]){1000}, 1, 0), -FI_EINVAL);
    EQUAL(insert(&node, name_of(siblings[2])), 1);
    EQUAL(insert(&node, name_of(siblings[1])), 2);
    EQUAL(insert(&node, name_of(node.ep)), 4);

    // An index names the endpoint that has it now.
    char byte = 0;
    POST(&node, fi_recv(siblings[2], &byte, 1, NULL, FI_ADDR_UNSPEC, &byte));
    POST(&node, fi_inject(node.ep, "x", 1, 1));
    DONE(node.rx, &byte);
    for (size_t i = 0; i < COUNT(siblings); i++) OK(fi_close(&siblings[i]->fid));
    close_node(&node);
}

ALONE(a_bad_name_fails_by_itself) {
    struct node node = open_node((struct options){0});
    struct name name = name_of(node.ep);
    char *names = calloc(2, name.length);
    memcpy(names, name.bytes, name.length);
    fi_addr_t addresses[2] = {0};
    int errors[2] = {-1, 0};
    EQUAL(fi_av_insert(node.av, names, 2, addresses, FI_SYNC_ERR, errors), 1);
    EXPECT(addresses[0] != FI_ADDR_NOTAVAIL && !errors[0]);
    EXPECT(addresses[1] == FI_ADDR_NOTAVAIL && errors[1]);
    close_node(&node);
}

// Rank 0 sends a message. Returns its source, as rank 1 sees it.
static fi_addr_t source_of_a_message(const struct node *node, size_t size) {
    fi_addr_t source = 12345;
    if (rank == 0) send_pattern(node, size, 1);
    if (rank == 1) {
        POST(node, trecv_with(node, malloc(size), size, 1, NULL, 0));
        EQUAL(next_success(node->rx, &source, __FILE__, __LINE__).len, size);
    }
    meet(node);
    return source;
}

PAIR(a_source_is_known_only_while_it_is_in_the_vector) {
    for (size_t i = 0; i < COUNT(TYPES); i++) {
        struct node node = open_node((struct options){.caps = FI_SOURCE, .av_type = TYPES[i]});
        struct name name = swap_names(node.ep);
        insert(&node, name_of(node.ep));
        if (rank == 0) node.peer = insert(&node, name);
        for (int round = 0; round < 4; round++) {
            if (rank == 1 && round % 2) node.peer = insert(&node, name);
            if (rank == 1 && round == 2) {
                OK(fi_av_remove(node.av, &node.peer, 1, 0));
                node.peer = FI_ADDR_NOTAVAIL;
            }
            meet(&node);
            FOR_EACH_SIZE(size) {
                trying("%zu B, type %d, round %d", size, TYPES[i], round);
                fi_addr_t source = source_of_a_message(&node, size);
                if (rank == 1) EQUAL(source, node.peer);
            }
        }
        leave(&node);
    }
}

PAIR(a_message_that_comes_before_its_sender_is_inserted_matches_a_directed_receive) {
    struct node node = open_node((struct options){.caps = FI_DIRECTED_RECV});
    struct name name = swap_names(node.ep);
    char byte = 0;
    if (rank == 0) {
        node.peer = insert(&node, name);
        POST(&node, fi_tinject(node.ep, "x", 1, node.peer, 1));
    }
    flush_to_rank_1(&node);
    if (rank == 1) {
        POST(&node, fi_trecv(node.ep, &byte, 1, NULL, insert(&node, name), 1, 0, &byte));
        EXPECT(DONE(node.rx, &byte).len == 1 && byte == 'x');
    }
    leave(&node);
}

PAIR(peers_that_remove_each_other_can_insert_each_other_again) {
    for (size_t i = 0; i < COUNT(TYPES); i++) {
        struct node node = open_node((struct options){.av_type = TYPES[i]});
        struct name name = swap_names(node.ep);
        for (unsigned round = 0; round < 5; round++) {
            node.peer = insert(&node, name);
            for (int sender = 0; sender < 2; sender++)
                (rank == sender ? send_pattern : receive_pattern)(&node, LARGE, round);
            OK(fi_av_remove(node.av, &node.peer, 1, 0));
        }
        leave(&node);
    }
}

// As in a rank of a job that is all on one host.
static void be_launched_alone(const char *job_only) {
    OK(setenv("MPI_LOCALNRANKS", "1", true));
    OK(setenv("PMI_SIZE", "1", true));
    OK(setenv("FI_COREWIRE_JOB_ONLY", job_only, true));
}

PAIR(a_rank_of_a_job_on_one_host_reaches_an_endpoint_outside_it) {
    be_launched_alone("");
    struct node node = join((struct options){.caps = FI_REMOTE_COMM});
    (rank == 0 ? send_pattern : receive_pattern)(&node, SMALL, 1);
    leave(&node);
}

ALONE(a_job_that_keeps_to_its_one_host_is_not_offered_other_hosts) {
    be_launched_alone("1");
    for (int has_network = 0; has_network < 2; has_network++) {
        OK(setenv("COREWIRE_NETWORK", has_network ? "on" : "auto", true));
        struct fi_info *info;
        OK(fi_getinfo(API, NULL, NULL, 0, NULL, &info));
        EQUAL(info->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM),
              FI_LOCAL_COMM | (has_network ? FI_REMOTE_COMM : 0));
        fi_freeinfo(info);
    }
}
