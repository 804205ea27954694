#include <stdarg.h>

#include "host.h"

static _Thread_local char message[1280];

const char *last_error(void) { return message; }

void set_error(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
}
