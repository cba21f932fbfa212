#include "core/name/linux/manager.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/error.h"
#include "core/name.h"
#include "core/name/segment.h"
#include "os/linux/daemon.h"
#include "os/linux/procfs.h"
#include "os/linux/shm.h"

#define START_TIMEOUT (5 * SHS_SECOND)
/* Far less than SHS_MANAGER_LINGER, so a name made within it is sure to be seen. */
#define TRUSTED_FOR (100 * SHS_MILLISECOND)
#define RETRY_AFTER_TIMEOUT (60 * SHS_SECOND)

_Static_assert(sizeof(struct shs_manager_request) == 68, "libshm's AllocInfo");

const char *shs_manager_request_name(const struct shs_manager_request *request) {
  const char *name = request->name;
  if (request->is_free > 1 || memchr(name, '\0', sizeof request->name) == NULL)
    return NULL;
  return shs_name_check(&name) == 0 ? name : NULL;
}

static bool place_in(const char *parent, const struct shs_file_info *shm,
                     struct shs_manager_address *address) {
  return parent != NULL && *parent == '/' &&
         snprintf(address->directory, SHS_SOCKET_PATH_ROOM,
                  "%s/shstore-%" PRIu32 "-%" PRIu64 ".%" PRIu64 "-v%d", parent, shs_os_uid(),
                  shm->device, shm->inode, SHS_SEGMENT_VERSION) < SHS_SOCKET_PATH_ROOM &&
         snprintf(address->socket, SHS_SOCKET_PATH_ROOM, "%s/manager.sock", address->directory) <
             SHS_SOCKET_PATH_ROOM &&
         shs_os_private_directory_fits(parent, address->directory);
}

/* /tmp comes first so that processes agree whatever their environment. Two managers do no harm. */
int shs_manager_address(struct shs_manager_address *address) {
  struct shs_file_info shm;
  int status = shs_os_shm_info("", &shm);
  if (status < 0)
    return shs_fail_system(status, "cannot find " SHS_SHM_MOUNT);
  if (place_in("/tmp", &shm, address) || place_in(getenv("TMPDIR"), &shm, address) ||
      place_in(SHS_SHM_MOUNT, &shm, address))
    return 0;
  return shs_fail(EACCES, "no private directory for the manager's socket can be made in /tmp, "
                          "TMPDIR or " SHS_SHM_MOUNT);
}

int shs_manager_program(char path[PATH_MAX]) {
  /* In a checkout or a LuaRocks tree, copied beside the library, and after make install. */
  static const char *const places[] = {"bin/shstore", "shstore", "../bin/shstore"};
  const char *chosen = getenv("SHSTORE_MANAGER");
  if (chosen != NULL && *chosen != '\0') {
    if (snprintf(path, PATH_MAX, "%s", chosen) < PATH_MAX && shs_os_is_program(path))
      return 0;
    return shs_fail(ENOENT, "SHSTORE_MANAGER is '%s', which is not a program", chosen);
  }
  char directory[PATH_MAX];
  int status = shs_os_own_directory(directory, sizeof directory);
  if (status < 0)
    return shs_fail_system(status, "cannot tell where the library is; set SHSTORE_MANAGER");
  for (size_t i = 0; i < sizeof places / sizeof *places; i++)
    if (snprintf(path, PATH_MAX, "%s/%s", directory, places[i]) < PATH_MAX &&
        shs_os_is_program(path))
      return 0;
  return shs_fail(ENOENT,
                  "the shstore program is not beside the library in %s; set SHSTORE_MANAGER",
                  directory);
}

/* A manager prints its socket's path once some manager listens there, or else why none can. */
static int await_report(int output, const char *program) {
  char line[512];
  int length = shs_os_local_receive(output, line, sizeof line - 1, shs_os_now() + START_TIMEOUT);
  if (length < 0)
    return shs_fail_system(length, "the manager %s did not report that it is ready", program);
  line[length] = '\0';
  line[strcspn(line, "\n")] = '\0';
  return line[0] == '/' ? 0 : shs_fail(EIO, "the manager %s did not start: %s", program, line);
}

static int start(void) {
  char program[PATH_MAX];
  int status = shs_manager_program(program);
  if (status < 0)
    return status;
  int output = shs_os_daemon_start((const char *const[]){program, "manager", NULL});
  if (output < 0)
    return shs_fail_system(output, "cannot start the manager %s", program);
  status = await_report(output, program);
  shs_os_close(output);
  return status;
}

int shs_manager_reach(struct shs_manager_address *address) {
  int status = shs_manager_address(address);
  if (status < 0)
    return status;
  int socket = shs_os_local_connect(address->socket);
  shs_os_close(socket);
  if (socket >= 0 || socket == -EAGAIN)
    return 0;
  if (socket == -ENOENT || socket == -ECONNREFUSED)
    return start();
  return shs_fail_system(socket, "cannot reach the manager at %s", address->socket);
}

void shs_manager_summon(void) {
  static _Atomic int64_t next_try;
  struct shs_manager_address address;
  if (shs_os_now() < next_try)
    return;
  int status = shs_manager_reach(&address);
  next_try = shs_os_now() + (status == -ETIMEDOUT ? RETRY_AFTER_TIMEOUT : TRUSTED_FOR);
}
