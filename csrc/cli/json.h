/* Prints one JSON document, on one line. `key` is NULL for the document and within an array. */
#ifndef SHS_CLI_JSON_H
#define SHS_CLI_JSON_H

#include <stdbool.h>
#include <stdint.h>

/* Each takes its own bracket. */
void json_open(const char *key, char bracket);
void json_close(char bracket);

/*  A byte that is not part of a UTF-8 character becomes U+FFFD. */
void json_text(const char *key, const char *text);
void json_number(const char *key, uint64_t number);
void json_boolean(const char *key, bool value);

#endif
