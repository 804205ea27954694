/* Reads a node's attributes, once, when a session is made. */
#include "node.h"

#include <stdarg.h>

typedef struct Reader {
    const Api *api;
    const OrtKernelInfo *info;
    const NodeType *type;
    GraphNode *node;
    char failure[4096];
} Reader;

static PRINTF_LIKE(2, 3) bool fail(Reader *reader, const char *format, ...) {
    if (reader->failure[0]) return false;
    int length = snprintf(reader->failure, 512, "%.500s(): ", reader->type->plan->name);
    va_list values;
    va_start(values, format);
    vsnprintf(reader->failure + length, sizeof reader->failure - length, format, values);
    va_end(values);
    return false;
}

static bool succeeds(const Reader *reader, OrtStatus *status) {
    if (status) reader->api->ReleaseStatus(status);
    return !status;
}

static void *allocate(Reader *reader, size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) fail(reader, "out of memory.");
    return memory;
}

/* Returns NULL if there is no such attribute. The caller frees it. */
static char *read_text(Reader *reader, const char *name, size_t *size) {
    const Api *api = reader->api;
    *size = 0;
    if (!succeeds(reader, api->KernelInfoGetAttribute_string(reader->info, name, NULL, size)))
        return NULL;
    char *text = allocate(reader, *size, 1);
    if (text) succeeds(reader, api->KernelInfoGetAttribute_string(reader->info, name, text, size));
    return text;
}

static bool read_words(Reader *reader, const Parameter *parameter, Argument *argument) {
    const Api *api = reader->api;
    const char *name = parameter->name;
    size_t count = 1;
    if (argument->kind == PFO_KIND_STR || argument->kind == KIND_TYPE) {
        char *text = read_text(reader, name, &count);
        if (text && (argument->words = allocate(reader, count, sizeof(int64_t))))
            for (; argument->count < (int64_t)count - 1; argument->count++)
                argument->words[argument->count] = (uint8_t)text[argument->count];
        free(text);
        return argument->words;
    }
    if (argument->kind <= PFO_KIND_BOOL) {
        int64_t word;
        if (!succeeds(reader, api->KernelInfoGetAttribute_int64(reader->info, name, &word)) ||
            !(argument->words = allocate(reader, 1, sizeof word)))
            return false;
        argument->words[argument->count++] = word;
        return true;
    }
    if (!succeeds(reader,
                  api->KernelInfoGetAttributeArray_int64(reader->info, name, NULL, &count)) ||
        !(argument->words = allocate(reader, count, sizeof(int64_t))))
        return false;
    argument->count = (int64_t)count;
    return succeeds(reader, api->KernelInfoGetAttributeArray_int64(reader->info, name,
                                                                   argument->words, &count));
}

static int dtype_named(const char *name) {
    for (int dtype = 1; dtype < dtype_count; dtype++)
        if (strcmp(dtype_names[dtype], name) == 0) return dtype;
    return PFO_NO_DTYPE;
}

/* Puts an attribute's words into the form that a call takes. */
static bool decode(Reader *reader, const Parameter *parameter, Argument *argument) {
    int64_t ends = 0;
    if (!(argument->text = allocate(reader, (size_t)argument->count, 1))) return false;
    for (int64_t i = 0; i < argument->count; i++)
        ends += !(argument->text[i] = (char)argument->words[i]);
    bool is_valid = true;
    switch (argument->kind) {
    case PFO_KIND_STR: is_valid = !ends; break;
    case PFO_KIND_COMPLEX: is_valid = argument->count == 2; break;
    case KIND_TYPE: is_valid = (argument->dtype = dtype_named(argument->text)); break;
    case PFO_KIND_STR_LIST:
        is_valid = !argument->count || !argument->text[argument->count - 1];
        if (!(argument->texts = allocate(reader, (size_t)ends, sizeof(char *)))) return false;
        const char *next = argument->text;
        for (argument->count = 0; argument->count < ends; next += strlen(next) + 1)
            argument->texts[argument->count++] = next;
    }
    return is_valid || fail(reader, "the node's attribute %s is malformed.", parameter->name);
}

