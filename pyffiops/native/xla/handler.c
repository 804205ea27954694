/* A call has one attribute, whose format pyffiops/frameworks/jax/encoding.py states. This lays out
 * its slots, and checks them the first time that it runs. */
#include "handler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../devices/driver.h"
#include "checking.h"
#include "staging.h"
#include "subnormals.h"
#include "translations.h"
#include "xla_abi.h"

enum { NEWEST_FORMAT = 3, KEY_WORD = 1, HEADER_WORDS = 5, BUCKETS = 1024, STACK_BYTES = 4096 };
enum { MESSAGE_BYTES = 1536 };
enum { MARK_COLUMN_MAJOR = 1, MARK_ZEROS = 2, MARK_SEED = 4, MARK_HOST = 8, MARK_WRITTEN = 16 };
enum { MARK_SHAPE = 32 };

#define SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

typedef struct KnownKernel {
    struct KnownKernel *next;
    int64_t key;
    const Plan *plan;
    const Kernel *kernel;
} KnownKernel;

/* Entries are only ever put in front, so readers need no lock. */
static _Atomic(KnownKernel *) buckets[BUCKETS];

bool pfo_xla_add_kernel(int64_t key, uintptr_t plan, int number) {
    _Atomic(KnownKernel *) *bucket = &buckets[(uint64_t)key % BUCKETS];
    KnownKernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return false;
    *kernel = (KnownKernel){atomic_load(bucket), key, (const Plan *)plan,
                            &((const Plan *)plan)->kernels[number]};
    while (!atomic_compare_exchange_weak(bucket, &kernel->next, kernel)) continue;
    return true;
}

static const KnownKernel *find_kernel(int64_t key, int device, bool *is_known) {
    const KnownKernel *kernel = atomic_load(&buckets[(uint64_t)key % BUCKETS]);
    for (; kernel; kernel = kernel->next) {
        *is_known |= kernel->key == key;
        if (kernel->key == key && kernel->kernel->device == device) return kernel;
    }
    return NULL;
}

typedef struct Reader {
    const XlaFrame *frame;
    const int64_t *word;
    int64_t buffer; /* counting the inputs, then the outputs */
    char *memory;
    Invocation *invocation;
    Staged *staged;
    uint64_t site; /* a hash of the attribute's address, and of the shapes read so far */
} Reader;

static void *take(Reader *reader, size_t bytes) {
    reader->memory += bytes;
    return reader->memory - bytes;
}

static const XlaBuffer *buffer_at(const XlaFrame *frame, int64_t index) {
    int64_t inputs = frame->inputs.count;
    return index < inputs ? frame->inputs.items[index] : frame->outputs.items[index - inputs];
}

static const char *read_text(Reader *reader) {
    const int64_t *length = reader->word;
    reader->word += 2 + *length / 8;
    return (const char *)(length + 1);
}

/* Gives a Host or a Zeros array, the last one read, what its kernel expects. */
static NOINLINE void prepare_array(Reader *reader, const XlaBuffer *buffer, PfoValue *value,
                                   int64_t marks) {
    Invocation *invocation = reader->invocation;
    size_t bytes = (size_t)value->count * dtype_sizes[value->dtype];
    bool is_input = reader->buffer <= reader->frame->inputs.count;
    if (!bytes || atomic_load(&invocation->status) != PFO_OK) return;
    if (invocation->device && marks & MARK_HOST)
        value->data =
            stage_array(&reader->staged, invocation, buffer, bytes, is_input, marks & MARK_WRITTEN);
    else if (invocation->device)
        invocation_zero(invocation, (PfoMemory){value->data, 0}, bytes);
    else if (marks & MARK_ZEROS)
        memset(value->data, 0, bytes);
}

static void read_buffer(Reader *reader, PfoValue *value) {
    static const int64_t one = 1;
    const XlaBuffer *buffer = buffer_at(reader->frame, reader->buffer++);
    int64_t marks = *reader->word >> 32;
    value->dtype = (uint32_t)*reader->word++;
    bool is_shape = marks & MARK_SHAPE;
    value->shape = marks & MARK_SEED ? &one : buffer->shape + is_shape;
    value->ndim = (int32_t)buffer->ndim - is_shape;
    int64_t *strides = take(reader, value->ndim * sizeof *strides), count = 1;
    for (int64_t i = 0; i < value->ndim; i++) {
        int64_t axis = marks & MARK_COLUMN_MAJOR ? i : value->ndim - 1 - i;
        strides[axis] = count;
        count *= value->shape[axis];
        reader->site = hash_on(reader->site, value->shape[axis]);
    }
    value->data = count && !is_shape ? buffer->data : NO_DATA;
    value->count = count;
    value->strides = strides;
    if (marks & (MARK_HOST | MARK_ZEROS)) prepare_array(reader, buffer, value, marks);
}

static const PfoValue **read_values(Reader *reader, int64_t count);

