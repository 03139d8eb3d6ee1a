/* The meter's C ABI, in libddpd_meter.so. Its caller says what a training step is doing, and it
 * turns that into the metrics of hooks, steps, phases and waits, and into the worker's progress.
 *
 * Every function may be called from any thread. Without a daemon they only number the models. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

/* From now on, times are those at which that device's current stream gets to each call. If they
 * cannot be had, it warns. Only the first call counts. `type` is torch's name, such as "cuda". */
void ddpd_use_device(const char* type, int index);

/* A span by the device's clock. The first returns 0 and does nothing if there is no such clock. */
int ddpd_device_span_start(const char* type, const char* key, const char* name);
void ddpd_device_span_end(const char* type, const char* key);

/* Returns the model's number, and puts its `model` label into the 128 bytes at `label`: `name`,
 * numbered if an earlier model had that. `group` names its ranks, and is the same on all. */
uint32_t ddpd_model_open(const char* name, const char* group, char* label);
void ddpd_model_close(uint32_t model);

/* Takes a Moment of meter.hpp. */
void ddpd_model_note(uint32_t model, uint32_t moment);

/* Before the call of a hook, which counts as a wait: ddpd_wait_end() comes after it. Returns the
 * bucket's number. */
uint64_t ddpd_bucket_begin(uint32_t model, const char* hook, uint64_t gradient_bytes);
/* Its result is usable, or it has failed. Only the first call counts. `sent_bytes` is negative if
 * nobody knows. */
void ddpd_bucket_land(uint64_t bucket, const char* op, int64_t sent_bytes, int is_lossy,
                      int failed);

/* Around a wait for other ranks, with a Source of progress.hpp, and its model or 0. They may nest.
 */
void ddpd_wait_begin(uint32_t source, uint32_t model);
void ddpd_wait_end(void);

/* Starts to show the daemon that this process is not frozen. A model or a wait does so too. */
void ddpd_watch(void);

/* The first blocks until the daemon wants this process's stacks. Unless the second follows within a
 * second, a thread that does nothing else gets `signal`, if that is not 0 and has kept its handler.
 */
void ddpd_await_stack_request(int signal);
void ddpd_take_stack_request(void);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
