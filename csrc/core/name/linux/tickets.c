#include "core/name/linux/tickets.h"

#include "os/linux/procfs.h"
#include "os/probe.h"
#include "os/system.h"

/* Tickets from here on are each shared by many messages. */
#define FIRST_SHARED 48

/* A state is 0 for a free ticket, or a serial number, a keeper and a count of messages. Only a
 * change of state gives meaning to the other fields, so they are written before it. */
#define KEEPER_SHIFT 30
#define COUNT_MASK ((UINT64_C(1) << KEEPER_SHIFT) - 1)

static uint64_t state_of(uint32_t serial, enum shs_keeper keeper) {
  return (uint64_t)serial << 32 | (uint64_t)keeper << KEEPER_SHIFT | 1;
}

static uint32_t serial_in(uint64_t state) {
  return (uint32_t)(state >> 32);
}

static enum shs_keeper keeper_in(uint64_t state) {
  return (enum shs_keeper)(state >> KEEPER_SHIFT & 3);
}

enum shs_keeper shs_ticket_keeper(const struct shs_ticket *ticket) {
  return keeper_in(ticket->state);
}

enum shs_ticket_standing shs_ticket_standing(const struct shs_ticket *ticket) {
  enum shs_keeper keeper = shs_ticket_keeper(ticket);
  if (keeper == SHS_KEEPER_NONE)
    return SHS_TICKET_VOID;
  int life = shs_os_life_of((struct shs_os_identity){ticket->process, ticket->space});
  if (life == SHS_ALIVE || life < 0)
    return SHS_TICKET_VALID;
  return life == SHS_DEAD && keeper == SHS_KEEPER_PROCESS ? SHS_TICKET_VOID : SHS_TICKET_LAPSING;
}

static void sign(struct shs_ticket *ticket, struct shs_os_identity self) {
  ticket->process = self.process;
  ticket->space = self.space;
}

static void write_terms(struct shs_ticket *ticket, const struct shs_ticket_terms *terms,
                        struct shs_os_identity self) {
  sign(ticket, self);
  if (terms->keeper == SHS_KEEPER_QUEUE) {
    ticket->queue = terms->queue;
    ticket->tag = terms->tag;
  }
}

/* A ticket that is taken but has no keeper yet holds nothing, so dying here costs only the slot. */
static bool take_free(struct shs_ticket *ticket, uint32_t serial,
                      const struct shs_ticket_terms *terms, struct shs_os_identity self) {
  uint64_t state = 0;
  if (ticket->state != 0 ||
      !atomic_compare_exchange_strong(&ticket->state, &state, state_of(serial, SHS_KEEPER_NONE)))
    return false;
  SHS_STEP("name.ticket_taken");
  write_terms(ticket, terms, self);
  SHS_STEP("name.ticket_written");
  ticket->state = state_of(serial, terms->keeper);
  return true;
}

/* Gives the serial number, or 0 if the ticket is not in use. */
static uint32_t join(struct shs_ticket *ticket) {
  for (uint64_t state = ticket->state; keeper_in(state) != SHS_KEEPER_NONE;)
    if ((state & COUNT_MASK) == COUNT_MASK ||
        atomic_compare_exchange_weak(&ticket->state, &state, state + 1))
      return serial_in(state);
  return 0;
}

static struct shs_ticket_id issue_shared(struct shs_ticket *tickets, uint32_t serial,
                                         struct shs_os_identity self) {
  static const struct shs_ticket_terms terms = {.keeper = SHS_KEEPER_MESSAGE};
  uint32_t joined;
  for (uint32_t slot = FIRST_SHARED; slot < SHS_TICKETS; slot++)
    if (tickets[slot].process == self.process && (joined = join(&tickets[slot])) != 0)
      return (struct shs_ticket_id){slot, joined};
  for (uint32_t slot = FIRST_SHARED; slot < SHS_TICKETS; slot++)
    if (take_free(&tickets[slot], serial, &terms, self))
      return (struct shs_ticket_id){slot, serial};
  /* Every shared ticket belongs to another sender. Join one, and tie it to this process's life
   * instead of that sender's. */
  for (uint32_t slot = FIRST_SHARED; slot < SHS_TICKETS; slot++) {
    if ((joined = join(&tickets[slot])) != 0) {
      sign(&tickets[slot], self);
      return (struct shs_ticket_id){slot, joined};
    }
  }
  /* No ticket could be joined: each was dropped meanwhile, or is half written by a process that may
   * be dead. Overwrite the first. */
  sign(&tickets[FIRST_SHARED], self);
  tickets[FIRST_SHARED].state = state_of(serial, terms.keeper);
  return (struct shs_ticket_id){FIRST_SHARED, serial};
}

struct shs_ticket_id shs_ticket_issue(struct shs_ticket *tickets,
                                      const struct shs_ticket_terms *terms) {
  struct shs_os_identity self = shs_os_identity();
  uint32_t serial = (uint32_t)shs_os_random() | 1;
  for (uint32_t slot = 0; slot < FIRST_SHARED; slot++)
    if (take_free(&tickets[slot], serial, terms, self))
      return (struct shs_ticket_id){slot, serial};
  return issue_shared(tickets, serial, self);
}

static bool matches(uint64_t state, struct shs_ticket_id id) {
  return keeper_in(state) != SHS_KEEPER_NONE && serial_in(state) == id.serial;
}

void shs_ticket_transfer(struct shs_ticket *tickets, struct shs_ticket_id id,
                         const struct shs_ticket_terms *terms) {
  if (id.slot >= FIRST_SHARED)
    return;
  struct shs_ticket *ticket = &tickets[id.slot];
  uint64_t state = ticket->state;
  if (!matches(state, id))
    return;
  write_terms(ticket, terms, shs_os_identity());
  SHS_STEP("name.ticket_rewritten");
  atomic_compare_exchange_strong(&ticket->state, &state, state_of(id.serial, terms->keeper));
}

void shs_ticket_drop(struct shs_ticket *tickets, struct shs_ticket_id id) {
  if (id.slot >= SHS_TICKETS)
    return;
  struct shs_ticket *ticket = &tickets[id.slot];
  for (uint64_t state = ticket->state; matches(state, id);)
    if (atomic_compare_exchange_weak(&ticket->state, &state,
                                     (state & COUNT_MASK) > 1 ? state - 1 : 0))
      return;
}

void shs_tickets_drop_queued(struct shs_ticket *tickets, uint64_t queue, const uint32_t *tag) {
  for (struct shs_ticket *ticket = tickets; ticket < tickets + FIRST_SHARED; ticket++) {
    uint64_t state = ticket->state;
    if (keeper_in(state) == SHS_KEEPER_QUEUE && ticket->queue == queue &&
        (tag == NULL || ticket->tag == *tag))
      atomic_compare_exchange_strong(&ticket->state, &state, 0);
  }
}
