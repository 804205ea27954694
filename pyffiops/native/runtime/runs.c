/* Gives a CPU loop dense runs of every operand. What is not dense passes through a buffer that
 * stays in the first-level cache, so that one vectorised loop handles all strides. */
#include <string.h>

#include "elementwise.h"
#include "pool.h"

enum {
    GRAIN = 32768, /* about as many elements as repay handing them to another thread */
    BUFFER_BYTES = 16384,
    LINE = 64, /* of the cache */
    VECTOR = 16,
    MAX_BUFFERED = 1024, /* elements */
    SHORT_ROW = 128,     /* shorter rows are taken several at a time, which saves calls */
};

typedef struct Runs {
    Iteration iteration;
    PfoDenseLoop loop;
    bool joins_rows;
    uint32_t buffered; /* a bit for each operand */
    int64_t longest;   /* the most elements in a run */
} Runs;

/* Part of the two fastest axes, in one operand. */
typedef struct Tile {
    int64_t columns, rows, column_stride, row_stride;
} Tile;

/* Writes whole lines, so up to one too many. Each buffer has room for that. */
static inline void fill_row(char *to, const char *element, int64_t count, size_t size) {
    char vector[VECTOR];
    for (size_t at = 0; at < VECTOR; at += size) memcpy(vector + at, element, size);
    for (char *end = to + count * size; to < end; to += LINE) {
        memcpy(to, vector, VECTOR);
        memcpy(to + VECTOR, vector, VECTOR);
        memcpy(to + 2 * VECTOR, vector, VECTOR);
        memcpy(to + 3 * VECTOR, vector, VECTOR);
    }
}

/* `size` is a constant in each caller, so that a memcpy of an element is one move. */
static inline void copy_row(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                            int64_t count, size_t size) {
    for (; count >= 4; count -= 4, to += 4 * to_stride, from += 4 * from_stride) {
        char four[4][VECTOR];
        memcpy(four[0], from, size);
        memcpy(four[1], from + from_stride, size);
        memcpy(four[2], from + 2 * from_stride, size);
        memcpy(four[3], from + 3 * from_stride, size);
        memcpy(to, four[0], size);
        memcpy(to + to_stride, four[1], size);
        memcpy(to + 2 * to_stride, four[2], size);
        memcpy(to + 3 * to_stride, four[3], size);
    }
    for (; count > 0; count--, to += to_stride, from += from_stride) memcpy(to, from, size);
}

static inline void move_sized(char *buffer, char *array, Tile tile, bool to_array, size_t size) {
    for (int64_t row = 0; row < tile.rows; row++) {
        if (to_array)
            copy_row(array, tile.column_stride, buffer, size, tile.columns, size);
        else if (tile.column_stride == 0)
            fill_row(buffer, array, tile.columns, size);
        else
            copy_row(buffer, size, array, tile.column_stride, tile.columns, size);
        buffer += tile.columns * size;
        array += tile.row_stride;
    }
}

static FLATTEN void move(char *buffer, char *array, Tile tile, bool to_array, int size) {
    switch (size) {
    case 1: move_sized(buffer, array, tile, to_array, 1); break;
    case 2: move_sized(buffer, array, tile, to_array, 2); break;
    case 4: move_sized(buffer, array, tile, to_array, 4); break;
    case 8: move_sized(buffer, array, tile, to_array, 8); break;
    default: move_sized(buffer, array, tile, to_array, 16);
    }
}

/* One thread's place in the iteration, and its buffers. */
typedef struct Cursor {
    int64_t index[PFO_MAX_AXES];
    char *places[PFO_MAX_OPERANDS];
    void *dense[PFO_MAX_OPERANDS];
    /* What a buffer holds, which saves filling it again with a broadcast operand. */
    const char *sources[PFO_MAX_OPERANDS];
    int64_t filled[PFO_MAX_OPERANDS];
    _Alignas(64) char memory[BUFFER_BYTES + PFO_MAX_OPERANDS * LINE];
} Cursor;

static inline void step(Cursor *cursor, const Iteration *iteration, int axis, int64_t count) {
    cursor->index[axis] += count;
    for (int slot = 0; slot < iteration->operand_count; slot++)
        cursor->places[slot] += count * iteration->strides[axis][slot];
}

static void advance(Cursor *cursor, const Iteration *iteration, int axis, int64_t count) {
    step(cursor, iteration, axis, count);
    while (cursor->index[axis] == iteration->shape[axis] && axis + 1 < iteration->ndim) {
        step(cursor, iteration, axis, -iteration->shape[axis]);
        step(cursor, iteration, ++axis, 1);
    }
}

static char *first_element(Iteration *iteration, int slot) {
    return iteration->data[slot] ? iteration->data[slot] : iteration->elements[slot];
}

static void seek(Cursor *cursor, Runs *runs, int64_t position) {
    Iteration *iteration = &runs->iteration;
    char *memory = cursor->memory;
    for (int slot = 0; slot < iteration->operand_count; slot++) {
        cursor->places[slot] = first_element(iteration, slot);
        cursor->sources[slot] = NULL;
        cursor->dense[slot] = memory;
        if (runs->buffered >> slot & 1)
            memory += runs->longest * size_of_operand(iteration, slot) + LINE;
    }
    for (int axis = 0; axis < iteration->ndim; axis++) {
        cursor->index[axis] = 0;
        if (!position) continue;
        step(cursor, iteration, axis, position % iteration->shape[axis]);
        position /= iteration->shape[axis];
    }
}

