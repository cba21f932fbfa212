/* A stand-in for the CUDA runtime that needs no GPU and holds its callers to NVIDIA's rules.
 *
 * What the real runtime refuses, this refuses with the same error. What the real one leaves
 * undefined, this reports on standard error before it aborts. Where the real one may finish work
 * late, this finishes it as late as is allowed.
 *
 * DOUBLE_DEVICES (2) and DOUBLE_MEMORY (1 GiB for each device and process) size the machine,
 * DOUBLE_VERSION gives the runtime's version, DOUBLE_PINS_FILES=1 lets mapped files be page-locked,
 * and CUDA_VISIBLE_DEVICES is obeyed. */
#ifndef DOUBLE_H
#define DOUBLE_H

#include <stdbool.h>

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>

/* Lets `spared` calls of the named function through (of any, if NULL), and fails the next. */
void double_fail(const char *function, long spared, cudaError_t error);
/* Whether that failure is still to come. Asking cancels it. */
bool double_cancel_failure(void);
/* How often the named function has been called. */
long double_calls(const char *function);
/* How many allocations, imports and registrations this process has. */
long double_ranges(void);
#pragma GCC visibility pop

/* The body of a runtime call: one thread at a time, and only if the call is not to fail. */
#define CALL(work) end_call(begin_call(__func__) ? (work) : refusal())
bool begin_call(const char *function);
cudaError_t refusal(void);
cudaError_t end_call(cudaError_t error);

_Noreturn void violation(const char *rule);
long setting(const char *name, long otherwise);
int current_device(void);
/* The device's number on the machine, whichever are visible. */
int physical_device(int device);

enum range_kind { ALLOCATED, IMPORTED, REGISTERED };

/* Addresses that the runtime knows. Those of a device fault, and `bytes` is where the data is. */
struct range {
  enum range_kind kind;
  char *start, *bytes;
  size_t size;
  int device, fd, opens;
  bool read_only;
  unsigned long long serial;
  struct range *next;
};
/* A range that any of these bytes lie in, or NULL. */
struct range *range_over(const void *start, size_t size);
/* Whether it is imported and its exporter has ended. */
bool is_orphaned(const struct range *range);
void check_pages(const struct range *range);

bool has_work_on(const struct range *range);

#endif
