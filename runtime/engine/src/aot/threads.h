#ifndef XLIFT_THREADS_DEFINED
#define XLIFT_THREADS_DEFINED

/* Does items begin to end - 1. No two threads may be in a task with the same worker at once. */
typedef void (*xlift_task)(void *data, size_t begin, size_t end, size_t worker);

/* The threads that a run may use. parallel_for calls task on disjoint ranges that cover 0 to count - 1,
 * each with a worker below workers, and returns when they have all returned. */
typedef struct xlift_threads {
  void *context;
  size_t workers;
  void (*parallel_for)(void *context, xlift_task task, void *data, size_t count);
} xlift_threads;

#endif

#if !defined(XLIFT_POOL_DEFINED) && !defined(XLIFT_NO_POOL)
#define XLIFT_POOL_DEFINED

/* A ready pool, which any number of models can share:
 *
 *   xlift_threads *threads = xlift_pool_new(0);    one worker for each core, or null if memory runs out
 *   xlift_pool_free(threads);
 *
 * The caller is worker 0. While the pool serves one run, any other does its work on its own thread.
 * Define XLIFT_NO_POOL to leave it out. */

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct xlift_pool xlift_pool;

typedef struct xlift_worker {
  uint64_t range; /* The items that are left of its share: begin in the low half, end in the high. */
  xlift_pool *pool;
  pthread_t thread;
  char apart[128]; /* Keeps each range in a cache line of its own. */
} xlift_worker;

struct xlift_pool {
  xlift_threads threads;
  xlift_worker *workers;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  size_t sleepers;
  int busy, closing;
  /* The job. A thread may read it only while it has claimed items that are not finished. */
  xlift_task task;
  void *data;
  size_t first, count, finished;
};

/* Claims and does items until none are left: its own from the front, then others' from the back. */
static inline void xlift_pool_work(xlift_pool *pool, size_t worker) {
  size_t workers = pool->threads.workers, done = 0, turn;
  for (turn = 0; turn < workers; turn++) {
    uint64_t *range = &pool->workers[(worker + turn) % workers].range, least = 1;
    for (;;) {
      uint64_t seen = __atomic_load_n(range, __ATOMIC_RELAXED);
      uint64_t begin = seen & UINT32_MAX, end = seen >> 32, items = (end - begin) * 3 / 4;
      if (begin == end) break;
      if (items < least) items = least < end - begin ? least : end - begin;
      if (!__atomic_compare_exchange_n(range, &seen, turn ? seen - (items << 32) : seen + items, 0,
                                       __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
        continue;
      begin = pool->first + (turn ? end - items : begin);
      pool->task(pool->data, begin, begin + items, worker);
      least = pool->count / workers / 8 + 1;
      done += items;
    }
  }
  if (done) __atomic_fetch_add(&pool->finished, done, __ATOMIC_RELEASE);
}

static inline int xlift_pool_has_work(xlift_worker *worker) {
  uint64_t range = __atomic_load_n(&worker->range, __ATOMIC_SEQ_CST);
  return (range & UINT32_MAX) != range >> 32;
}

/* One turn of a wait. After the first few, it lets another thread have the core. */
static inline void xlift_pool_relax(unsigned turns) {
  if (turns > 256) sched_yield();
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

static inline void *xlift_pool_serve(void *self) {
  xlift_worker *worker = (xlift_worker *)self;
  xlift_pool *pool = worker->pool;
  int closing = 0;
  while (!closing) {
    unsigned turns;
    for (turns = 0; turns < 2048; turns++) {
      if (xlift_pool_has_work(worker)) {
        xlift_pool_work(pool, (size_t)(worker - pool->workers));
        turns = 0;
      }
      xlift_pool_relax(turns);
    }
    pthread_mutex_lock(&pool->lock);
    __atomic_fetch_add(&pool->sleepers, 1, __ATOMIC_SEQ_CST);
    if (!pool->closing && !xlift_pool_has_work(worker)) pthread_cond_wait(&pool->wake, &pool->lock);
    __atomic_fetch_sub(&pool->sleepers, 1, __ATOMIC_SEQ_CST);
    closing = pool->closing;
    pthread_mutex_unlock(&pool->lock);
  }
  return NULL;
}

static inline void xlift_pool_wake(xlift_pool *pool, int closing) {
  pthread_mutex_lock(&pool->lock);
  pool->closing = closing;
  pthread_cond_broadcast(&pool->wake);
  pthread_mutex_unlock(&pool->lock);
}

static inline void xlift_pool_for(void *context, xlift_task task, void *data, size_t count) {
  xlift_pool *pool = (xlift_pool *)context;
  size_t workers = pool->threads.workers, first, worker;
  if (__atomic_exchange_n(&pool->busy, 1, __ATOMIC_ACQUIRE)) {
    task(data, 0, count, 0);
    return;
  }
  for (first = 0; first < count; first += pool->count) {
    uint64_t items = count - first < UINT32_MAX ? count - first : UINT32_MAX;
    unsigned turns = 0;
    pool->task = task;
    pool->data = data;
    pool->first = first;
    pool->count = items;
    __atomic_store_n(&pool->finished, 0, __ATOMIC_RELAXED);
    for (worker = workers; worker-- > 0;) {
      uint64_t begin = items * worker / workers, end = items * (worker + 1) / workers;
      __atomic_store_n(&pool->workers[worker].range, begin | end << 32, __ATOMIC_SEQ_CST);
    }
    if (__atomic_load_n(&pool->sleepers, __ATOMIC_SEQ_CST)) xlift_pool_wake(pool, 0);
    xlift_pool_work(pool, 0);
    while (__atomic_load_n(&pool->finished, __ATOMIC_ACQUIRE) != items) xlift_pool_relax(turns++);
  }
  __atomic_store_n(&pool->busy, 0, __ATOMIC_RELEASE);
}

/* Stops the threads. No run may be using them. */
static inline void xlift_pool_free(xlift_threads *threads) {
  xlift_pool *pool = threads ? (xlift_pool *)threads->context : NULL;
  size_t worker;
  if (!pool) return;
  xlift_pool_wake(pool, 1);
  for (worker = 1; worker < threads->workers; worker++) pthread_join(pool->workers[worker].thread, NULL);
  pthread_cond_destroy(&pool->wake);
  pthread_mutex_destroy(&pool->lock);
  free(pool->workers);
  free(pool);
}

/* Starts a pool of at most this many workers. With 0 it has one for each core. */
static inline xlift_threads *xlift_pool_new(size_t workers) {
  xlift_pool *pool = (xlift_pool *)calloc(1, sizeof *pool);
  long cores = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef CPU_COUNT
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  if (!workers) workers = cores > 0 ? (size_t)cores : 1;
  if (!pool || !(pool->workers = (xlift_worker *)calloc(workers, sizeof *pool->workers))) {
    free(pool);
    return NULL;
  }
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->wake, NULL);
  pool->threads.context = pool;
  pool->threads.parallel_for = xlift_pool_for;
  for (pool->threads.workers = 1; pool->threads.workers < workers; pool->threads.workers++) {
    xlift_worker *worker = &pool->workers[pool->threads.workers];
    worker->pool = pool;
    if (pthread_create(&worker->thread, NULL, xlift_pool_serve, worker)) break;
  }
  return &pool->threads;
}

#endif
