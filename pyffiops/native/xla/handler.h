/* Runs kernels for XLA, on its threads and without Python. */
#ifndef PFO_XLA_HANDLER_H
#define PFO_XLA_HANDLER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns the address of the handler for a PfoDevice. XLA may put the calls of one that is
 * capturable in a CUDA graph, and replay them without calling it again. */
uintptr_t pfo_xla_handler(int device, bool is_capturable);

/* Makes one of a Plan's kernels known, for good, under the key by which compiled programs name it.
 * They hold no address, so they stay valid in other processes. Returns false if memory has run out.
 */
bool pfo_xla_add_kernel(int64_t key, uintptr_t plan, int kernel);

/* Rewrites a call whose key is unknown for a build that is known, or returns NULL with a message.
 * It is asked once for each such call. */
typedef const int64_t *(*PfoXlaTranslator)(const int64_t *question, size_t count, char *message,
                                           size_t message_size);

/* `function` may be NULL. Returns whether a thread may still be in the earlier one. */
bool pfo_xla_set_translator(PfoXlaTranslator function);

#endif