typedef enum { INPUTS, OUTPUTS, ABSENT } List;
static const char *const list_names[] = {"_inputs", "_outputs", "_absent"};

static bool may_be_in(List list, const Plan *plan, int index) {
    const Parameter *parameter = &plan->parameters[index];
    int kind = parameter->kind;
    bool is_output = index >= plan->parameter_count;
    bool is_array = kind == PFO_KIND_ARRAY || kind == PFO_KIND_ARRAY_LIST;
    bool is_numeric =
        kind <= PFO_KIND_BOOL || kind == PFO_KIND_INT_LIST || kind == PFO_KIND_FLOAT_LIST;
    return list == INPUTS    ? !is_output && (is_array || is_numeric)
           : list == OUTPUTS ? is_output || (is_array && parameter->written)
                             : true;
}

/* An entry is a name, and for an input maybe a colon and a dtype or "number". */
static bool read_entry(Reader *reader, List list, char *entry, int place) {
    GraphNode *node = reader->node;
    const Plan *plan = node->plan;
    if (list == INPUTS && strcmp(entry, "_") == 0) return true;
    char *dtype = strchr(entry, ':');
    if (dtype) *dtype++ = 0;
    int index = 0, count = plan->parameter_count + plan->output_count;
    while (index < count && strcmp(plan->parameters[index].name, entry) != 0) index++;
    if (index == count || !may_be_in(list, plan, index) || (dtype && list != INPUTS)) return false;
    Argument *argument = &node->arguments[index];
    if (list == ABSENT) return argument->is_absent = true;
    if (place >= (list == INPUTS ? node->input_count : node->output_count)) return false;
    if (dtype && strcmp(dtype, "number") == 0) {
        if (!(argument->kind = plan->parameters[index].number)) return false;
    } else if (dtype && !(node->input_dtypes[place] = (uint8_t)dtype_named(dtype))) {
        return false;
    }
    Ports *ports = list == INPUTS ? &argument->inputs : &argument->outputs;
    if (!ports->count) ports->first = place;
    return ports->first + ports->count++ == place &&
           (ports->count == 1 || plan->parameters[index].kind == PFO_KIND_ARRAY_LIST);
}

static bool read_list(Reader *reader, List list, int wanted) {
    size_t size;
    char *text = read_text(reader, list_names[list], &size), *rest = NULL;
    bool is_valid = text;
    int count = 0;
    for (char *entry = text ? strtok_r(text, " ", &rest) : NULL; entry && is_valid;
         entry = strtok_r(NULL, " ", &rest))
        is_valid = read_entry(reader, list, entry, count++);
    free(text);
    return (is_valid && (list == ABSENT || count == wanted)) ||
           fail(reader, "the node's attribute %s does not fit the node, or the op.",
                list_names[list]);
}

/* Sets whether the node is for an earlier signature, which had fewer parameters. */
static bool read_signature(Reader *reader, bool *is_earlier) {
    int64_t format;
    if (!succeeds(reader,
                  reader->api->KernelInfoGetAttribute_int64(reader->info, "_format", &format)))
        return fail(reader,
                    "the node has no attribute _format. torch.onnx.export writes such nodes.");
    if (format > node_format)
        return fail(reader,
                    "the node has format %lld, but this library reads up to %d. Export the library "
                    "with a newer pyffiops.",
                    (long long)format, node_format);
    size_t size;
    char *key = read_text(reader, "_key", &size);
    const char *keys = reader->type->keys;
    const char *found =
        key && strlen(key) == strcspn(keys, " ") && !strchr(key, ' ') ? strstr(keys, key) : NULL;
    free(key);
    *is_earlier = found != keys;
    if (found) return true;
    char *stored = read_text(reader, "_signature", &size);
    fail(reader,
         "the model was exported for %s, but this library has %s, which does not take the same "
         "calls. Export the model again, or use the library that it was exported with.",
         stored ? stored : "another signature", reader->type->declaration);
    free(stored);
    return false;
}