static const PfoValue *read_value(Reader *reader) {
    PfoValue *value = take(reader, sizeof *value);
    int64_t marks = *reader->word >> 32;
    *value = (PfoValue){.size = sizeof *value, .kind = (uint32_t)*reader->word++};
    if (marks & MARK_WRITTEN) {
        const XlaBuffer *buffer = buffer_at(reader->frame, reader->buffer++);
        stage_scalar(&reader->staged, reader->invocation, buffer, value);
        return value;
    }
    switch (value->kind) {
    case PFO_KIND_ABSENT: break;
    case PFO_KIND_ARRAY: read_buffer(reader, value); break;
    case PFO_KIND_COMPLEX:
        value->data = (void *)reader->word;
        reader->word += 2;
        break;
    case PFO_KIND_BYTES:
    case PFO_KIND_STR:
        value->count = *reader->word;
        value->data = (void *)read_text(reader);
        break;
    case PFO_KIND_INT_LIST:
    case PFO_KIND_FLOAT_LIST:
        value->count = *reader->word++;
        value->data = (void *)reader->word;
        reader->word += value->count;
        break;
    case PFO_KIND_ARRAY_LIST:
    case PFO_KIND_STR_LIST:
        value->count = *reader->word++;
        value->data = read_values(reader, value->count);
        break;
    default: memcpy(&value->scalar, reader->word++, sizeof value->scalar);
    }
    return value;
}

static NOINLINE FLATTEN const PfoValue **read_values(Reader *reader, int64_t count) {
    const PfoValue **values = take(reader, count * sizeof *values);
    for (int64_t i = 0; i < count; i++) values[i] = read_value(reader);
    return values;
}

static void read_names(Reader *reader, int count, Invocation *invocation) {
    const char **names = take(reader, count * sizeof *names);
    Binding *bindings = take(reader, count * sizeof *bindings);
    for (int i = 0; i < count; i++) {
        names[i] = read_text(reader);
        bindings[i] = (Binding){.value = *reader->word++, .bound = true};
    }
    invocation->name_count = count;
    invocation->names = names;
    invocation->bindings = bindings;
}

static size_t bytes_needed(const XlaFrame *frame, int64_t values, int64_t names) {
    size_t bytes = values * (sizeof(PfoValue) + sizeof(void *));
    for (int64_t i = 0; i < frame->inputs.count + frame->outputs.count; i++)
        bytes += buffer_at(frame, i)->ndim * sizeof(int64_t);
    return bytes + names * (sizeof(Binding) + sizeof(void *));
}

/* Returns the length of the UTF-8 character at `text`, or 0 if there is none. */
static size_t character_bytes(const unsigned char *text) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0xc0 || text[0] > 0xf4) return text[0] < 0x80;
    size_t bytes = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fu >> bytes);
    for (size_t i = 1; i < bytes; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3fu);
    }
    return code < least[bytes] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff) ? 0 : bytes;
}

static COLD XlaError *report(const XlaFrame *frame, int status, const char *text) {
    /* JAX loses a message that is not UTF-8, so each stray byte becomes U+FFFD. */
    char message[3 * MESSAGE_BYTES], *end = message;
    for (size_t bytes; *text; text += bytes ? bytes : 1) {
        bytes = character_bytes((const unsigned char *)text);
        memcpy(end, bytes ? text : "\xef\xbf\xbd", bytes ? bytes : 3);
        end += bytes ? bytes : 3;
    }
    *end = '\0';
    int code = status == PFO_VALUE_ERROR    ? XLA_INVALID_ARGUMENT
               : status == PFO_MEMORY_ERROR ? XLA_RESOURCE_EXHAUSTED
                                            : XLA_INTERNAL;
    XlaErrorRequest request = {SIZE_THROUGH(XlaErrorRequest, code), NULL, message, code};
    return frame->api->create_error(&request);
}

