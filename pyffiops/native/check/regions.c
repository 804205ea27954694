/* A sweep splits the regions into groups that cannot meet, first by the bytes that they span and
 * then by where they lie within a stride. That parts the columns or tiles of one matrix, so that
 * only the few regions left together are compared pair by pair. */
#include "regions.h"

#include <stdlib.h>

#include "../platforms/compiler.h"

enum { MAX_TERMS = 130, MAX_WORK = 100000, MAX_DEPTH = 64 };

static uint64_t gcd(uint64_t a, uint64_t b) { return b ? gcd(b, a % b) : a; }

/* In bytes, and 0 for an axis that does not move. */
static uint64_t stride_of(const Region *region, int axis) {
    return region->shape[axis] > 1 ? (uint64_t)llabs(region->strides[axis]) * region->itemsize : 0;
}

/* Sets the bytes that it covers, modulo `period` unless that is 0. */
static void measure(Region *region, uint64_t period) {
    uint64_t low = region->address, length = region->itemsize;
    for (int i = 0; i < region->ndim; i++) {
        uint64_t stride = stride_of(region, i), reach = stride * (region->shape[i] - 1);
        if (region->strides[i] < 0) low -= reach;
        if (!period || stride % period) length += reach;
    }
    region->start = period ? low % period : low;
    region->stop = region->start + length;
}

/* Up to `most` steps of `stride` bytes. The last two describe all the terms before this one. */
typedef struct Term {
    int64_t stride, most, divisor, reach;
} Term;

/* The least t >= 0 with a * t = r modulo m, by Euclid's algorithm; or NONE, or TOO_HARD. */
enum { NONE = -1, TOO_HARD = -2 };
static int64_t least_multiple(int64_t a, int64_t r, int64_t m) {
    a %= m, r %= m;
    if (r == 0 || a == 0) return r ? NONE : 0;
    int64_t turns = least_multiple(m, a - r % a, a), rest;
    if (turns < 0) return turns;
    if (multiply_overflows(m % a, turns, &rest) || add_overflows(rest, r, &rest)) return TOO_HARD;
    return m / a * turns + rest / a;
}

/* Whether steps of the terms up to `last` can add up to `sum`. The strides fall, so the last term
 * must leave a multiple of the others' divisor, which seldom leaves it many choices. */
static bool can_add_up(const Term *terms, int last, int64_t sum, int *work) {
    const Term *term = &terms[last];
    if (last == 0) return sum % term->stride == 0 && sum / term->stride <= term->most;
    int64_t fewest = sum > term->reach ? (sum - term->reach - 1) / term->stride + 1 : 0;
    int64_t most = sum / term->stride < term->most ? sum / term->stride : term->most;
    if (fewest > most) return false;
    int64_t more = least_multiple(term->stride, sum - fewest * term->stride, term->divisor);
    if (more < 0) return more == TOO_HARD;
    uint64_t step = term->divisor / gcd(term->divisor, term->stride);
    for (uint64_t steps = (uint64_t)fewest + more; steps <= (uint64_t)most; steps += step)
        if (++*work > MAX_WORK || can_add_up(terms, last - 1, sum - steps * term->stride, work))
            return true;
    return false;
}

static int add_term(Term *terms, int count, int64_t stride, int64_t most) {
    int place = 0;
    while (place < count && terms[place].stride > stride) place++;
    if (place < count && terms[place].stride == stride) return terms[place].most += most, count;
    for (int i = count; i > place; i--) terms[i] = terms[i - 1];
    terms[place] = (Term){.stride = stride, .most = most};
    return count + 1;
}

/* They meet if steps up from the start of one, and down from the end of the other, close the gap.
 */
