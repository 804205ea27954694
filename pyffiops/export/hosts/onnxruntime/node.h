/* An ONNX node as a call of an op. docs/abi.md describes its attributes. */
#ifndef PFO_ONNX_NODE_H
#define PFO_ONNX_NODE_H

#include <library/library.h>

#include "ort_abi.h"

typedef struct NodeType {
    const Plan *plan;
    const char *name;
    const char *keys; /* of its signature, and then of the earlier ones whose calls it takes */
    const char *declaration;
    const int64_t *defaults; /* for each parameter, a count and that many words; or -1 for none */
    bool has_cuda;
} NodeType;

/* These are generated. */
extern const NodeType node_types[];
extern const int node_type_count, node_format, dtype_count;
extern const char node_domain[];
extern const uint8_t element_types[]; /* ONNX's for each PfoDType, or 0 */

/* A stretch of a node's inputs, or of its outputs. */
typedef struct Ports {
    int first, count;
} Ports;

/* What a node says of one parameter or output. */
typedef struct Argument {
    bool is_absent;
    int kind; /* the parameter's, or that of the number which stands for its array */
    Ports inputs, outputs;
    int64_t count;  /* of words, or else of texts */
    int64_t *words; /* an attribute's integers, bits of doubles, or bytes */
    char *text;     /* the same, as bytes */
    const char **texts;
    int dtype;
} Argument;

typedef struct GraphNode {
    const Api *api;
    const Plan *plan;
    int device, device_index;
    int input_count, output_count;
    uint8_t *input_dtypes; /* for an input whose elements are not of its ONNX type, else 0 */
    _Atomic uint8_t *output_dtypes; /* once a run has found that the model agrees, else 0 */
    Argument arguments[];
} GraphNode;

/* node.c */
OrtStatus *node_create(const Api *api, const NodeType *type, int device, const OrtKernelInfo *info,
                       GraphNode **made);
void node_destroy(void *node);

/* compute.c */
OrtStatus *node_compute(void *node, OrtKernelContext *context);

#endif
