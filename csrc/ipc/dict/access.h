/* Taking a dictionary's lock and finding its table, and the changes that replace a whole table. */
#ifndef SHS_IPC_DICT_ACCESS_H
#define SHS_IPC_DICT_ACCESS_H

#include "ipc/dict/table.h"

/* Locks it, and repairs what a dead owner left. It gives -EINTR, or -ETIMEDOUT if `deadline` is 0.
 * After a failure it is not locked. */
int shs_dict_enter(struct shs_memory *memory, int64_t deadline, struct shs_table *table);
/* Unlocks it. Gives `status`, or -EBADMSG if the table has proved damaged. */
int shs_dict_leave(struct shs_table *table, int status);

/* Moves to a table with room for so many more units, or gives -ENOSPC. */
int shs_dict_grow(struct shs_table *table, uint64_t units);
/* Moves to a smaller table, if this one is nearly empty. */
void shs_dict_shrink(struct shs_table *table);
/* Removes every entry, starting at that stage. */
void shs_dict_empty(struct shs_table *table, enum shs_dict_clearing stage);
/* For shs_table_each_message. */
void shs_dict_drop_message(struct shs_memory *owner, const void *message, size_t length);

#endif
