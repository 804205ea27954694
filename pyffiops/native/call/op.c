#include "op.h"

#include "../arrays/array.h"
#include "elementwise.h"
#include "memo_cache.h"
#include "objects.h"
#include "ranges.h"

typedef struct Op {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    _Atomic(PythonPlan *)
        plan;              /* made at the first call, so that registering pays for no unused op */
    PyObject *plan_source; /* owns its memory */
    _Atomic(PyObject *) recorder; /* takes the calls that autograd records, once there is one */
    MemoCache memos;
} Op;

/* Of two threads that make one, the first to finish wins. */
static COLD const PythonPlan *make_plan(Op *op) {
    PyObject *source = PyObject_CallMethod((PyObject *)op, "_plan", NULL);
    PythonPlan *plan = source ? PyLong_AsVoidPtr(PyTuple_GET_ITEM(source, 0)) : NULL, *none = NULL;
    if (plan && atomic_compare_exchange_strong(&op->plan, &none, plan))
        op->plan_source = source;
    else
        Py_XDECREF(source);
    return plan ? op->plan : NULL;
}

/* Calls a hook of each framework that has an array in the call. */
static COLD int announce(Frame *frame, const char *event) {
    const PyTypeObject *last = NULL;
    for (const Array *array = frame->check.arrays; array; array = array->next) {
        if (is_built_in(array->kind) || Py_TYPE(array->object) == last) continue;
        last = Py_TYPE(array->object);
        if (!frame_hold(frame, call_python(PY_announce, last, event, frame->op))) return -1;
    }
    return 0;
}

static int read_call(Frame *frame, PyObject *const *given, Py_ssize_t count, PyObject *keywords) {
    if (match_arguments(frame, given, count, keywords) < 0) return -1;
    if (read_arguments(frame) < 0 || read_outputs(frame) < 0) return -1;
    if (UNLIKELY(frame->python->has_autocast) && announce(frame, "before_autocast") < 0) return -1;
    if (UNLIKELY(frame->check.plan->has_seeds) && read_seeds(frame) < 0) return -1;
    return UNLIKELY(frame->objects) ? take_objects(frame) : 0;
}

static bool owns_its_memory(const Array *array) { return owns_memory(array->object); }

static const Host host = {allocate_array, await_output, owns_its_memory};

static int check_inputs(Frame *frame) {
    if (UNLIKELY(frame->has_numbers) && type_numbers(frame) < 0) return -1;
    return choose_kernel(&frame->check) < 0 ? -1 : check_shapes(&frame->check);
}

static int prepare_outputs(Frame *frame) {
    Check *check = &frame->check;
    if (shape_outputs(check) < 0) return -1;
    if ((check->invocation.call.device != PFO_CPU || frame->stream) && enter_device(frame) < 0)
        return -1;
    return complete_outputs(check) < 0 || check_overlap(check) < 0
               ? -1
               : fill_slots(check, check->values);
}

static int note_writes(Frame *frame) {
    for (const Array *array = frame->check.arrays; array; array = array->next) {
        if ((array->flags & (WRITTEN | FRESH)) != WRITTEN || array->on_write == Py_None) continue;
        if (array->on_write &&
            !frame_hold(frame, PyObject_CallOneArg(array->on_write, array->object)))
            return -1;
        if (!array->on_write && array->kind->note_write) array->kind->note_write(array->object);
    }
    return 0;
}

static int run(Frame *frame) {
    Invocation *invocation = &frame->check.invocation;
    if (UNLIKELY(frame->has_numbers) && convert_numbers(frame) < 0) return -1;
    if (UNLIKELY(frame->check.plan->is_random) && announce(frame, "before_draw") < 0) return -1;
    if (invocation->device && order_before(frame) < 0) return -1;
    if (frame->check.written_count && note_writes(frame) < 0) return -1;
    if (UNLIKELY(frame->objects)) note_object_writes(frame);
    frame->error[0] = NULL;
    frame->thread = PyEval_SaveThread();
    run_kernel(&frame->check);
    restore_thread(frame->thread);
    /* Even a kernel that failed may have queued work, and made objects. */
    int ordered = invocation->device ? order_after(frame) : 0;
    if ((UNLIKELY(invocation->maker) && adopt_outputs(frame) < 0) || ordered < 0) return -1;
    return LIKELY(invocation->status == PFO_OK) ? 0 : -1;
}

