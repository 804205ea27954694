#include "memo_cache.h"

#include "../arrays/kinds.h"
#include "memo.h"

enum {
    CAPACITY = 64,
    /* Making a memo costs more than a call. So once an op has made its fill of them, it
     * makes one only after this many calls on the full path. */
    CALLS_BETWEEN_MEMOS = 64,
    /* After this many misses in a row, an op searches no more until a shape comes back. */
    PATIENCE = 4,
    /* A call that the retired memo handles is cheap, so this many count as one on the full path. */
    ADAPTED_PER_CALL = 4,
    CACHE_LINES = 128,
};

typedef struct Lane {
    atomic_bool is_locked;
    int last; /* the place of the memo that was used last */
    Memo *expected;
    Memo *retired;         /* the last to lose its place. It handles shapes that no memo has. */
    const ArrayKind *kind; /* of the arrays whose shapes go into a key, besides NumPy's */
    int misses, count, oldest, attempts, calls_to_skip;
    unsigned adapted, misfits; /* calls that `retired` has handled, and its failures in a row */
    uint8_t next[CAPACITY];
    uint32_t keys[CAPACITY];
    Memo *memos[CAPACITY];
} Lane;

#ifdef Py_GIL_DISABLED
static int lane_number(void) {
    static atomic_uint threads;
    static _Thread_local int number = -1;
    return LIKELY(number >= 0) ? number : (number = (int)(threads++ % LANE_COUNT));
}
static bool try_lock(Lane *lane) {
    return !atomic_exchange_explicit(&lane->is_locked, true, memory_order_acquire);
}
#else
static int lane_number(void) { return 0; }
/* The GIL makes this safe, which saves a locked instruction. */
static bool try_lock(Lane *lane) {
    bool was_locked = atomic_load_explicit(&lane->is_locked, memory_order_relaxed);
    atomic_store_explicit(&lane->is_locked, true, memory_order_relaxed);
    return !was_locked;
}
#endif

static void unlock(Lane *lane) {
    atomic_store_explicit(&lane->is_locked, false, memory_order_release);
}

/* Equal for arguments that one memo takes. */
static uint64_t hash_of(const Lane *lane, PyObject *object) {
    if (PyArray_CheckExact(object)) {
        PyArrayObject *array = (PyArrayObject *)object;
        return hash_layout(PyArray_TYPE(array), PyArray_NDIM(array), numpy_shape(array));
    }
    if (PyFloat_CheckExact(object)) return 0;
    if (PyLong_CheckExact(object)) return PyLong_AsUnsignedLongLongMask(object);
    uint64_t hash = lane->kind && lane->kind->hash ? lane->kind->hash(object) : 0;
    return hash ? hash : (uintptr_t)object;
}

static uint32_t key_of(const Lane *lane, PyObject *const *given, Py_ssize_t count,
                       PyObject *keywords) {
    uint64_t key = (uint64_t)count;
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++, count++)
        key = hash_on(key, (uintptr_t)PyTuple_GET_ITEM(keywords, i));
    for (Py_ssize_t i = 0; i < count; i++) key = hash_on(key, hash_of(lane, given[i]));
    return (uint32_t)(key >> 32);
}

static int place_of(const Lane *lane, uint32_t key) {
    for (int place = 0; place < lane->count; place++)
        if (lane->keys[place] == key) return place;
    return -1;
}

static void note_use(Lane *lane, int place) {
    lane->last = place;
    lane->expected = lane->memos[lane->next[place]];
}

/* Returns a memo that matches, and expects it after the last one from now on. */
static NOINLINE FLATTEN Memo *search(Lane *lane, PyObject *const *given, Py_ssize_t count,
                                     PyObject *keywords) {
    int place = place_of(lane, key_of(lane, given, count, keywords));
    if (place < 0 || !memo_matches(lane->memos[place], given, count, keywords)) {
        lane->misses++;
        return NULL;
    }
    lane->misses = 0;
    lane->next[lane->last] = (uint8_t)place;
    return lane->memos[place];
}

