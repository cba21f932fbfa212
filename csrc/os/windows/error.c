#include "os/error.h"

#include <stdio.h>
#include <string.h>

/* The C runtime has no words for the codes above EILSEQ, and odd ones for some below. */
static const struct {
  int code;
  const char *text;
} texts[] = {
    {EBADMSG, "Bad message"},
    {EBUSY, "Device or resource busy (another process, or a mapping, has it open)"},
    {ECANCELED, "Operation canceled"},
    {EDQUOT, "Disk quota exceeded"},
    {EILSEQ, "The text is not valid UTF-8"},
    {ELOOP, "Too many levels of symbolic links"},
    {EMSGSIZE, "Message too long"},
    {ENAMETOOLONG, "File name too long"},
    {ENOBUFS, "No buffer space available"},
    {ENOMEM, "Cannot allocate memory (the limit is free memory and the paging file)"},
    {ENOMSG, "No message of desired type"},
    {ENOTSUP, "Operation not supported"},
    {EOPNOTSUPP, "Operation not supported"},
    {EOVERFLOW, "Value too large for defined data type"},
    {EOWNERDEAD, "Owner died"},
    {EPROTO, "Protocol error"},
    {EPROTONOSUPPORT, "Protocol not supported"},
    {ESTALE, "Stale file handle"},
    {ETIMEDOUT, "Timed out"},
    {EUSERS, "Too many users"},
};

void shs_os_describe_error(int status, char *text, size_t room) {
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
    if (texts[i].code == -status) {
      (void)snprintf(text, room, "%s", texts[i].text);
      return;
    }
  }
  /* Its buffer is the calling thread's own. */
  (void)snprintf(text, room, "%s", strerror(-status));
}
