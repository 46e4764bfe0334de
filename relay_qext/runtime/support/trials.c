/* Whether a small model is faster on the pool or on the caller's thread alone. That depends on how far apart the cores
 * are and on how often the model is called, so it is measured: now and then, a few runs try the other way. */

#define TRIAL_RUNS 4
#define TRIAL_NANOSECONDS 500000 /* long enough for the workers to wake */
#define STAY_FACTOR 64           /* so trials take at most a 64th of the time */
#define LONGEST_STAY_NANOSECONDS 1000000000
#define LONGEST_TRIED_NANOSECONDS 2000000 /* of all threads together: a larger model is never tried on one */

/* One way is timed, and then the other, which is the trial. The stay with the winner is counted in runs, since reading
 * the clock would itself slow the smallest models. Durations are in nanoseconds. */
typedef struct {
    int is_alone, is_trial, runs;
    int64_t spent, untimed_runs, previous, rival;
} Trials;

/* Call it before each run. A run that is timed goes to `record_run`. */
static int times_next_run(Trials *trials) {
    if (!trials->untimed_runs) return 1;
    trials->untimed_runs--;
    return 0;
}

static void record_run(Trials *trials, int64_t duration, int threads) {
    int64_t typical = duration < trials->previous ? duration : trials->previous; /* one run may be interrupted */
    trials->previous = duration;
    trials->spent += duration;
    if (trials->runs < TRIAL_RUNS) trials->runs++;
    if (trials->runs < TRIAL_RUNS || trials->spent < TRIAL_NANOSECONDS) return;
    if (trials->is_trial) {
        int64_t stay = STAY_FACTOR * trials->spent, best = typical < trials->rival ? typical : trials->rival;
        trials->untimed_runs = (stay < LONGEST_STAY_NANOSECONDS ? stay : LONGEST_STAY_NANOSECONDS) / (best + 1);
        trials->is_alone ^= typical > trials->rival;
        trials->is_trial = 0;
    } else if (trials->is_alone || typical * threads < LONGEST_TRIED_NANOSECONDS) {
        trials->rival = typical;
        trials->is_alone ^= 1;
        trials->is_trial = 1;
    }
    trials->runs = 0, trials->spent = 0;
}
