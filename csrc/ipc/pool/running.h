/* The supervisor's dealings with the job that a worker is running. None of them waits for a lock of
 * the heap's, which a stopped process may have. */
#ifndef SHS_IPC_POOL_RUNNING_H
#define SHS_IPC_POOL_RUNNING_H

#include "ipc/pool/shared.h"

/* Kills the worker if its job is overdue or cancelled, and returns when that job will be due, or
 * SHS_FOREVER. Time before `continued_at` does not count. `*overdue` gets such a job's number. */
int64_t shs_running_enforce(struct shs_memory *control, uint32_t worker, int64_t continued_at,
                            uint64_t *overdue);
/* Fails the job of a worker that has ended, as timed out if it is `overdue` and else with `why`.
 * Gives its number if the holds of its half-made result are yet to be dropped, or else 0. */
uint64_t shs_running_fail(struct shs_memory *control, uint32_t worker, uint64_t overdue,
                          const char *why);
/* Finishes a cell that no living worker has. */
void shs_cell_fail(struct cell *cell, uint32_t worker, enum shs_outcome outcome, const char *text);

#endif
