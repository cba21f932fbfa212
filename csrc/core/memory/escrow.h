/* Escrow lets a message hold something that only its sender can keep alive, such as a descriptor
 * or device memory.
 *
 * The message holds a token: a tiny heap block, which has the heap's single-use holds and its
 * recovery from deaths. When the sender's own memory goes, the thing stays in escrow until the
 * token has been freed. The sender does not hold the token for its messages, so that a forked
 * child does not inherit a hold that would keep it waiting.
 *
 * Call all of these without the process lock. */
#ifndef SHS_CORE_MEMORY_ESCROW_H
#define SHS_CORE_MEMORY_ESCROW_H

#include "core/memory.h"

/* A heap reference. */
struct shs_token {
  uint8_t length, bytes[95];
};

/* A kind embeds one, zeroed, in the state that it allocates for a memory. */
struct shs_escrow {
  struct shs_token token;       /* holds nothing */
  struct shs_token for_handles; /* holds the token, on behalf of process `holder` */
  int32_t holder;
  void (*let_go)(struct shs_escrow *escrow);
  struct shs_escrow *next;
};

/* For `refer`: writes a reference to the token, with the hold that `custody` asks for. After
 * SHS_KEEPER_NONE the token lasts at least until shs_escrow_close, so that the opener of a handle
 * can get it. */
int shs_escrow_refer(struct shs_escrow *escrow, const struct shs_custody *custody,
                     struct shs_writer *reference);
/* A counted reference to the token, which keeps the thing in escrow until it is released. */
int shs_escrow_token(struct shs_escrow *escrow, struct shs_memory **token);
/* Refers as above for a process that has been given the token, and sends the thing on. */
int shs_escrow_forward(struct shs_memory *token, const struct shs_custody *custody,
                       struct shs_writer *reference);
/* Whether anything holds the token. */
bool shs_escrow_is_held(const struct shs_escrow *escrow);
/* For `destroy`: calls `let_go`, which may free the escrow, once nobody holds the token. That is
 * now, or during a later call in any thread. It also happens in a forked child, for its copy. */
void shs_escrow_close(struct shs_escrow *escrow, void (*let_go)(struct shs_escrow *escrow));

/* Each of these three reads what shs_escrow_refer wrote. Peeking gives the token and leaves the
 * hold; -ESTALE if it is too late. */
int shs_escrow_peek(struct shs_reader *reference, struct shs_memory **token);
void shs_escrow_discard(struct shs_reader *reference);
void shs_escrow_transfer(struct shs_reader *reference, const struct shs_custody *custody);

/* Looks at a few closed escrows in turn. One load when there are none. Referring and closing
 * do it. */
void shs_escrow_poll(void);
/* Looks at them all, after taking back the holds of dead processes. Returns how many it let go. */
size_t shs_escrow_collect(void);
/* Lets go of every closed escrow, in a forked child. Their messages lead to the parent. */
void shs_escrow_abandon(void);

#endif