static PyObject *end_call(Frame *frame, PyObject *result) {
    if (UNLIKELY(!result)) frame_raise(frame);
    if (UNLIKELY(frame->objects)) release_objects(frame);
    frame_end(frame);
    return result;
}

static COLD PyObject *reroute(PyObject *op, PyObject *const *given, Py_ssize_t count,
                              PyObject *keywords) {
    PyObject *type, *request, *traceback;
    PyErr_Fetch(&type, &request, &traceback);
    PyErr_NormalizeException(&type, &request, &traceback);
    Py_ssize_t total = count + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    PyObject *values = tuple_of_objects(given, total), *result = NULL;
    if (values)
        result = call_python(PY_reroute, op, request, values, keywords ? keywords : Py_None);
    Py_XDECREF(type);
    Py_XDECREF(request);
    Py_XDECREF(traceback);
    return result;
}

static COLD PyObject *call_in_range(PyObject *self, PyObject *const *given, Py_ssize_t count,
                                    PyObject *keywords);

static NOINLINE FLATTEN PyObject *call_in_full(PyObject *self, PyObject *const *given,
                                               Py_ssize_t count, PyObject *keywords) {
    const PythonPlan *plan = ((Op *)self)->plan;
    /* Making the plan is what finds a profiler that is already recording. */
    if (UNLIKELY(!plan)) return call_in_range(self, given, count, keywords);
    PyObject *result = NULL, *recorder = ((Op *)self)->recorder;
    if (UNLIKELY(recorder)) {
        result = PyObject_Vectorcall(recorder, given, count, keywords);
        if (result != Py_NotImplemented) return result;
        Py_CLEAR(result);
    }
    Frame frame;
    frame_begin(&frame, self, plan, &host);
    if (read_call(&frame, given, count, keywords) == 0 && check_inputs(&frame) == 0 &&
        prepare_outputs(&frame) == 0 && run(&frame) == 0)
        result = collect_outputs(&frame);
    if (result) remember_call(&((Op *)self)->memos, &frame, given, count, keywords);
    if (UNLIKELY(!end_call(&frame, result)) && PyErr_ExceptionMatches(Reroute))
        return reroute(self, given, count, keywords);
    return result;
}

static PyObject *call_now(PyObject *self, PyObject *const *given, Py_ssize_t count,
                          PyObject *keywords) {
    PyObject *result = repeat_call(&((Op *)self)->memos, given, count, keywords);
    return result || PyErr_Occurred() ? result : call_in_full(self, given, count, keywords);
}

static COLD PyObject *call_in_range(PyObject *self, PyObject *const *given, Py_ssize_t count,
                                    PyObject *keywords) {
    const PythonPlan *plan = ((Op *)self)->plan;
    if (!plan && !(plan = make_plan((Op *)self))) return NULL;
    Range range = range_begin(plan->plan.name, given, count);
    PyObject *result = call_now(self, given, count, keywords);
    range_end(range);
    return result;
}

static FLATTEN PyObject *call(PyObject *self, PyObject *const *given, size_t count_and_flag,
                              PyObject *keywords) {
    Py_ssize_t count = PyVectorcall_NARGS(count_and_flag);
    return UNLIKELY(is_profiling()) ? call_in_range(self, given, count, keywords)
                                    : call_now(self, given, count, keywords);
}

static PyObject *imported_modules; /* sys.modules */

/* A framework that is tracing would keep one draw for good, even in a call with none of its arrays.
 * While none is imported, the question is asked again only after the next import. */
