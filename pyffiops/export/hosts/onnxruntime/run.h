/* The state of one run of a node. */
#ifndef PFO_ONNX_RUN_H
#define PFO_ONNX_RUN_H

#include "node.h"

typedef struct Run {
    const GraphNode *node;
    OrtKernelContext *context;
    int made;              /* how many of the node's outputs have been allocated */
    struct Staged *staged; /* outputs that the kernel writes elsewhere */
    Invocation *on_device; /* for copies, once there are any */
    DeviceScope scope;
    Call call;
} Run;

/* These return whether they succeeded, and otherwise fail the call. */

/* tensors.c: onnxruntime's tensors, which are dense and on the node's device. */
bool succeeded(Run *run, OrtStatus *status);
bool get_input(Run *run, int port, Tensor *tensor);
bool make_output(Run *run, int port, Tensor *tensor); /* which has its dtype and shape */

/* staging.c: tensors that are column-major, or in host memory for a node on a GPU. */
COLD bool stage(Run *run, Tensor *tensor); /* gives it memory until the run ends */
bool transfer(Run *run, const Tensor *from, const Tensor *to);
COLD bool is_capturing(Run *run);

#endif
