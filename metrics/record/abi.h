/* The recorder's C ABI, in libddpd_record.so.
 *
 * Every function may be called from any thread, and from forked children. None locks, allocates or
 * makes a system call, except to log a kind of misuse for the first time. Without a daemon they do
 * nothing. Text is a pointer and a size in bytes, and need not end in NUL. */
#pragma once

#include <stddef.h> /* NOLINT(modernize-deprecated-headers): this is C */
#include <stdint.h> /* NOLINT(modernize-deprecated-headers) */

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Whether this process has a daemon to record for. */
int ddpd_attached(void);

void ddpd_record_start(const char* type, size_t type_size, const char* key, size_t key_size,
                       const char* name, size_t name_size);
void ddpd_record_end(const char* type, size_t type_size, const char* key, size_t key_size);

/* Finds or makes the series of a family in families.hpp, with one NUL-terminated value for each of
 * its labels. The handle lasts as long as the process. It is null without a daemon and past the
 * limit on series, and the three functions below accept that. */
void* ddpd_series_open(uint32_t family, const char* const* labels, size_t label_count);
void ddpd_histogram_observe(void* series, uint64_t nanoseconds);
void ddpd_counter_add(void* series, uint64_t amount);
void ddpd_gauge_set(void* series, double value);

/* The region's Progress of progress.hpp; null without a daemon. */
void* ddpd_progress(void);

/* Sets ddpd_last_progress_timestamp_seconds to now. */
void ddpd_note_progress(void);

/* Says that this worker is about to fail, which can be long before it has exited. */
void ddpd_note_failure(void);

/* Takes a Milestone of region.hpp. */
void ddpd_note_milestone(uint32_t milestone);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
