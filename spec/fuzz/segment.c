/* The header, the shape and the tickets of a named segment. The input is the whole object. */
#include "core/name/segment.h"

#include <stdlib.h>

#include "core/name/linux/tickets.h"

/* Dropping and transferring look at no process, so nothing that a ticket names is opened. */
static void use_tickets(struct shs_ticket *tickets, uint64_t choice) {
  static const struct shs_ticket_terms terms = {.keeper = SHS_KEEPER_QUEUE, .queue = 1};
  struct shs_ticket_id claimed = {(uint32_t)choice, (uint32_t)(choice >> 32)};
  shs_ticket_transfer(tickets, claimed, &terms);
  shs_ticket_drop(tickets, claimed);
  struct shs_ticket_id issued = shs_ticket_issue(tickets, &terms);
  if (issued.slot >= SHS_TICKETS || shs_ticket_keeper(&tickets[issued.slot]) == SHS_KEEPER_NONE)
    abort();
  shs_tickets_drop_queued(tickets, choice, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct shs_segment_header header = {0};
  struct shs_segment_trailer trailer;
  struct shs_view view;
  memcpy(&header, data, size < sizeof header ? size : sizeof header);
  if (shs_segment_recognise("name", &header) < 0 ||
      shs_segment_check_size("name", &header, size) < 0)
    return 0;
  memcpy(&trailer, data + shs_segment_trailer_offset(header.bytes), sizeof trailer);
  use_tickets(trailer.tickets, header.id);
  if (shs_segment_view("name", &header, &trailer, header.bytes, &view) < 0)
    return 0;
  uint64_t bytes = shs_types[view.layout.type].size;
  for (int i = 0; i < view.layout.dims; i++)
    bytes *= (uint64_t)view.layout.shape[i];
  if (bytes > header.bytes || view.offset > header.bytes - bytes ||
      view.layout.content >= SHS_CONTENT_COUNT)
    abort();
  return 0;
}
