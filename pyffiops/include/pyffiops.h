/* Write a pyffiops plugin in C11 or C++17. A plugin links to nothing:
 *
 *     cc -shared -fPIC -fvisibility=hidden -I$(pyffiops include) ops.c -o libops.so
 *
 * This file has the declarations, <pyffiops/call.h> the functions that kernels use, and
 * <pyffiops/abi.h> the binary layout. Declarations stand at file scope, end with a semicolon, and
 * may come in any order and from any file of the plugin. Their text must be string literals.
 */
#ifndef PYFFIOPS_H
#define PYFFIOPS_H

#include "pyffiops/abi.h"
#include "pyffiops/binary.h"
#include "pyffiops/call.h"
#include "pyffiops/elementwise.h"
#include "pyffiops/launch.h"

/* Names the plugin. Optional: the default is the file's name, less "lib" and its suffixes. */
#define PFO_PLUGIN(name, version) PFO_DECLARE_(1, PFO_RECORD_PLUGIN, #name "\0" version)

/* PFO_OP(name, signature) or PFO_OP(name, signature, documentation) declares an op. */
#define PFO_OP(name, ...)                                                                          \
    PFO_MARK_DEBUG_(#name)                                                                         \
    PFO_DECLARE_(1, PFO_RECORD_OP, #name "\0" PFO_EXPAND_(PFO_OP_TEXT_(__VA_ARGS__, "", "")))

/* Registers a PfoFunction for a device (cpu, cuda, rocm or a custom device's name) and one value of
 * each dtype variable: "", "T=float32" or "F=float32,Q=int8". Outputs reach it uninitialised. A GPU
 * kernel queues its work on pfo_stream(call) and returns without waiting. It is called for empty
 * arrays too. */
#define PFO_KERNEL(op, device, binding, function)                                                  \
    PFO_CODE_(PFO_UNIQUE_, 1, PFO_RECORD_KERNEL, #op "\0" #device "\0" binding,                    \
              PFO_RUNNER_(PFO_RUN_ON_##device##_), function)

/* Registers a PfoFunction that sets the output axes written as `_`, with pfo_set_dim. It runs on
 * the host before outputs exist, and sees shapes, dtypes and attributes but no array data. */
#define PFO_SHAPE(op, function)                                                                    \
    PFO_CODE_(PFO_UNIQUE_, 1, PFO_RECORD_SHAPE, #op, pfo_run_cpu_, function)

/* PFO_GRAD(op, backward) names an op's gradient op. Its parameters are matched by name with the
 * op's parameters, its outputs and `d_<output>`; its outputs are named `d_<input>`.
 * PFO_GRAD(op, other, "src=d_y, d_x=result") uses an op that has other names: its parameter `src`
 * is given `d_y`, and `d_x` is its output `result`. */
#define PFO_GRAD(op, ...)                                                                          \
    PFO_BY_COUNT_((__VA_ARGS__, PFO_RENAMED_, PFO_GRAD_, ),                                        \
                  (PFO_RECORD_RENAMED_GRAD, #op, #__VA_ARGS__, (__VA_ARGS__)))

/* PFO_JVP(op, tangent_op) gives an op forward-mode differentiation. The tangent op's parameters are
 * matched by name with the op's parameters, its outputs and `t_<input>`; its outputs are named
 * `t_<output>`. It takes renames too: a linear op may say PFO_JVP(op, op, "x=t_x, t_y=y"). */
#define PFO_JVP(op, ...)                                                                           \
    PFO_BY_COUNT_((__VA_ARGS__, PFO_RENAMED_, PFO_JVP_, ),                                         \
                  (PFO_RECORD_JVP, #op, #__VA_ARGS__, (__VA_ARGS__)))

/* Says that the op's gradient is by design not its derivative. */
#define PFO_STRAIGHT_THROUGH(op) PFO_DECLARE_(1, PFO_RECORD_TRAIT, #op "\0straight_through")

/* Says that each device's kernel may trade accuracy for speed in a way of its own. */
#define PFO_APPROXIMATE(op) PFO_DECLARE_(1, PFO_RECORD_TRAIT, #op "\0approximate")

/* Says that equal arguments may give different results. */
#define PFO_RANDOM(op) PFO_DECLARE_(1, PFO_RECORD_TRAIT, #op "\0random")

/* Says what torch's autocast casts the op's floats to: float32, lower for the autocast dtype, or
 * mixed, which is lower only for arrays that must have one dtype and do not. */
#define PFO_AUTOCAST(op, target) PFO_DECLARE_(1, PFO_RECORD_TRAIT, #op "\0autocast=" #target)

/* Says that items along these variadic axes are independent, in the op and in its derivatives. vmap
 * then makes one call, and a sharded or chunked array is computed piece by piece. */
#define PFO_BATCHED(op, run) PFO_DECLARE_(1, PFO_RECORD_TRAIT, #op "\0batched=" #run)

/* Says that items along one named axis are independent, in the op and in its derivatives. A sharded
 * or chunked array is then computed piece by piece. */
#define PFO_BATCH_AXIS(op, axis) PFO_DECLARE_(1, PFO_RECORD_TRAIT, #op "\0batch_axis=" #axis)

/* Says that the op's GPU kernels do nothing but queue work on their stream, which depends only on
 * the call's arguments. XLA may then record a call in a CUDA graph and replay it. Such a kernel
 * must not wait for the GPU, allocate, use pfo_scratch, or read or change any state on the host. */
#define PFO_CAPTURABLE(op) PFO_DECLARE_(1, PFO_RECORD_TRAIT, #op "\0capturable")

/* PFO_TYPE(name, destroy) or PFO_TYPE(name, destroy, documentation) declares a class, whose objects
 * are pointers that kernels give to pfo_set_object. destroy(pointer) is called once for each. */
#define PFO_TYPE(name, ...) PFO_EXPAND_(PFO_TYPE_(PFO_UNIQUE_, #name, __VA_ARGS__, "", ""))

/* Names that end in an underscore are private. A `version` is the lowest that a record needs. */

/* Belongs to the PFO_KERNEL with the same first three arguments. The host runs it before it zeroes
 * an array that the caller gave, so that a refused call leaves that alone. It reads only attributes
 * and shapes. A host may skip it, so the kernel must make the same checks. */
#define PFO_PRECHECK_(op, device, binding, function)                                               \
    PFO_CODE_(PFO_UNIQUE_, 1, PFO_RECORD_PRECHECK, #op "\0" #device "\0" binding, pfo_run_cpu_,    \
              function)

/* `name` is quoted before any macro that has the same name is expanded. */
#define PFO_GRAD_(kind, op, name, all) PFO_DECLARE_(1, PFO_RECORD_GRAD, op "\0" name)
#define PFO_JVP_(kind, op, name, all) PFO_DECLARE_(1, kind, op "\0" name "\0")
#define PFO_RENAMED_(kind, op, name, all) PFO_DECLARE_(1, kind, op "\0" PFO_RENAMES_ all)
#define PFO_RENAMES_(other, renames) #other "\0" renames
#define PFO_BY_COUNT_(choices, arguments) PFO_APPLY_(PFO_THIRD_ choices, arguments)
#define PFO_APPLY_(macro, arguments) macro arguments
#define PFO_THIRD_(first, second, third, ...) third

#ifdef PFO_DEBUG
#define PFO_MARK_DEBUG_(op) PFO_DECLARE_(1, PFO_RECORD_TRAIT, op "\0debug");
#else
#define PFO_MARK_DEBUG_(op)
#endif

#define PFO_UNIQUE_ PFO_JOIN_(pfo_declared_, __COUNTER__)
#define PFO_QUOTE2_(text) #text
#define PFO_QUOTE_(text) PFO_QUOTE2_(text)
#define PFO_OP_TEXT_(signature, documentation, ...)                                                \
    signature "\0" documentation "\0" PFO_QUOTE_(PFO_ABI_VERSION)
#define PFO_SEMICOLON_ struct PfoUnused_

#define PFO_RECORD_(id, version, kind, strings)                                                    \
    PFO_IN_RECORDS_ static const struct PFO_JOIN_(id, _type) {                                     \
        PfoRecord header;                                                                          \
        char text[sizeof(strings)];                                                                \
    } id = {{PFO_RECORD_MAGIC, sizeof(PfoRecord) + sizeof(strings), version, kind}, strings}

#define PFO_DECLARE_(version, kind, strings) PFO_DECLARE_AS_(PFO_UNIQUE_, version, kind, strings)
#define PFO_DECLARE_AS_(id, version, kind, strings)                                                \
    PFO_RECORD_(id, version, kind, strings);                                                       \
    PFO_KEEP_(id) PFO_SEMICOLON_

#ifdef __cplusplus
struct PfoAnyPointer_ {
    void *pointer;
    template <class T> operator T *() const { return static_cast<T *>(pointer); }
};
#define PFO_FROM_VOID_(pointer)                                                                    \
    PfoAnyPointer_ { pointer }
#else
#define PFO_FROM_VOID_(pointer) pointer
#endif

#define PFO_TYPE_(id, name, destroy, documentation, ...)                                           \
    PFO_RECORD_(id, 2, PFO_RECORD_CLASS, name "\0" documentation);                                 \
    static void PFO_JOIN_(id, _destroy)(void *pfo_object_) {                                       \
        destroy(PFO_FROM_VOID_(pfo_object_));                                                      \
    }                                                                                              \
    PFO_IN_ENTRIES_ static PfoEntry PFO_JOIN_(id, _entry) = {                                      \
        sizeof(PfoEntry), 2, &id.header, (PfoFunction)(void (*)(void))PFO_JOIN_(id, _destroy),     \
        NULL};                                                                                     \
    PFO_KEEP_(PFO_JOIN_(id, _entry)) PFO_SEMICOLON_

#define PFO_CODE_(id, version, kind, strings, run, function)                                       \
    PFO_RECORD_(id, version, kind, strings);                                                       \
    PFO_ENTRY_(id, version, run, function)

#define PFO_ENTRY_(id, version, run, function)                                                     \
    static int PFO_JOIN_(id, _run)(const PfoCall *pfo_call_) { return run(pfo_call_, function); }  \
    PFO_IN_ENTRIES_ static PfoEntry PFO_JOIN_(id, _entry) = {                                      \
        sizeof(PfoEntry), version, &id.header, PFO_JOIN_(id, _run),                                \
        (void (*)(void))(PfoFunction)(function)};                                                  \
    PFO_KEEP_(PFO_JOIN_(id, _entry)) PFO_SEMICOLON_

#endif
