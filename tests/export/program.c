/* Uses three exported libraries at once, as a person would. It is valid as C and as C++. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "language_ops.h"
#include "text_ops.h"
#include "wide_ops.h"

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define REFUSED(call, status, library, words)                                                      \
    (REQUIRE((call) == (status)), REQUIRE(strstr(library##_ops_error(), words)))

enum { THREADS = 4, ROUNDS = 200 };

static DLTensor floats(float *data, int ndim, int64_t *shape) {
    DLTensor tensor = {data, {kDLCPU, 0}, ndim, {kDLFloat, 32, 1}, shape, NULL, 0};
    return tensor;
}

static const float *elements(const DLTensor *tensor) { return (const float *)tensor->data; }

static void layouts(void) {
    float data[] = {0, 1, 2, 3, 4, 5, 6, 7};
    int64_t three = 3, backwards = -2, zero = 0;
    DLTensor x = floats(data, 1, &three), y = x, *result = NULL;
    x.byte_offset = 4;                          /* 1 2 3 */
    y.byte_offset = 28, y.strides = &backwards; /* 7 5 3 */
    REQUIRE(language_ops_axpy(&x, &y, 10, &result, NULL) == PFO_STATUS_OK);
    REQUIRE(elements(result)[0] == 17 && elements(result)[2] == 33 && result->strides[0] == 1);

    /* An output from an earlier call is written again, and so is one that overlaps an input. */
    DLTensor *same = result, shifted = floats(data + 2, 1, &three), *place = &shifted;
    REQUIRE(language_ops_axpy(&x, &x, 1, &result, NULL) == PFO_STATUS_OK && result == same);
    REQUIRE(elements(result)[2] == 6);
    language_ops_free_tensor(result, NULL);
    REQUIRE(language_ops_reverse(&x, &place, NULL) == PFO_STATUS_OK);
    REQUIRE(data[2] == 3 && data[3] == 2 && data[4] == 1);

    REFUSED(language_ops_swap(&x, &shifted, NULL), PFO_STATUS_VALUE_ERROR, language,
            "language.swap(): a and b are both written");
    shifted.strides = &zero;
    REFUSED(language_ops_swap(&shifted, &y, NULL), 2, language, "may overlap each other");
    REFUSED(language_ops_reverse(&x, &place, NULL), 2, language, "must be dense");
}

/* What a call is given must count, however like it an earlier call was. */
static void repeated_calls(void) {
    enum { SIZE = 2048, BYTES = SIZE * sizeof(float) };
    int file = memfd_create("twice", 0);
    REQUIRE(ftruncate(file, BYTES) == 0);
    float *first = (float *)mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    float *second = (float *)mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    float *apart = (float *)malloc(BYTES + 1), *targets[] = {apart, apart, first, second};
    for (int64_t size = 4; size <= SIZE; size *= SIZE / 4) {
        DLTensor x = floats(first, 1, &size), y = x, *place = &y;
        for (int round = 0; round < 4; round++) {
            for (int i = 0; i < size; i++) first[i] = (float)i;
            y.data = targets[round];
            REQUIRE(language_ops_reverse(&x, &place, NULL) == PFO_STATUS_OK);
            REQUIRE(elements(&y)[0] == size - 1 && elements(&y)[size - 1] == 0);
        }
        REFUSED(language_ops_swap(&x, &y, NULL), 2, language, "both written");
        y.data = apart;
        for (int alpha = 1; alpha < 4; alpha++) {
            REQUIRE(language_ops_axpy(&x, &x, alpha, &place, NULL) == PFO_STATUS_OK);
            REQUIRE(apart[0] == (alpha + 1) * first[0]);
        }
        y.byte_offset = 1;
        REFUSED(language_ops_axpy(&x, &x, 1, &place, NULL), 2, language, "aligned");
        x.data = NULL, y.byte_offset = 0;
        REFUSED(language_ops_axpy(&x, &x, 1, &place, NULL), 2, language, "no memory");
    }
    free(apart);
}

static void bad_arguments(void) {
    float data[4] = {0};
    int64_t four = 4, negative = -1;
    DLTensor good = floats(data, 1, &four), bad[6], *result = NULL;
    for (int i = 0; i < 6; i++) bad[i] = good;
    bad[0].data = NULL;
    bad[1].shape = NULL;
    bad[2].shape = &negative;
    bad[3].ndim = -1;
    bad[4].dtype.lanes = 2, bad[4].dtype.bits = 16;
    bad[5].device.device_type = kDLCUDA;
    for (int i = 0; i < 6; i++)
        REFUSED(language_ops_axpy(&good, &bad[i], 1, &result, NULL), 2, language, " y ");
    REFUSED(language_ops_axpy(&good, NULL, 1, &result, NULL), 2, language, "y is missing");
    REFUSED(language_ops_axpy(&good, &good, 1, NULL, NULL), 2, language, "result is missing");
    REFUSED(language_ops_reverse(&good, &result, data), 2, language, "stream was given");
    REFUSED(language_ops_throws("runtime", NULL, NULL), 1, language, "out of range");
    REFUSED(language_ops_throws("\xff", NULL, NULL), 2, language, "UTF-8");
    REFUSED(language_ops_set_num_threads(0), 2, language, "between 1 and");
    REQUIRE(result == NULL);
}

