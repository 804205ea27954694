/* Gives a number the dtype of the array that it stands for, as pyffiops/calling/elementwise.py
 * does. Compiling the call has made sure that it is of no higher kind than the dtype. */
#include <float.h>
#include <math.h>

#include "steps.h"

static bool as_integer(const NumbaValue *value, Element *element) {
    uint64_t bits =
        value->source == PFO_BOOL ? *(const uint8_t *)value->data : *(const uint64_t *)value->data;
    bool is_negative = value->source == PFO_INT64 && (int64_t)bits < 0;
    bool is_signed = value->dtype <= PFO_INT64;
    int size = dtype_sizes[value->dtype];
    switch (size) {
    case 1: element->bits8 = (uint8_t)bits; break;
    case 2: element->bits16 = (uint16_t)bits; break;
    case 4: element->bits32 = (uint32_t)bits; break;
    default: element->bits64 = bits;
    }
    uint64_t largest = UINT64_MAX >> (64 - 8 * size + is_signed);
    return is_negative ? is_signed && ~bits <= largest : bits <= largest;
}

static bool as_inexact(const NumbaValue *value, Element *element) {
    const double *given = value->data;
    double real, imaginary = value->source == PFO_COMPLEX128 ? given[1] : 0;
    switch (value->source) {
    case PFO_BOOL: real = *(const uint8_t *)value->data; break;
    case PFO_INT64: real = (double)*(const int64_t *)value->data; break;
    case PFO_UINT64: real = (double)*(const uint64_t *)value->data; break;
    default: real = given[0];
    }
    if (value->dtype == PFO_FLOAT64 || value->dtype == PFO_COMPLEX128) {
        element->wide[0] = real, element->wide[1] = imaginary;
        return true;
    }
    element->narrow[0] = (float)real, element->narrow[1] = (float)imaginary;
    return !isfinite(real) || !isfinite(imaginary) ||
           (isfinite(element->narrow[0]) && isfinite(element->narrow[1]));
}

bool convert_number(const NumbaValue *value, Element *element) {
    return value->dtype <= PFO_UINT64 ? as_integer(value, element) : as_inexact(value, element);
}

/* With as few digits as Python shows. Of a complex number, that is its larger part. */
static void write_real(const NumbaValue *value, char *text, size_t size) {
    const double *parts = value->data;
    double real = parts[value->source == PFO_COMPLEX128 && fabs(parts[1]) > fabs(parts[0])];
    for (int digits = 1; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, size, "%.*g", digits, real);
        if (strtod(text, NULL) == real) return;
    }
}

static COLD void *out_of_range(Call *call, int index, const NumbaValue *value) {
    char number[32];
    if (value->source == PFO_INT64)
        snprintf(number, sizeof number, "%lld", (long long)*(const int64_t *)value->data);
    else if (value->source == PFO_UINT64)
        snprintf(number, sizeof number, "%llu", (unsigned long long)*(const uint64_t *)value->data);
    else
        write_real(value, number, sizeof number);
    refuse(&call->check, "%s is %s, which is out of range for %s.",
           call->check.plan->parameters[index].name, number, dtype_names[value->dtype]);
    return NULL;
}

void *element_of(Call *call, int index, const NumbaValue *value) {
    if (LIKELY(value->source == value->dtype)) return value->data;
    char *room = check_take(&call->check, 2 * sizeof(Element));
    if (!room) return NULL;
    Element *element = (Element *)(room + (0 - (uintptr_t)room) % sizeof(Element));
    return convert_number(value, element) ? element : out_of_range(call, index, value);
}
