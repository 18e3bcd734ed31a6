// Open MPI 5.0 does not install the three headers of its threads component, although others include them.
// This stands in for them, for an Open MPI that is built on POSIX threads.

#ifndef COREWIRE_OPENMPI_THREADS_5_H
#define COREWIRE_OPENMPI_THREADS_5_H

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;
typedef pthread_key_t opal_tsd_key_t;

#define opal_thread_internal_mutex_trylock pthread_mutex_trylock
#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock
#define opal_thread_internal_cond_signal pthread_cond_signal

static inline void opal_thread_yield(void) { sched_yield(); }

// Other headers name these, and no component calls them.
#define UNCALLED __attribute__((error("this is only a stand-in for Open MPI's function")))
UNCALLED int opal_thread_internal_mutex_init(opal_thread_internal_mutex_t *mutex, bool recursive);
UNCALLED void opal_thread_internal_mutex_destroy(opal_thread_internal_mutex_t *mutex);
UNCALLED int opal_thread_internal_cond_init(opal_thread_internal_cond_t *condition);
UNCALLED void opal_thread_internal_cond_destroy(opal_thread_internal_cond_t *condition);
UNCALLED int opal_tsd_get(opal_tsd_key_t key, void **value);

#endif