static bool may_meet(const Region *one, const Region *two) {
    if (one->start >= two->stop || two->start >= one->stop) return false;
    if (((one->stop - one->start) | (two->stop - two->start)) >> 62) return true;
    Term terms[MAX_TERMS];
    int count = add_term(terms, 0, 1, one->itemsize + two->itemsize - 2), work = 0;
    for (int i = 0; i < one->ndim + two->ndim; i++) {
        const Region *region = i < one->ndim ? one : two;
        int axis = i < one->ndim ? i : i - one->ndim;
        if (count == MAX_TERMS) return true;
        if (stride_of(region, axis))
            count = add_term(terms, count, stride_of(region, axis), region->shape[axis] - 1);
    }
    for (Term *term = terms + 1; term < terms + count; term++) {
        term->divisor = gcd(term[-1].divisor, term[-1].stride);
        term->reach = term[-1].reach + term[-1].stride * term[-1].most;
    }
    return can_add_up(terms, count - 1, two->stop - 1 - one->start, &work);
}

static int by_number(const void *a, const void *b) {
    const Region *first = a, *second = b;
    return (first->number > second->number) - (first->number < second->number);
}

static bool compare_pairs(Region *regions, int64_t count, Overlap *found) {
    qsort(regions, count, sizeof *regions, by_number);
    for (int64_t i = 0; i < count; i++) measure(&regions[i], 0);
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = i + 1; j < count; j++) {
            *found = (Overlap){regions[i].number, regions[j].number, found->comparisons + 1};
            if (may_meet(&regions[i], &regions[j])) return true;
        }
    return false;
}

static int by_start(const void *a, const void *b) {
    const Region *first = a, *second = b;
    return (first->start > second->start) - (first->start < second->start);
}

/* How many sorted regions are joined, through each other, to something that ends at `stop`. */
static int64_t count_joined(const Region *regions, int64_t count, uint64_t stop) {
    int64_t joined = 0;
    for (; joined < count && regions[joined].start < stop; joined++)
        if (regions[joined].stop > stop) stop = regions[joined].stop;
    return joined;
}

/* Sorts the regions by where they lie within a period. Returns whether they fall into groups. */
static bool splits(Region *regions, int64_t count, uint64_t period) {
    uint64_t end = 0;
    for (int64_t i = 0; i < count; i++) {
        measure(&regions[i], period);
        if (regions[i].stop > end) end = regions[i].stop;
    }
    qsort(regions, count, sizeof *regions, by_start);
    if (period && end > period) { /* the last group runs on into the first ones, which join it */
        for (int64_t i = count_joined(regions, count, end - period) - 1; i >= 0; i--)
            regions[i].start = regions[count - 1].start, regions[i].stop = end;
        qsort(regions, count, sizeof *regions, by_start);
    }
    return count_joined(regions, count, regions->stop) < count;
}

/* Tries no period, then what their longest strides share, then each stride of the most complex. */
static bool splits_somehow(Region *regions, int64_t count) {
    if (splits(regions, count, 0)) return true;
    uint64_t shared = 0;
    Region richest = *regions;
    for (int64_t i = 0, most = 0; i < count; i++) {
        uint64_t longest = 0;
        int moving = 0;
        for (int axis = 0; axis < regions[i].ndim; axis++) {
            uint64_t stride = stride_of(&regions[i], axis);
            moving += stride != 0;
            if (stride > longest) longest = stride;
        }
        shared = gcd(shared, longest);
        if (moving > most) most = moving, richest = regions[i];
    }
    if (shared && splits(regions, count, shared)) return true;
    for (int axis = 0; axis < richest.ndim; axis++)
        if (stride_of(&richest, axis) && splits(regions, count, stride_of(&richest, axis)))
            return true;
    return false;
}

static bool search(Region *regions, int64_t count, int depth, Overlap *found) {
    if (count < 2) return false;
    if (depth == MAX_DEPTH || !splits_somehow(regions, count))
        return compare_pairs(regions, count, found);
    for (int64_t size; count > 0; regions += size, count -= size) {
        size = 1 + count_joined(regions + 1, count - 1, regions->stop);
        if (search(regions, size, depth + 1, found)) return true;
    }
    return false;
}

bool pfo_find_overlap(Region *regions, int64_t count, Overlap *found) {
    return search(regions, count, 0, found);
}