static COLD XlaError *failure(const XlaFrame *frame, int status, const char *op,
                              const char *reason) {
    char message[MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s(): %s", op, reason);
    return report(frame, status, message);
}

static XlaError *enter_device(const XlaFrame *frame, Invocation *invocation, DeviceScope *scope) {
    XlaStreamRequest stream = {sizeof stream, NULL, frame->context, NULL};
    XlaDeviceRequest device = {SIZE_THROUGH(XlaDeviceRequest, index), NULL, frame->context, 0};
    XlaError *error = frame->api->get_stream(&stream);
    if (error || (error = frame->api->get_device(&device))) return error;
    PfoCall *call = &invocation->call;
    call->device_index = device.index;
    int fault = device_enter(scope, call->device, device.index);
    if (fault) invocation_device_failed(invocation, "selecting the GPU", fault);
    if ((invocation->device = scope->device))
        call->stream = device_stream(scope->device, stream.stream);
    return NULL;
}

static XlaError *execute(const XlaFrame *frame, int device, const int64_t *words,
                         const KnownKernel *known, uint32_t traits) {
    int64_t slots = words[2], values = words[3], names = words[4];
    Invocation invocation;
    Reader reader = {frame,
                     words + HEADER_WORDS,
                     0,
                     NULL,
                     &invocation,
                     NULL,
                     (uintptr_t)words ^ words[KEY_WORD]};
    const char *op = read_text(&reader);
    if (!known)
        return failure(frame, PFO_VALUE_ERROR, op,
                       "no kernel takes these dtypes on this kind of device.");
    _Alignas(PfoValue) char stack[STACK_BYTES];
    size_t bytes = bytes_needed(frame, values, names);
    char *memory = reader.memory = bytes <= sizeof stack ? stack : malloc(bytes);
    if (!memory) return failure(frame, PFO_MEMORY_ERROR, op, "out of memory.");

    invocation_begin(&invocation);
    invocation.call.device = device;
    invocation.call.slot_count = (int32_t)slots;
    invocation.slot_names = known->plan->slot_names;
    DeviceScope scope = {0};
    XlaError *error = device == PFO_CPU ? NULL : enter_device(frame, &invocation, &scope);
    if (!error) {
        invocation.call.slots = read_values(&reader, slots);
        read_names(&reader, (int)names, &invocation);
        check_site(reader.site, known->plan, known->kernel, &invocation);
        invocation.launches = known->kernel->launches;
        invocation_run(&invocation, known->kernel->function);
        unstage(reader.staged, &invocation);
        /* XLA cannot replay an allocation. This fails even where it made no graph of the call. */
        if (UNLIKELY(traits) && atomic_load(&invocation.scratch))
            invocation_fail(&invocation, PFO_RUNTIME_ERROR,
                            "it is declared PFO_CAPTURABLE, but its kernel uses scratch memory.");
    }
    int status = atomic_load(&invocation.status);
    invocation_end(&invocation);
    device_leave(&scope);
    if (memory != stack) free(memory);
    return status == PFO_OK ? error : failure(frame, status, op, invocation.message);
}

static XlaError *dispatch(const XlaFrame *frame, int device, const XlaArray *call,
                          uint32_t traits) {
    const int64_t *words = call->data;
    bool is_known = false;
    const KnownKernel *kernel = find_kernel(words[KEY_WORD], device, &is_known);
    if (!is_known) {
        char message[MESSAGE_BYTES] = "";
        words = xla_translate(frame, device, call, message, sizeof message);
        if (!words) return report(frame, PFO_VALUE_ERROR, message);
        kernel = find_kernel(words[KEY_WORD], device, &is_known);
    }
    return execute(frame, device, words, kernel, traits);
}

static NOINLINE FLATTEN XlaError *handle(const XlaFrame *frame, int device, uint32_t traits) {
    for (XlaExtension *extension = frame->extensions; extension; extension = extension->next) {
        if (extension->type != XLA_METADATA_EXTENSION) continue;
        XlaMetadata *metadata = ((XlaMetadataRequest *)extension)->metadata;
        metadata->version = (XlaVersion){sizeof(XlaVersion), NULL, XLA_API_MAJOR, XLA_API_MINOR};
        metadata->traits = traits;
        return NULL;
    }
    if (frame->stage != XLA_EXECUTE) return NULL;
    const XlaAttributes *attributes = &frame->attributes;
    bool is_array = attributes->count == 1 && attributes->types[0] == XLA_ARRAY_ATTRIBUTE;
    const XlaArray *call = is_array ? attributes->items[0] : NULL;
    if (!call || call->dtype != XLA_INT64 || call->count <= HEADER_WORDS ||
        *(const int64_t *)call->data < 1 || *(const int64_t *)call->data > NEWEST_FORMAT)
        return failure(frame, PFO_VALUE_ERROR, "pyffiops",
                       "this program was made by a newer pyffiops. Upgrade pyffiops.");
    /* XLA's threads flush subnormals. The pool's threads take their mode from this one. */
    uint64_t mode = keep_subnormals();
    XlaError *error = dispatch(frame, device, call, traits);
    set_float_mode(mode);
    return error;
}

#define HANDLERS(name, type)                                                                       \
    static XlaError *handle_##name(const XlaFrame *frame) { return handle(frame, type, 0); }       \
    static XlaError *capture_##name(const XlaFrame *frame) {                                       \
        return handle(frame, type, type == PFO_CPU ? 0 : XLA_COMMAND_BUFFER_COMPATIBLE);           \
    }
HANDLERS(cpu, PFO_CPU)
BUILT_IN_DEVICES(HANDLERS)

uintptr_t pfo_xla_handler(int device, bool is_capturable) {
#define ADDRESS(name) (is_capturable ? (uintptr_t)capture_##name : (uintptr_t)handle_##name)
#define CHOOSE(name, type) device == type ? ADDRESS(name):
    return BUILT_IN_DEVICES(CHOOSE) ADDRESS(cpu);
}