/* A call that is due to be remembered is left to the full path. */
static NOINLINE FLATTEN PyObject *call_with_new_shapes(Lane *lane, PyObject *const *given,
                                                       Py_ssize_t count, PyObject *keywords) {
    if (!lane->calls_to_skip) return NULL;
    lane->misfits = memo_adapt(lane->retired, given, count, keywords) ? 0 : lane->misfits + 1;
    if (lane->misfits) return NULL;
    lane->calls_to_skip -= ++lane->adapted % ADAPTED_PER_CALL == 0;
    return memo_run(lane->retired, given);
}

FLATTEN PyObject *repeat_call(MemoCache *cache, PyObject *const *given, Py_ssize_t count,
                              PyObject *keywords) {
    Lane *lane = atomic_load_explicit(&cache->lanes[lane_number()], memory_order_acquire);
    if (!lane || !try_lock(lane)) return NULL;
    bool can_adapt = lane->retired && lane->misfits < PATIENCE;
    Memo *memo = UNLIKELY(lane->misses >= PATIENCE) && can_adapt ? NULL : lane->expected;
    if (memo && UNLIKELY(!memo_matches(memo, given, count, keywords)))
        memo = lane->misses < PATIENCE ? search(lane, given, count, keywords) : NULL;
    PyObject *result = NULL;
    if (LIKELY(memo)) {
        note_use(lane, lane->next[lane->last]);
        result = memo_run(memo, given);
    } else if (can_adapt) {
        result = call_with_new_shapes(lane, given, count, keywords);
    }
    unlock(lane);
    return result;
}

static COLD Lane *new_lane(_Atomic(Lane *) *place) {
    Lane *lane = aligned_allocate(CACHE_LINES, sizeof *lane), *none = NULL;
    if (!lane) return NULL;
    memset(lane, 0, sizeof *lane);
    if (!atomic_compare_exchange_strong(place, &none, lane)) aligned_free(lane);
    return *place;
}

static COLD void add(Lane *lane, Memo *memo, uint32_t key) {
    int place = place_of(lane, key);
    if (place >= 0)
        lane->misses = 0;
    else
        place =
            lane->count < CAPACITY ? lane->count++ : (lane->oldest = (lane->oldest + 1) % CAPACITY);
    Memo *old = lane->memos[place];
    lane->memos[place] = memo;
    lane->keys[place] = key;
    lane->next[place] = lane->next[lane->last] = (uint8_t)place;
    note_use(lane, place);
    if (!old) return;
    Memo *unneeded = lane->retired;
    lane->retired = old;
    lane->misfits = 0;
    memo_free(unneeded);
}

void remember_call(MemoCache *cache, const Frame *frame, PyObject *const *given, Py_ssize_t count,
                   PyObject *keywords) {
    _Atomic(Lane *) *place = &cache->lanes[lane_number()];
    Lane *lane = atomic_load_explicit(place, memory_order_acquire);
    if ((!lane && !(lane = new_lane(place))) || !try_lock(lane)) return;
    if (lane->calls_to_skip-- == 0) {
        lane->calls_to_skip =
            lane->attempts < CAPACITY ? (lane->attempts++, 0) : CALLS_BETWEEN_MEMOS;
        Memo *memo = memo_make(frame, count, keywords);
        if (memo && frame->check.first->kind != &numpy_kind) lane->kind = frame->check.first->kind;
        if (memo) add(lane, memo, key_of(lane, given, count, keywords));
    }
    unlock(lane);
}

void forget_calls(MemoCache *cache) {
    for (int i = 0; i < LANE_COUNT; i++) {
        Lane *lane = cache->lanes[i];
        for (int place = 0; lane && place < lane->count; place++) memo_free(lane->memos[place]);
        if (lane) memo_free(lane->retired);
        aligned_free(lane);
    }
}
