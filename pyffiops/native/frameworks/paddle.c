/* The fast path for dense Paddle tensors. pyffiops/frameworks/paddle/arrays.py is the whole truth.
 *
 * A plain call's outputs are pyffiops' own. `to_paddle` passes like= a tensor of a type that has
 * the second kind here, whose outputs are Paddle's. */
#include "../arrays/array.h"
#include "../arrays/dlpack.h"
#include "../arrays/dtypes.h"

/* What arrays.py gives, kept for good once the first tensor is read. */
static _Atomic(PyObject *) parts;
static _Atomic(const DlExchange *) api;
enum { EXCHANGE, IS_DENSE, HAS_STORAGE, STOPS_GRADIENT, IS_GRAD_ENABLED, BUMP_VERSION, EMPTY };

static PyObject *part(int index) { return PyTuple_GET_ITEM((PyObject *)parts, index); }

static COLD int connect(void) {
    PyObject *found = call_python(PY_paddle_parts);
    if (!found) return -1;
    const DlExchange *table = dlpack_exchange(PyTuple_GET_ITEM(found, EXCHANGE));
    api = table && table->view && table->current_stream ? table : NULL;
    parts = found;
    return 0;
}

/* Returns 1 or 0 for a function's answer about a tensor, or about nothing; or -1. */
static int ask(int index, PyObject *tensor) {
    PyObject *answer = PyObject_Vectorcall(part(index), &tensor, tensor != NULL, NULL);
    Py_XDECREF(answer);
    return answer ? answer == Py_True : -1;
}

/* Whether the tensor is its memory and no more, and autograd need not hear of it; or -1. */
static int is_plain(PyObject *tensor) {
    int answer = ask(IS_DENSE, tensor);
    if (answer > 0) answer = ask(HAS_STORAGE, tensor);
    if (answer <= 0 || (answer = ask(STOPS_GRADIENT, tensor))) return answer;
    answer = ask(IS_GRAD_ENABLED, NULL);
    return answer < 0 ? -1 : !answer;
}

static int read_tensor(Frame *frame, Array *array) {
    if (UNLIKELY(!parts) && connect() < 0) return -1;
    int plain = api ? is_plain(array->object) : 0;
    if (plain <= 0) return plain < 0 ? -1 : DECLINED;
    DlTensor view;
    if (api->view(array->object, &view) != 0) {
        PyErr_Clear(); /* Python meets the same failure, and explains it */
        return DECLINED;
    }
    return dlpack_read(frame, array, &view);
}

/* Only for tensors of the fast path: Python gives the others their stream. */
static int current_stream(int device, int index, void **stream) {
    return api->current_stream(device, index, stream) == 0 ? 0 : -1;
}

static void bump_version(PyObject *tensor) {
    if (ask(BUMP_VERSION, tensor) < 0) PyErr_WriteUnraisable(tensor);
}

static PyObject *allocate_ours(const Invocation *invocation, int dtype, int ndim,
                               const int64_t *shape) {
    return foreign_kind.allocate(invocation, dtype, ndim, shape);
}

static PyObject *allocate(const Invocation *invocation, int dtype, int ndim, const int64_t *shape) {
    const PfoCall *call = &invocation->call;
    return PyObject_CallFunction(part(EMPTY), "Nii", tuple_of_sizes(shape, ndim), dtype,
                                 call->device == PFO_CPU ? -1 : call->device_index);
}

const ArrayKind paddle_kind = {"paddle", .allocate = allocate_ours, .read = read_tensor,
                               .stream = current_stream, .note_write = bump_version};

const ArrayKind paddle_place_kind = {"paddle_place", .allocate = allocate, .read = read_tensor,
                                     .stream = current_stream};
