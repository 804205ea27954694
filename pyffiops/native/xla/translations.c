#include "translations.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../platforms/compiler.h"
#include "handler.h"

enum { BUCKETS = 1024 };

typedef struct Translation {
    struct Translation *next;
    const int64_t *answer;
    size_t count;
    int64_t question[]; /* as `decode` in pyffiops/frameworks/jax/encoding.py reads it */
} Translation;

/* Entries are only ever put in front, so readers need no lock. */
static _Atomic(Translation *) buckets[BUCKETS];
static _Atomic(PfoXlaTranslator) translator;
static atomic_int translating;

bool pfo_xla_set_translator(PfoXlaTranslator function) {
    atomic_store(&translator, function);
    return atomic_load(&translating) > 0;
}

static const int64_t *translate(const Translation *asked, char *message, size_t size) {
    atomic_fetch_add(&translating, 1);
    PfoXlaTranslator function = atomic_load(&translator);
    const int64_t *answer =
        function ? function(asked->question, asked->count, message, size) : NULL;
    atomic_fetch_sub(&translating, 1);
    if (!function) snprintf(message, size, "Python is exiting, and cannot check this program.");
    return answer;
}

/* Appends to a question, or only counts when it is NULL. */
static size_t put(int64_t *question, size_t count, const void *words, size_t added) {
    if (question && added) memcpy(question + count, words, added * sizeof *question);
    return count + added;
}

static size_t put_shapes(int64_t *question, size_t count, const XlaBuffers *buffers) {
    count = put(question, count, &buffers->count, 1);
    for (int64_t i = 0; i < buffers->count; i++) {
        count = put(question, count, &buffers->items[i]->ndim, 1);
        count = put(question, count, buffers->items[i]->shape, (size_t)buffers->items[i]->ndim);
    }
    return count;
}

static size_t ask(int64_t *question, const XlaFrame *frame, int64_t device, const XlaArray *call) {
    size_t count = put_shapes(question, put(question, 0, &device, 1), &frame->inputs);
    return put(question, put_shapes(question, count, &frame->outputs), call->data, call->count);
}

static _Atomic(Translation *) *bucket_of(const Translation *asked) {
    uint64_t hash = 0;
    for (size_t i = 0; i < asked->count; i++) hash = hash * 31 + (uint64_t)asked->question[i];
    return &buckets[(hash ^ (hash >> 32)) % BUCKETS];
}

NOINLINE const int64_t *xla_translate(const XlaFrame *frame, int device, const XlaArray *call,
                                      char *message, size_t message_size) {
    size_t bytes = ask(NULL, frame, device, call) * sizeof(int64_t);
    Translation *asked = malloc(sizeof *asked + bytes);
    if (!asked) {
        snprintf(message, message_size, "pyffiops ran out of memory.");
        return NULL;
    }
    asked->count = ask(asked->question, frame, device, call);
    _Atomic(Translation *) *bucket = bucket_of(asked);
    asked->next = atomic_load(bucket);
    for (const Translation *known = asked->next; known; known = known->next) {
        if (known->count == asked->count && memcmp(known->question, asked->question, bytes) == 0) {
            free(asked);
            return known->answer;
        }
    }
    asked->answer = translate(asked, message, message_size);
    if (!asked->answer) {
        free(asked);
        return NULL;
    }
    while (!atomic_compare_exchange_weak(bucket, &asked->next, asked)) continue;
    return asked->answer;
}