static bool read_parameter(Reader *reader, int index, const int64_t *fallback) {
    const Parameter *parameter = &reader->node->plan->parameters[index];
    Argument *argument = &reader->node->arguments[index];
    if (argument->inputs.count && parameter->written &&
        argument->outputs.count != argument->inputs.count)
        return fail(reader, "the node has no output for the new value of %s.", parameter->name);
    if (argument->is_absent || argument->inputs.count) return true;
    if (parameter->number) argument->kind = parameter->number;
    if (argument->kind == PFO_KIND_ARRAY) return argument->is_absent = true;
    /* An empty list of arrays is an empty attribute, so the rest serves it too. */
    if (read_words(reader, parameter, argument)) return decode(reader, parameter, argument);
    if (!fallback || argument->words)
        return fail(reader, "the node has no attribute %s of the right type.", parameter->name);
    if (*fallback < 0) return argument->is_absent = true;
    if (!(argument->words = allocate(reader, (size_t)*fallback, sizeof *fallback))) return false;
    memcpy(argument->words, fallback + 1, (size_t)(argument->count = *fallback) * sizeof *fallback);
    return decode(reader, parameter, argument);
}

static bool read_device(Reader *reader) {
    const Api *api = reader->api;
    OrtAllocator *allocator = NULL;
    const OrtMemoryInfo *memory;
    bool is_known =
        succeeds(reader, api->KernelInfoGetAllocator(reader->info, DEFAULT_MEMORY, &allocator)) &&
        succeeds(reader, api->AllocatorGetInfo(allocator, &memory)) &&
        succeeds(reader, api->MemoryInfoGetId(memory, &reader->node->device_index));
    if (allocator) api->ReleaseAllocator(allocator);
    return is_known || fail(reader, "onnxruntime does not say which GPU the node is on.");
}

static bool read_node(Reader *reader) {
    GraphNode *node = reader->node;
    size_t inputs, outputs;
    bool is_earlier = false;
    if (!succeeds(reader, reader->api->KernelInfo_GetInputCount(reader->info, &inputs)) ||
        !succeeds(reader, reader->api->KernelInfo_GetOutputCount(reader->info, &outputs)))
        return fail(reader, "onnxruntime does not say how many inputs and outputs the node has.");
    node->input_count = (int)inputs, node->output_count = (int)outputs;
    if (!(node->input_dtypes = allocate(reader, inputs, 1)) ||
        !(node->output_dtypes = allocate(reader, outputs, sizeof *node->output_dtypes)) ||
        !read_signature(reader, &is_earlier) || !read_list(reader, INPUTS, node->input_count) ||
        !read_list(reader, OUTPUTS, node->output_count) || !read_list(reader, ABSENT, 0))
        return false;
    const int64_t *defaults = reader->type->defaults;
    for (int i = 0; i < node->plan->parameter_count; i++) {
        if (!read_parameter(reader, i, is_earlier ? defaults : NULL)) return false;
        defaults += 1 + (*defaults < 0 ? 0 : *defaults);
    }
    return node->device == PFO_CPU || read_device(reader);
}

OrtStatus *node_create(const Api *api, const NodeType *type, int device, const OrtKernelInfo *info,
                       GraphNode **made) {
    const Plan *plan = type->plan;
    size_t count = (size_t)(plan->parameter_count + plan->output_count);
    GraphNode *node = calloc(1, sizeof *node + count * sizeof(Argument));
    if (!node) return api->CreateStatus(CODE_RUNTIME_EXCEPTION, "out of memory.");
    node->api = api, node->plan = plan, node->device = device;
    for (size_t i = 0; i < count; i++) node->arguments[i].kind = plan->parameters[i].kind;
    Reader reader = {api, info, type, node, ""};
    if (read_node(&reader) && !reader.failure[0]) return *made = node, NULL;
    node_destroy(node);
    return api->CreateStatus(CODE_INVALID_ARGUMENT, reader.failure);
}

void node_destroy(void *kernel) {
    GraphNode *node = kernel;
    if (!node) return;
    for (int i = 0; i < node->plan->parameter_count; i++) {
        free(node->arguments[i].words);
        free(node->arguments[i].text);
        free(node->arguments[i].texts);
    }
    free(node->input_dtypes);
    free((void *)node->output_dtypes);
    free(node);
}
