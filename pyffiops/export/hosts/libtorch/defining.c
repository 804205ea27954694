/* Defines the operators, as this library is loaded into a process that has libtorch. */
#define _GNU_SOURCE
#include "operators.h"

#include <link.h>

/* The version of torch whose conventions for the stack this host follows: 2.10. */
#define CONVENTIONS (UINT64_C(2) << 56 | UINT64_C(10) << 48)

/* Libraries are never deleted, since that would undefine their operators. */
static void *library_at(const char *namespace, const char *key) {
    void *library = NULL;
    int error = key ? torch.at_key(namespace, key, "pyffiops", 0, &library)
                    : torch.fragment(namespace, "pyffiops", 0, &library);
    return error ? NULL : library;
}

static bool declare(const char *namespace, const char *schema, bool is_random) {
    void *library = library_at(namespace, NULL);
    if (library && is_random && torch.define_tagged && torch.random_tag)
        return torch.define_tagged(library, schema, &(int32_t){torch.random_tag()}, 1) == 0;
    return library && torch.define(library, schema) == 0;
}

static void implement(const char *namespace, const char *name, const char *key, Boxed kernel) {
    void *library = library_at(namespace, key);
    if (library) torch.implement(library, name, kernel, CONVENTIONS);
}

/* Without this, autograd would only warn, and take the derivative to be zero. */
static void deny_derivative(const char *namespace, const char *name) {
    enum { REGISTER };
    void *library = torch.has_autograd ? library_at(namespace, "Autograd") : NULL;
    if (!library) return;
    CxxObject kernel = torch.no_derivative();
    torch.implement_with(library, name, &kernel, REGISTER);
    torch.destroy_function(&kernel);
}

/* Returns whether the name was free. */
static bool define(const Operator *each, const char *namespace, bool should_be_free) {
    int length = (int)strcspn(each->schema, "(");
    char qualified[strlen(namespace) + length + 3], warning[sizeof qualified + 128];
    snprintf(qualified, sizeof qualified, "%s::%.*s", namespace, length, each->schema);
    const char *name = qualified + strlen(namespace) + 2;
    if (!has_operator(qualified) && declare(namespace, each->schema, each->flags & IS_RANDOM)) {
        implement(namespace, name, "CompositeExplicitAutograd", each->kernel);
        deny_derivative(namespace, name);
        return true;
    }
    if (should_be_free) {
        snprintf(warning, sizeof warning,
                 "%s is defined already, so the exported library's operator is not used.",
                 qualified);
        torch.warn("pyffiops", "defining.c", 0, warning);
    }
    return false;
}

/* pyffiops may yet be imported, and have a kernel for every key at once. */
static void define_check(const char *name, const char *parameters) {
    char text[256];
    snprintf(text, sizeof text, "pyffiops::%s", name);
    if (has_operator(text)) return;
    snprintf(text, sizeof text, "%s(str op, str labels, %s) -> ()", name, parameters);
    if (!declare("pyffiops", text, false)) return;
    implement("pyffiops", name, "CPU", require_disjoint);
    implement("pyffiops", name, "CUDA", require_disjoint);
}

static int is_pyffiops(struct dl_phdr_info *library, UNUSED size_t size, UNUSED void *nothing) {
    return strstr(library->dlpi_name, "/pyffiops/_core.") != NULL;
}

__attribute__((constructor(LOADING_PRIORITY + 1))) static void define_operators(void) {
    if (!find_torch()) return;
    /* onnxruntime may load this library beside pyffiops, which needs the usual names to export a
     * program that this library can run. */
    if (!is_namespace_chosen && dl_iterate_phdr(is_pyffiops, NULL)) return;
    for (const Operator *each = operators; each->plan; each++) {
        /* Unless it was chosen, the first has the plugin's digest: what is there is the same op. */
        bool is_new = is_namespace_chosen;
        for (const char *next = each->namespaces, *end; (end = strchr(next, ' ')); next = end + 1) {
            char namespace[end - next + 1];
            snprintf(namespace, sizeof namespace, "%s", next);
            is_new = define(each, namespace, is_new);
        }
    }
    if (!needs_overlap_checks) return;
    define_check("require_disjoint", "Tensor(a!)[] written, Tensor(b!)[] results");
    define_check("require_disjoint_views", "Tensor[] views");
}
