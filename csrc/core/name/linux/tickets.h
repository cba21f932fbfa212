/* A ticket is the hold that a message has on a name. It lives in the segment and says who keeps the
 * message, so that anyone can tell when it has lapsed. Callers have the segment's shared lock. */
#ifndef SHS_CORE_NAME_LINUX_TICKETS_H
#define SHS_CORE_NAME_LINUX_TICKETS_H

#include "core/memory.h"
#include "core/name/segment.h"

/* What a message carries to find its ticket. It is untrusted, and all zeros matches nothing. */
struct shs_ticket_id {
  uint32_t slot, serial;
};

struct shs_ticket_terms {
  enum shs_keeper keeper; /* not SHS_KEEPER_NONE */
  uint64_t queue;         /* for SHS_KEEPER_QUEUE: the inode of the queue's segment */
  uint32_t tag;
};

/* Never fails. When the tickets run low, the further messages of a process share one, which is
 * always kept as for SHS_KEEPER_MESSAGE. */
struct shs_ticket_id shs_ticket_issue(struct shs_ticket *tickets,
                                      const struct shs_ticket_terms *terms);
void shs_ticket_transfer(struct shs_ticket *tickets, struct shs_ticket_id id,
                         const struct shs_ticket_terms *terms);
void shs_ticket_drop(struct shs_ticket *tickets, struct shs_ticket_id id);
/* Drops those that `queue` keeps under `tag`, or under any tag if that is NULL. */
void shs_tickets_drop_queued(struct shs_ticket *tickets, uint64_t queue, const uint32_t *tag);

/* The rest read a ticket, or a copy of one. */
enum shs_keeper shs_ticket_keeper(const struct shs_ticket *ticket);

enum shs_ticket_standing { SHS_TICKET_VOID, SHS_TICKET_LAPSING, SHS_TICKET_VALID };
/* Whether it still keeps the name, judging only by whether its process lives. A lapsing ticket does
 * so until the grace period ends. */
enum shs_ticket_standing shs_ticket_standing(const struct shs_ticket *ticket);

#endif
