#include <stddef.h>

void scale_cpu(const float *x, float *y, size_t n, float s);