static PyObject *call_random(PyObject *self, PyObject *const *given, size_t count_and_flag,
                             PyObject *keywords) {
    static _Atomic Py_ssize_t modules_when_unwatched;
    Py_ssize_t modules = PyDict_Size(imported_modules); /* none, late in Python's exit */
    if (modules > 0 && modules != modules_when_unwatched) {
        PyObject *is_watched = call_python(PY_before_random_call, self);
        if (!is_watched)
            return PyErr_ExceptionMatches(Reroute)
                       ? reroute(self, given, PyVectorcall_NARGS(count_and_flag), keywords)
                       : NULL;
        if (is_watched == Py_False) modules_when_unwatched = modules;
        Py_DECREF(is_watched);
    }
    return call(self, given, count_and_flag, keywords);
}

static PyObject *mark_random(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    ((Op *)self)->vectorcall = call_random;
    Py_RETURN_NONE;
}

/* It is never replaced, since another thread may be in it. */
static PyObject *set_recorder(PyObject *self, PyObject *recorder) {
    PyObject *none = NULL;
    if (!atomic_compare_exchange_strong(&((Op *)self)->recorder, &none, Py_NewRef(recorder)))
        Py_DECREF(recorder);
    Py_RETURN_NONE;
}

static PyObject *output_shapes(PyObject *self, PyObject *const *given, Py_ssize_t count,
                               PyObject *keywords) {
    const PythonPlan *plan = ((Op *)self)->plan;
    if (!plan && !(plan = make_plan((Op *)self))) return NULL;
    int device = count > 0 ? (int)PyLong_AsLong(given[0]) : -1;
    if (device < 0) return PyErr_Format(PyExc_TypeError, "the first argument is a PfoDevice");
    PyObject *result = NULL;
    Frame frame;
    frame_begin(&frame, self, plan, &host);
    if (read_call(&frame, given + 1, count - 1, keywords) == 0) {
        frame.check.invocation.call.device = device;
        if (check_inputs(&frame) == 0) result = collect_output_shapes(&frame);
    }
    return end_call(&frame, result);
}

/* XLA's threads may still read it while Python exits, so it is never freed. */
static PyObject *lasting_plan(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *source = PyObject_CallMethod(self, "_plan", NULL);
    return source ? Py_NewRef(PyTuple_GET_ITEM(source, 0)) : NULL;
}

static PyObject *op_new(PyTypeObject *type, PyObject *Py_UNUSED(arguments),
                        PyObject *Py_UNUSED(keywords)) {
    /* The subclass has a __call__ in Python for torch.compile to read. Real calls bypass it. */
    if (type->tp_call != PyVectorcall_Call) {
        type->tp_call = PyVectorcall_Call;
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    }
    Op *op = (Op *)type->tp_alloc(type, 0);
    if (op) op->vectorcall = call;
#if defined(Py_GIL_DISABLED) && PY_VERSION_HEX >= 0x030e0000
    /* Saves threads from contending for its reference count in every call. */
    if (op) PyUnstable_Object_EnableDeferredRefcount((PyObject *)op);
#endif
    return (PyObject *)op;
}

static void op_dealloc(PyObject *self) {
    forget_calls(&((Op *)self)->memos);
    Py_XDECREF(((Op *)self)->plan_source);
    PyObject *recorder = ((Op *)self)->recorder;
    Py_XDECREF(recorder);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"_output_shapes", (PyCFunction)(void (*)(void))output_shapes, METH_FASTCALL | METH_KEYWORDS,
     "Check a call as if its arrays were on the PfoDevice given first, run the shape function\n"
     "but no kernel, and return a list with the shape, or list of shapes, of each output."},
    {"_lasting_plan", lasting_plan, METH_NOARGS,
     "Return the address of a Plan that is kept for good."},
    {"_mark_random", mark_random, METH_NOARGS, "Tell tracing frameworks of each later call."},
    {"_set_recorder", set_recorder, METH_O,
     "Offer each call that is not remembered to a function, which may give NotImplemented."},
    {0},
};

static PyTypeObject OpType = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pyffiops._core.Op",
    .tp_basicsize = sizeof(Op),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Op, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_new = op_new,
    .tp_dealloc = op_dealloc,
    .tp_methods = methods,
};

int op_install(PyObject *module) {
    imported_modules = Py_NewRef(PyImport_GetModuleDict());
    if (objects_install(module) < 0 || ranges_install(module) < 0) return -1;
    return PyModule_AddType(module, &OpType);
}
