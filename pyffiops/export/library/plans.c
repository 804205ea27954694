/* Unpacks what pyffiops/export/plans.py wrote. */
#include "plans.h"

/* Each step is a varint, whose lowest 3 bits say what the rest of it means. */
enum { WORD, ZEROS, IN_PLANS, IN_CONSTANTS, PLUGIN_CODE, CORE_CODE };

static uint64_t read_varint(const char **at) {
    uint64_t number = 0;
    for (int shift = 0;; shift += 7) {
        unsigned char byte = (unsigned char)*(*at)++;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return number;
    }
}

static uintptr_t address_of(int kind, uint64_t value, const PfoFunction *code) {
    switch (kind) {
    case IN_PLANS: return (uintptr_t)plan_memory + value;
    case IN_CONSTANTS: return (uintptr_t)packed_plans.constants + value;
    case PLUGIN_CODE: return code ? (uintptr_t)code[value / RECORD_ALIGNMENT] : 0;
    default: return (uintptr_t)packed_plans.functions[value];
    }
}

bool unpack_plans(const PfoFunction *code) {
    char *next = (char *)plan_memory;
    bool is_whole = true;
    for (const char *at = packed_plans.steps; at < packed_plans.steps + packed_plans.size;) {
        uint64_t step = read_varint(&at), value = step >> 3;
        if ((step & 7) == ZEROS) {
            next += 4 * value;
        } else if ((step & 7) == WORD) {
            next = (char *)memcpy(next, &(uint32_t){(uint32_t)value - 1}, 4) + 4;
        } else {
            uintptr_t address = address_of(step & 7, value, code);
            next = (char *)memcpy(next, &address, sizeof address) + sizeof address;
            is_whole &= address != 0;
        }
    }
    return is_whole;
}
