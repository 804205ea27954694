/* Makes the calls in the file argv[1] through an exported header, and writes what they give to
 * argv[2]. replaying.py has the format, and writes calls.h. With -DGPU it uses CUDA's runtime. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"

#ifdef GPU
#include <cuda_runtime_api.h>
#endif

enum { NONE, WORD, BYTES, TEXT, NUMBERS, TEXTS, TENSOR, TENSORS, COMPLEX };
enum { MOST = 140 };

static FILE *in, *out;
static void *stream;
static struct {
    void *memory;
    bool is_on_gpu;
} blocks[4096];
static int block_count;

static void require(bool condition) {
    if (!condition) abort();
}

static int64_t read_word(void) {
    int64_t word;
    require(fread(&word, 8, 1, in) == 1);
    return word;
}

static void *take(size_t bytes) { return blocks[block_count++].memory = calloc(1, bytes + !bytes); }

/* The block has no room to spare, so that a sanitizer sees any stray access. */
static void *read_block(int64_t *bytes) {
    void *block = take(*bytes = read_word());
    require(fread(block, 1, *bytes, in) == (size_t)*bytes);
    return block;
}

static DLTensor *read_tensor(void) {
    DLTensor *tensor = take(sizeof *tensor);
    int64_t bytes, dtype = read_word();
    memcpy(&tensor->dtype, &dtype, sizeof tensor->dtype);
    tensor->device.device_type = (DLDeviceType)read_word();
    tensor->byte_offset = read_word();
    tensor->shape = read_block(&bytes);
    tensor->ndim = (int)(bytes / 8);
    tensor->strides = read_word() ? read_block(&bytes) : NULL;
    tensor->data = read_block(&bytes);
#ifdef GPU
    if (tensor->device.device_type == kDLCUDA) {
        void *copy;
        require(!cudaMalloc(&copy, bytes + 1));
        require(!cudaMemcpyAsync(copy, tensor->data, bytes, cudaMemcpyHostToDevice, stream));
        blocks[block_count].is_on_gpu = true;
        tensor->data = blocks[block_count++].memory = copy;
    }
#endif
    return tensor;
}

/* Returns what the value's parameter points to. All kinds of list are laid out alike. */
static void *read_value(int64_t tag) {
    int64_t bytes;
    if (tag == NONE) return NULL;
    if (tag == TENSOR) return read_tensor();
    if (tag == WORD || tag == TEXT || tag == COMPLEX) return read_block(&bytes);
    PfoBytes *list = take(sizeof *list);
    if (tag == BYTES || tag == NUMBERS) {
        list->items = read_block(&bytes);
        list->count = tag == BYTES ? bytes : bytes / 8;
        return list;
    }
    void **items = take((list->count = read_word()) * sizeof *items);
    for (int64_t i = 0; i < list->count; i++) items[i] = read_value(read_word());
    list->items = (char *)items;
    return list;
}

static void write_word(int64_t word) { fwrite(&word, 8, 1, out); }

static void write_block(const void *block, int64_t bytes) {
    write_word(bytes);
    if (bytes) fwrite(block, 1, bytes, out);
}

/* Strides are never negative here. */
static void write_tensor(const DLTensor *tensor) {
    write_word(tensor ? TENSOR : NONE);
    if (!tensor) return;
    int64_t strides[32], count = 1, span = 1, dtype = 0;
    for (int i = tensor->ndim - 1; i >= 0; count *= tensor->shape[i--]) {
        strides[i] = tensor->strides ? tensor->strides[i] : count;
        span += strides[i] * (tensor->shape[i] - 1);
    }
    int64_t bytes = count ? span * tensor->dtype.bits * tensor->dtype.lanes / 8 : 0;
    const char *data = bytes ? (char *)tensor->data + tensor->byte_offset : NULL;
#ifdef GPU
    if (tensor->device.device_type == kDLCUDA && bytes) {
        void *copy = take(bytes);
        require(!cudaMemcpyAsync(copy, data, bytes, cudaMemcpyDeviceToHost, stream));
        require(!cudaStreamSynchronize(stream));
        data = copy;
    }
#endif
    write_word(*(int64_t *)memcpy(&dtype, &tensor->dtype, sizeof tensor->dtype));
    write_block(tensor->shape, tensor->ndim * 8);
    write_block(strides, tensor->ndim * 8);
    write_block(data, bytes);
}

/* `place` is an output's, or a Mut parameter's value. What the op allocated is freed. */
static void write_result(int64_t tag, void *place, bool is_allocated) {
    const PfoBytes *list = place;
    if (tag == TENSOR) {
        write_tensor(place);
        if (is_allocated) FREE_TENSOR(place, stream);
        return;
    }
    write_word(tag == WORD || (list && list->items) ? tag : NONE);
    if (tag == WORD) write_block(place, 8);
    if (tag == WORD || !list || !list->items) return;
    if (tag == TENSORS || tag == TEXTS) write_word(list->count);
    if (tag == BYTES || tag == NUMBERS)
        write_block(list->items, list->count * (tag == BYTES ? 1 : 8));
    for (int64_t i = 0; (tag == TENSORS || tag == TEXTS) && i < list->count; i++) {
        void *item = ((void **)list->items)[i];
        if (tag == TENSORS)
            write_result(TENSOR, item, is_allocated);
        else
            write_word(BYTES), write_block(item, strlen(item));
    }
    if (is_allocated) FREE_ITEMS(list->items);
}

static void replay(int64_t op) {
    DLDevice device = {(DLDeviceType)read_word(), 0};
    int64_t parameters = read_word(), count = parameters + read_word(), tags[MOST];
    void *places[MOST], *given[MOST];
    for (int64_t i = 0; i < count; i++) {
        tags[i] = read_word(); /* of the result, if it has one */
        places[i] = given[i] = read_value(read_word());
        if (i < parameters) continue;
        if (tags[i] == TENSOR || !given[i]) places[i] = take(16);
        if (tags[i] == TENSOR) *(void **)places[i] = given[i];
    }
    int status = call_op(op, places, &device, device.device_type == kDLCPU ? NULL : stream);
    write_word(status);
    if (status) write_block(ERROR(), strlen(ERROR()));
    for (int64_t i = 0; i < count && !status; i++) {
        void *place = i >= parameters && tags[i] == TENSOR ? *(void **)places[i] : places[i];
        if (tags[i]) write_result(tags[i], place, i >= parameters && !given[i]);
    }
    while (block_count) {
        void *memory = blocks[--block_count].memory;
#ifdef GPU
        if (blocks[block_count].is_on_gpu) require(!cudaFree(memory)), memory = NULL;
        blocks[block_count].is_on_gpu = false;
#endif
        free(memory);
    }
}

int main(int count, char **paths) {
    require(count == 3 && (in = fopen(paths[1], "rb")) && (out = fopen(paths[2], "wb")));
#ifdef GPU
    require(!cudaStreamCreateWithFlags((cudaStream_t *)&stream, cudaStreamNonBlocking));
#endif
    for (int64_t op; (op = read_word()) >= 0;) replay(op);
    return fclose(in) || fclose(out);
}
