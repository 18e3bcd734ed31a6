// Open MPI 5.0 does not install the three headers of its threads component, although btl.h includes them.
// This stands in for them, so that the others compile. The component itself uses nothing that they declare.

#ifndef BTL_COREWIRE_THREADS_5_H
#define BTL_COREWIRE_THREADS_5_H

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;
typedef pthread_key_t opal_tsd_key_t;

#define STAND_IN __attribute__((error("this is only a stand-in for Open MPI's function")))
STAND_IN int opal_thread_internal_mutex_trylock(opal_thread_internal_mutex_t *mutex);
STAND_IN void opal_thread_internal_mutex_lock(opal_thread_internal_mutex_t *mutex);
STAND_IN void opal_thread_internal_mutex_unlock(opal_thread_internal_mutex_t *mutex);
STAND_IN int opal_thread_internal_mutex_init(opal_thread_internal_mutex_t *mutex, bool recursive);
STAND_IN void opal_thread_internal_mutex_destroy(opal_thread_internal_mutex_t *mutex);
STAND_IN int opal_thread_internal_cond_init(opal_thread_internal_cond_t *condition);
STAND_IN void opal_thread_internal_cond_signal(opal_thread_internal_cond_t *condition);
STAND_IN void opal_thread_internal_cond_destroy(opal_thread_internal_cond_t *condition);
STAND_IN int opal_tsd_get(opal_tsd_key_t key, void **value);

static inline void opal_thread_yield(void) { sched_yield(); }

#endif
