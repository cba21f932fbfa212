/* Output for people. A name can hold any byte, so all text is escaped on its way to a terminal. */
#ifndef SHS_CLI_TEXT_H
#define SHS_CLI_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/base/error.h"

/* Text that is returned by value, for use within one expression. */
struct phrase {
  char text[48];
};

/* "512 B", "1.5 MiB". */
struct phrase readable_size(uint64_t bytes);
/* "1 name", "2 names". */
struct phrase counted(uint64_t count, const char *noun);

/* Decodes one UTF-8 character and returns its length, or 0 if the bytes are not one. */
size_t read_character(const char *text, uint32_t *code);
/* Whether a terminal would act on the character, or reorder others for it, and not show it. */
bool is_control(uint32_t code);

/* Prints "shstore: " and a line to standard error. */
void complain(const char *format, ...) SHS_PRINTF(1, 2);
/* Makes room for element `count` of an array, which starts as NULL. Exits if memory is out. */
void *grown(void *array, size_t count, size_t size);

/* Cells are added row by row. `alignment` has an 'l' or an 'r' for each column. */
struct table {
  const char *alignment;
  char **cells;
  size_t count;
};

void table_add(struct table *table, const char *format, ...) SHS_PRINTF(2, 3);
void table_add_row(struct table *table, const char *const cells[]);
/* Prints the table and frees it. */
void table_print(struct table *table);

#endif
