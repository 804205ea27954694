#include "claims.h"

enum { MILLISECONDS_BETWEEN_SIGNALS = 50 };

static Mutex all_lock = MUTEX_INITIALIZER;
static Queue all = {.next = &all, .previous = &all};

void queue_begin(Queue *queue) {
    *queue = (Queue){.lock = MUTEX_INITIALIZER, .changed = CONDITION_INITIALIZER, .previous = &all};
    mutex_lock(&all_lock);
    queue->next = all.next;
    queue->next->previous = all.next = queue;
    mutex_unlock(&all_lock);
}

void queue_end(Queue *queue) {
    mutex_lock(&all_lock);
    queue->previous->next = queue->next;
    queue->next->previous = queue->previous;
    mutex_unlock(&all_lock);
    free(queue->spare);
}

static Answer answer_for(const Claim *claim) {
    bool is_earlier = true, is_held = false, is_awaited = false, is_nested = false;
    for (const Claim *other = claim->queue->first; other; other = other->next) {
        is_earlier &= other != claim;
        if (other == claim || other->state == PAUSED) continue;
        bool conflicts = claim->writes || other->writes;
        if (other->thread == claim->thread) {
            if (conflicts) return HELD_BY_ITSELF;
            is_nested = true; /* so whoever waits is waiting for this thread */
        }
        is_held |= conflicts && other->state == TAKEN;
        is_awaited |= conflicts && other->state == WAITING && is_earlier;
    }
    if (is_held) return is_finalizing() ? HELD_AT_EXIT : BUSY;
    return is_awaited && !is_nested && !is_finalizing() ? BUSY : GRANTED;
}

static Answer try_under_lock(Claim *claim) {
    bool is_alone = claim->queue->first == claim && !claim->next;
    Answer answer = LIKELY(is_alone) ? GRANTED : answer_for(claim);
    claim->state = answer == GRANTED ? TAKEN : WAITING;
    return answer;
}

Claim *claim_new(Queue *queue, bool writes, Answer *answer) {
    mutex_lock(&queue->lock);
    Claim *claim = queue->spare ? queue->spare : malloc(sizeof *claim), **link = &queue->first;
    if (claim) {
        queue->spare = NULL;
        *claim = (Claim){NULL, queue, PyThread_get_thread_ident(), writes, false, PAUSED};
        while (*link) link = &(*link)->next;
        *link = claim;
        *answer = try_under_lock(claim);
    }
    mutex_unlock(&queue->lock);
    if (!claim) PyErr_NoMemory();
    return claim;
}

Answer claim_try(Claim *claim) {
    mutex_lock(&claim->queue->lock);
    Answer answer = try_under_lock(claim);
    mutex_unlock(&claim->queue->lock);
    return answer;
}

void claim_wait(Claim *claim) {
    Queue *queue = claim->queue;
    PyThreadState *thread = PyEval_SaveThread();
    mutex_lock(&queue->lock);
    if (answer_for(claim) == BUSY)
        condition_wait_for(&queue->changed, &queue->lock, MILLISECONDS_BETWEEN_SIGNALS);
    mutex_unlock(&queue->lock);
    restore_thread(thread);
}

void claim_pause(Claim *claim) {
    mutex_lock(&claim->queue->lock);
    claim->state = PAUSED;
    mutex_unlock(&claim->queue->lock);
}

void claim_end(Claim *claim) {
    Queue *queue = claim->queue;
    mutex_lock(&queue->lock);
    Claim **link = &queue->first, *unneeded = queue->spare;
    while (*link != claim) link = &(*link)->next;
    *link = claim->next;
    queue->spare = claim;
    if (queue->first) condition_broadcast(&queue->changed);
    mutex_unlock(&queue->lock);
    if (unneeded) free(unneeded);
}

static void before_fork(void) { mutex_lock(&all_lock); }
static void in_parent(void) { mutex_unlock(&all_lock); }

/* Drops the claims of the threads that the child does not have. */
static void in_child(void) {
    for (Queue *queue = all.next; queue != &all; queue = queue->next) {
        if (!queue->first) continue;
        queue->lock = (Mutex)MUTEX_INITIALIZER;
        queue->changed = (ConditionVariable)CONDITION_INITIALIZER;
        for (Claim **link = &queue->first, *claim; (claim = *link);) {
            if (claim->thread == PyThread_get_thread_ident()) {
                link = &claim->next;
                continue;
            }
            queue->is_torn |= claim->has_begun_writing;
            *link = claim->next;
            free(claim);
        }
    }
    mutex_unlock(&all_lock);
}

void claims_install(void) { on_fork(before_fork, in_parent, in_child); }
