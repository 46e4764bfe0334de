/* The thread pool. Each loaded model has its own copy of this library, and so its own pool.
 *
 * A parallel loop is cut into one task for each thread. Thread i takes task i if it can, so that a tile stays on one
 * core from layer to layer, and the caller takes whatever nobody has begun. Workers start at the first loop, inherit
 * the caller's affinity, and sleep when there has been no loop for a moment.
 */

#define MOST_THREADS 64
#define SPIN_NANOSECONDS 200000 /* longer than the serial work between two parallel loops usually is */

/* On a busy computer a worker may lose its core in the middle of a task, and hold up the loop for a whole time slice.
 * So a loop that took longer than it would have on one thread makes the next ones run on one, for this many times the
 * loss. That bounds the share of time that is lost. */
#define REST_FACTOR 16
#define LONGEST_REST_NANOSECONDS 250000000
#define HARMLESS_NANOSECONDS 50000 /* a worker that has just woken may be this late */

/* TVM's interface to a parallel loop: task(index, &environment, data) runs its share of `task_count`. */
typedef struct {
    void *barrier;
    int32_t task_count;
} Environment;
typedef int (*Task)(int, Environment *, void *);

enum { DONE, OFFERED, TAKEN };

/* All that a worker needs lies in one cache line, since each line takes up to 100 ns to change cores. */
typedef struct {
    _Alignas(64) atomic_int state; /* whoever changes it from OFFERED to TAKEN runs the task */
    Task task;
    void *data;
    Environment environment;
    pthread_t thread;
} Share;

static struct {
    atomic_int wanted_threads;
    atomic_flag is_in_use; /* its holder alone touches the next two fields */
    int workers;
    int64_t rest_until;

    _Alignas(64) atomic_int sleepers, is_stopping;
    pthread_mutex_t lock;
    pthread_cond_t offer;
    Share shares[MOST_THREADS]; /* the first is the caller's */
} pool = {.wanted_threads = 1,
          .is_in_use = ATOMIC_FLAG_INIT,
          .lock = PTHREAD_MUTEX_INITIALIZER,
          .offer = PTHREAD_COND_INITIALIZER};

static _Thread_local int works_alone; /* whether this thread's run leaves the pool unused */

static void spin(unsigned round) {
    if (round % 64 == 63) sched_yield(); /* in case the awaited thread needs this core */
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void run_if_offered(int index) {
    Share *share = &pool.shares[index];
    int expected = OFFERED;
    if (atomic_load(&share->state) == OFFERED && atomic_compare_exchange_strong(&share->state, &expected, TAKEN)) {
        share->task(index, &share->environment, share->data);
        atomic_store(&share->state, DONE);
    }
}

static int has_news(Share *share) { return atomic_load(&share->state) == OFFERED || atomic_load(&pool.is_stopping); }

static void await_news(Share *share) {
    int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned round = 0; round % 64 || nanoseconds() < deadline; round++) {
        if (has_news(share)) return;
        spin(round);
    }
    /* The caller offers and then looks for sleepers, and this counts itself and then looks for offers: one sees both. */
    pthread_mutex_lock(&pool.lock);
    atomic_fetch_add(&pool.sleepers, 1);
    if (!has_news(share)) pthread_cond_wait(&pool.offer, &pool.lock);
    atomic_fetch_sub(&pool.sleepers, 1);
    pthread_mutex_unlock(&pool.lock);
}

static void *work(void *argument) {
    Share *share = argument;
    while (!atomic_load(&pool.is_stopping)) {
        await_news(share);
        run_if_offered((int)(share - pool.shares));
    }
    return NULL;
}

static void wake_workers(void) {
    pthread_mutex_lock(&pool.lock);
    pthread_cond_broadcast(&pool.offer);
    pthread_mutex_unlock(&pool.lock);
}

/* Workers block every signal, which belongs to the program's own threads. If one cannot start, the pool is smaller. */
static void start_workers(void) {
    sigset_t all, before;
    pthread_attr_t attributes;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    while (pool.workers + 1 < pool.wanted_threads) {
        Share *share = &pool.shares[pool.workers + 1];
        if (pthread_create(&share->thread, &attributes, work, share)) pool.wanted_threads = pool.workers + 1;
        else pool.workers++;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void share_out(Task task, void *data) {
    int tasks = pool.workers + 1;
    Environment environment = {NULL, tasks};
    for (int index = 1; index < tasks; index++) {
        Share *share = &pool.shares[index];
        share->task = task, share->data = data, share->environment = environment;
        atomic_store(&share->state, OFFERED);
    }
    if (atomic_load(&pool.sleepers)) wake_workers();

    /* Waking is not counted as a loss, or the rest would put the workers to sleep and so cause the next one. */
    int64_t start = nanoseconds();
    task(0, &environment, data);
    int64_t serial_estimate = (nanoseconds() - start) * tasks;
    for (int index = 1; index < tasks; index++) run_if_offered(index);
    for (int index = 1; index < tasks; index++)
        for (unsigned round = 0; atomic_load(&pool.shares[index].state) != DONE; round++) spin(round);

    int64_t end = nanoseconds(), loss = end - start - serial_estimate;
    if (loss > HARMLESS_NANOSECONDS + serial_estimate / 4) {
        int64_t rest = loss * REST_FACTOR;
        pool.rest_until = end + (rest < LONGEST_REST_NANOSECONDS ? rest : LONGEST_REST_NANOSECONDS);
    }
}

/* While one run has the pool, any other that overlaps it works alone. */
static int launch(Task task, void *data, int requested_tasks) {
    int is_done = 0;
    (void)requested_tasks;
    if (pool.wanted_threads > 1 && !works_alone && !atomic_flag_test_and_set(&pool.is_in_use)) {
        if (pool.workers + 1 < pool.wanted_threads) start_workers();
        is_done = nanoseconds() >= pool.rest_until;
        if (is_done) share_out(task, data);
        atomic_flag_clear(&pool.is_in_use);
    }
    Environment alone = {NULL, 1};
    return is_done ? 0 : task(0, &alone, data);
}

/* The generated code calls through this pointer. An RPC server overwrites it with its own pool's function. */
EXPORTED int (*__TVMBackendParallelLaunch)(Task, void *, int) = launch;

/* Only the thread that called fork lives on in the child, which starts new workers when it needs them. */
static void forget_workers(void) {
    pool.workers = 0;
    atomic_store(&pool.sleepers, 0);
    for (int index = 0; index < MOST_THREADS; index++) atomic_store(&pool.shares[index].state, DONE);
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.offer, NULL);
    atomic_flag_clear(&pool.is_in_use);
}

/* Call it once, before the first run. */
EXPORTED void qext_set_threads(int32_t count) {
    pool.wanted_threads = count < MOST_THREADS ? count : MOST_THREADS;
    pthread_atfork(NULL, NULL, forget_workers);
}

/* Call it after the last run, before the library is unloaded. */
EXPORTED void qext_stop_threads(void) {
    atomic_store(&pool.is_stopping, 1);
    wake_workers();
    for (; pool.workers; pool.workers--) pthread_join(pool.shares[pool.workers].thread, NULL);
}
