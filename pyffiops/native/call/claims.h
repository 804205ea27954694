/* Who may use an object now: any number of readers or one writer, in the order that they asked.
 *
 * It differs from a system's read-write lock in that Ctrl-C ends a wait, and that nobody waits for
 * a thread that is gone, as all others are in a forked child and once Python is exiting. */
#ifndef PFO_CLAIMS_H
#define PFO_CLAIMS_H

#include "../python/callbacks.h"

/* Changed only by a thread that has the GIL, so that os.fork never finds it half changed. */
typedef struct Queue {
    Mutex lock;
    ConditionVariable changed;
    struct Claim *first, *spare;
    bool is_torn;                  /* a thread was writing when this process was forked */
    struct Queue *next, *previous; /* among all queues */
} Queue;

/* PAUSED keeps its place but holds nobody up. */
typedef enum { PAUSED, WAITING, TAKEN } ClaimState;

/* On the heap, since Python may end a daemon thread, and so its stack, at exit. */
typedef struct Claim {
    struct Claim *next;
    Queue *queue;
    unsigned long thread;
    bool writes, has_begun_writing;
    ClaimState state;
} Claim;

typedef enum {
    GRANTED,
    BUSY,           /* another thread will give it up */
    HELD_BY_ITSELF, /* this thread is inside a call that has it */
    HELD_AT_EXIT,   /* by a daemon thread, which Python will not run again */
} Answer;

void claims_install(void);
void queue_begin(Queue *queue);
void queue_end(Queue *queue);

/* Joins the queue, and sets `*answer` as claim_try would. Returns NULL with an error set. */
Claim *claim_new(Queue *queue, bool writes, Answer *answer);
Answer claim_try(Claim *claim);

/* Waits without the GIL for a claim's turn, but only briefly, so that signals get handled. */
void claim_wait(Claim *claim);
void claim_pause(Claim *claim);
void claim_end(Claim *claim);

#endif
