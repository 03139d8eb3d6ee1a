/* Spans, as a C ABI in libddpd_record.so. record.hpp says what they mean.
 *
 * Every function may be called from any thread, and from forked children. None locks, allocates or
 * makes a system call, except to log a kind of misuse for the first time. Without a daemon they do
 * nothing. Text is a pointer and a size in bytes, and need not end in NUL. */
#pragma once

#include <stddef.h> /* NOLINT(modernize-deprecated-headers): this is C */

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Whether this process has a daemon to record for. */
int ddpd_attached(void);

void ddpd_record_start(const char* type, size_t type_size, const char* key, size_t key_size,
                       const char* name, size_t name_size);
void ddpd_record_end(const char* type, size_t type_size, const char* key, size_t key_size);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