static void transfer(Cursor *cursor, const Runs *runs, int slot, Tile tile, bool to_array) {
    const Iteration *iteration = &runs->iteration;
    tile.column_stride = iteration->strides[0][slot];
    tile.row_stride = runs->joins_rows ? iteration->strides[1][slot] : 0;
    move(cursor->dense[slot], cursor->places[slot], tile, to_array,
         size_of_operand(iteration, slot));
}

static int run_tile(const PfoCall *call, Cursor *cursor, const Runs *runs, Tile tile) {
    const Iteration *iteration = &runs->iteration;
    int64_t count = tile.columns * tile.rows;
    for (int slot = 0; slot < iteration->operand_count; slot++) {
        if (!(runs->buffered >> slot & 1)) {
            cursor->dense[slot] = cursor->places[slot];
        } else if (iteration->operands[slot] & PFO_OPERAND_READ &&
                   (cursor->sources[slot] != cursor->places[slot] ||
                    cursor->filled[slot] < count)) {
            transfer(cursor, runs, slot, tile, false);
            cursor->sources[slot] = cursor->places[slot];
            cursor->filled[slot] = count;
        }
    }
    int status = runs->loop(call, count, cursor->dense);
    for (int slot = 0; status == PFO_OK && slot < iteration->operand_count; slot++)
        if (runs->buffered >> slot & 1 && iteration->operands[slot] & PFO_OPERAND_WRITTEN &&
            iteration->data[slot])
            transfer(cursor, runs, slot, tile, true);
    return status;
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static int run_range(const PfoCall *call, int64_t begin, int64_t end, void *context) {
    Runs *runs = context;
    const int64_t *shape = runs->iteration.shape;
    Cursor cursor;
    seek(&cursor, runs, begin);
    for (;;) {
        int64_t room = least(runs->longest, end - begin);
        Tile tile = {.columns = least(room, shape[0] - cursor.index[0]), .rows = 1};
        if (runs->joins_rows) tile.rows = least(room / shape[0], shape[1] - cursor.index[1]);
        int status = run_tile(call, &cursor, runs, tile);
        begin += tile.columns * tile.rows;
        if (status != PFO_OK || begin == end) return status;
        advance(&cursor, &runs->iteration, runs->joins_rows,
                runs->joins_rows ? tile.rows : tile.columns);
    }
}

static bool has_stride(const Runs *runs, int slot, int64_t stride) {
    const Iteration *iteration = &runs->iteration;
    return iteration->strides[0][slot] == stride &&
           (!runs->joins_rows || iteration->strides[1][slot] == stride * iteration->shape[0]);
}

/* Chooses the loop, which operands are buffered, and how long a run then is. */
static void share_buffer(Runs *runs, PfoDenseLoop loop, PfoDenseLoop repeating) {
    const Iteration *iteration = &runs->iteration;
    int bytes = 0, repeated = iteration->operand_count - 1;
    while (repeated >= 0 && (iteration->operands[repeated] & PFO_OPERAND_WRITTEN ||
                             !size_of_operand(iteration, repeated)))
        repeated--;
    if (!repeating || repeated < 0 || !has_stride(runs, repeated, 0)) repeated = -1;
    runs->loop = repeated < 0 ? loop : repeating;
    runs->buffered = 0;
    for (int slot = 0; slot < iteration->operand_count; slot++) {
        int size = size_of_operand(iteration, slot);
        if (slot == repeated || has_stride(runs, slot, size)) continue;
        runs->buffered |= 1u << slot;
        bytes += size;
    }
    runs->longest = bytes ? MAX_BUFFERED : INT64_MAX;
    while (bytes && runs->longest * bytes > BUFFER_BYTES) runs->longest /= 2;
}

int for_each_run(const PfoCall *call, const uint8_t *operands, PfoDenseLoop loop,
                 PfoDenseLoop repeating) {
    Runs runs;
    Iteration *iteration = &runs.iteration;
    int status = iteration_begin(iteration, call, operands);
    if (status != PFO_OK || iteration->count == 0) return status;
    runs.joins_rows = iteration->ndim > 1 && iteration->shape[0] < SHORT_ROW;
    share_buffer(&runs, loop, repeating);
    if (runs.joins_rows && runs.longest < iteration->shape[0]) {
        runs.joins_rows = false;
        share_buffer(&runs, loop, repeating);
    }
    /* Saves a small dense call the cursor. */
    if (!runs.buffered && iteration->ndim == 1 && iteration->count <= GRAIN) {
        void *data[PFO_MAX_OPERANDS];
        for (int slot = 0; slot < iteration->operand_count; slot++)
            data[slot] = first_element(iteration, slot);
        return runs.loop(call, iteration->count, data);
    }
    int64_t grain = runs.joins_rows ? GRAIN - GRAIN % iteration->shape[0] : GRAIN;
    return pool_run(call, iteration->count, grain, run_range, &runs);
}