static void made_outputs(void) {
    float data[] = {0, 5, 0, 7};
    int64_t four = 4;
    DLTensor x = floats(data, 1, &four), *at = NULL, *values = NULL;
    const char *faults[] = {"never", "twice", "rank", "thread", "unequal", "throw", "negative"};
    for (int i = 0; i < 7; i++)
        REQUIRE(wide_ops_nonzero(&x, faults[i], &at, &values, NULL) && !at && !values);
    REQUIRE(wide_ops_nonzero(&x, "", &at, &values, NULL) == PFO_STATUS_OK);
    REQUIRE(at->shape[0] == 2 && ((int64_t *)at->data)[1] == 3 && elements(values)[2] == 7);
    REFUSED(wide_ops_nonzero(&x, "", &at, &values, NULL), 2, wide, "the kernel makes at");
    wide_ops_free_tensor(at, NULL);
    wide_ops_free_tensor(values, NULL);

    DLTensor *a = NULL, *b = NULL;
    REFUSED(wide_ops_pair(&x, true, &a, &a, NULL), 2, wide, "b has the same place as another");
    REQUIRE(wide_ops_pair(&x, true, NULL, NULL, NULL) == PFO_STATUS_OK);
    REQUIRE(wide_ops_pair(&x, false, &a, &b, NULL) == PFO_STATUS_OK && a && !b);
    wide_ops_free_tensor(a, NULL);

    PfoBytes given = {"a\0b", 3}, text, bytes;
    REQUIRE(text_ops_echo(given, true, &text, &bytes, NULL, NULL) != PFO_STATUS_OK);
    REQUIRE(text_ops_echo(given, false, &text, &bytes, NULL, NULL) == PFO_STATUS_OK);
    REQUIRE(bytes.count == 3 && memcmp(bytes.items, "a\0b", 4) == 0);
    text_ops_free_items(text.items);
    text_ops_free_items(bytes.items);
}

static wide_ops_Bag *first, *second;

/* Each thread writes one bag and reads the other, in both orders, and fails in its own way. */
static void *work(void *number) {
    bool is_odd = (uintptr_t)number % 2;
    int32_t counts[64] = {0};
    int64_t size = 64;
    DLTensor tensor = {counts, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &size, NULL, 0};
    for (int round = 0; round < ROUNDS; round++) {
        REQUIRE(!wide_ops_extend(is_odd ? first : second, is_odd ? second : first, 0, NULL, NULL));
        DLTensor *items = NULL;
        REQUIRE(wide_ops_items(first, 0, &items, NULL, NULL) == PFO_STATUS_OK);
        REQUIRE(elements(items)[items->shape[0] - 1] == 4);
        wide_ops_free_tensor(items, NULL);
        REQUIRE(language_ops_throws(is_odd ? "runtime" : "invalid", NULL, NULL) != PFO_STATUS_OK);
        REQUIRE(language_ops_visit(&tensor, 1, 2, -1, "", NULL) == PFO_STATUS_OK);
        REQUIRE(strstr(language_ops_error(), is_odd ? "out of range" : "a bad value"));
    }
    for (int i = 0; i < 64; i++) REQUIRE(counts[i] == ROUNDS);
    return NULL;
}

static int64_t bags_alive(void) {
    int64_t alive, inside, most;
    REQUIRE(wide_ops_census(&alive, &inside, &most, NULL, NULL) == PFO_STATUS_OK);
    return alive;
}

static void objects(void) {
    float four = 4;
    int64_t one = 1;
    DLTensor x = floats(&four, 1, &one), *items = NULL;
    REFUSED(wide_ops_bag(&x, "throw", &first, NULL), 2, wide, "too late");
    REQUIRE(wide_ops_bag(&x, "twice", &first, NULL) && !first && bags_alive() == 0);
    REQUIRE(!wide_ops_bag(&x, "", &first, NULL) && !wide_ops_bag(&x, "", &second, NULL));
    REFUSED(wide_ops_extend(first, first, 0, NULL, NULL), 2, wide, "the same object");

    pthread_t threads[THREADS];
    REQUIRE(language_ops_set_num_threads(3) == PFO_STATUS_OK);
    for (uintptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    REQUIRE(language_ops_workers_meet(3, NULL, NULL) == PFO_STATUS_OK);
    REQUIRE(wide_ops_items(second, 0, &items, NULL, NULL) == PFO_STATUS_OK);
    REQUIRE(items->shape[0] == 1 + THREADS / 2 * ROUNDS);
    wide_ops_free_tensor(items, NULL);
    wide_ops_free_object(first);
    wide_ops_free_object(second);
    REQUIRE(bags_alive() == 0);
}

int main(void) {
    REQUIRE(wide_ops_format() == WIDE_OPS_FORMAT);
    layouts();
    repeated_calls();
    bad_arguments();
    made_outputs();
    objects();
    puts("done");
    return 0;
}
