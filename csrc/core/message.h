/* The envelope of an encoded message: what can be done with one without Lua. */
#ifndef SHS_CORE_MESSAGE_H
#define SHS_CORE_MESSAGE_H

#include "core/memory.h"

/* Drops the holds of a message that will not be decoded; -EBADMSG if it is not one. */
int shs_message_discard(const void *message, size_t length);
/* Hands its holds to another keeper. Both cost a few instructions for a message that has none. */
int shs_message_transfer(const void *message, size_t length, const struct shs_custody *custody);

#endif
