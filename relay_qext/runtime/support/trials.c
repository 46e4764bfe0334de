/* Whether a small model is faster on the pool or on the caller's thread alone. That depends on how far apart the cores
 * are and on how often the model is called, so it is measured: now and then, a few runs try the other way. */

#define TRIAL_RUNS 4
#define TRIAL_NANOSECONDS 500000 /* long enough for the workers to wake */
#define STAY_FACTOR 64           /* so trials take at most a 64th of the time */
#define LONGEST_STAY_NANOSECONDS 1000000000
#define LONGEST_TRIED_NANOSECONDS 2000000 /* of all threads together: a larger model is never tried on one */

/* A phase is either a trial, or the stay with its winner. Durations are those of runs, in nanoseconds. */
typedef struct {
    int is_alone, is_trial, runs;
    int64_t spent, stay, previous, rival;
} Trials;

static void record_run(Trials *trials, int64_t duration, int threads) {
    int64_t typical = duration < trials->previous ? duration : trials->previous; /* one run may be interrupted */
    trials->previous = duration;
    trials->spent += duration;
    if (trials->runs < TRIAL_RUNS) trials->runs++;
    if (trials->runs < TRIAL_RUNS || trials->spent < TRIAL_NANOSECONDS + trials->stay) return;
    if (trials->is_trial) {
        int64_t stay = STAY_FACTOR * trials->spent;
        trials->stay = stay < LONGEST_STAY_NANOSECONDS ? stay : LONGEST_STAY_NANOSECONDS;
        trials->is_alone ^= typical > trials->rival;
        trials->is_trial = 0;
    } else if (trials->is_alone || typical * threads < LONGEST_TRIED_NANOSECONDS) {
        trials->rival = typical, trials->stay = 0;
        trials->is_alone ^= 1;
        trials->is_trial = 1;
    }
    trials->runs = 0, trials->spent = 0;
}
