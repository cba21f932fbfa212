#include "core/name/linux/libshm.h"

#include <stdio.h>

#include "core/base/error.h"
#include "core/memory.h"
#include "core/name/linux/manager.h"
#include "os/linux/shm.h"
#include "os/sync.h"

#define TIMEOUT (5 * SHS_SECOND)

struct shs_libshm {
  struct shs_libshm *next;
  char path[SHS_SOCKET_PATH_ROOM];
  int socket;
  uint64_t inode; /* of the socket, in case the host closes it and the number is reused */
  int32_t pid;
  size_t users;
  /* Keeps a request and its reply together. Only the process that connected ever takes it. */
  struct shs_os_lock turn;
};

/* Guarded by the process lock, as is each `users`. */
static struct shs_libshm *connections;

static bool is_open(const struct shs_libshm *connection) {
  struct shs_file_info info;
  int status = shs_os_file_info(connection->socket, &info);
  return status == 0 ? info.inode == connection->inode : status != -EBADF;
}

static int connect_to(const char *path, struct shs_libshm **connection) {
  SHS_ASSERT(shs_process_has_lock());
  struct shs_file_info info;
  int socket = shs_os_local_connect(path);
  int status = socket < 0 ? socket : shs_os_file_info(socket, &info);
  if (status == 0 && (*connection = shs_os_alloc(sizeof **connection)) == NULL)
    status = -ENOMEM;
  if (status != 0) {
    shs_os_close(socket);
    return status;
  }
  **connection =
      (struct shs_libshm){connections, "", socket, info.inode, shs_os_pid(), 0, SHS_OS_LOCK_INIT};
  (void)snprintf((*connection)->path, SHS_SOCKET_PATH_ROOM, "%s", path);
  connections = *connection;
  shs_usage.descriptors++;
  return 0;
}

static int acquire(const char *path, struct shs_libshm **connection) {
  int32_t pid = shs_os_pid();
  shs_process_lock();
  struct shs_libshm *found = connections;
  while (found != NULL && (found->pid != pid || strcmp(found->path, path) != 0))
    found = found->next;
  int status = found != NULL ? 0 : connect_to(path, &found);
  if (status == 0)
    found->users++;
  shs_process_unlock();
  *connection = status == 0 ? found : NULL;
  return status;
}

static void release(struct shs_libshm *connection) {
  shs_process_lock();
  if (--connection->users == 0) {
    struct shs_libshm **link = &connections;
    while (*link != connection)
      link = &(*link)->next;
    *link = connection->next;
    if (is_open(connection))
      shs_os_close(connection->socket);
    shs_usage.descriptors--;
    shs_os_free(connection);
  }
  shs_process_unlock();
}

static int await_reply(int socket, int64_t deadline) {
  char reply[sizeof SHS_MANAGER_REPLY] = "";
  for (size_t done = 0; done < sizeof reply - 1;) {
    int part = shs_os_local_receive(socket, reply + done, sizeof reply - 1 - done, deadline);
    if (part < 0)
      return part;
    done += (size_t)part;
  }
  return strcmp(reply, SHS_MANAGER_REPLY) == 0 ? 0 : -EPROTO;
}

static int request(struct shs_libshm *connection, const char *name, bool is_free) {
  struct shs_manager_request request = {.pid = connection->pid, .is_free = is_free};
  (void)snprintf(request.name, sizeof request.name, "%s", name);
  int64_t deadline = shs_os_now() + TIMEOUT;
  shs_os_lock(&connection->turn);
  int status = is_open(connection)
                   ? shs_os_local_send(connection->socket, &request, sizeof request, deadline)
                   : -EPIPE;
  if (status == 0 && !is_free)
    status = await_reply(connection->socket, deadline);
  shs_os_unlock(&connection->turn);
  return status;
}

int shs_libshm_register(const char *manager, const char *name, struct shs_libshm **connection) {
  int status = acquire(manager, connection);
  if (status == 0 && (status = request(*connection, name, false)) < 0) {
    release(*connection);
    *connection = NULL;
  }
  if (status == 0 || status == -ENOENT || status == -ECONNREFUSED || status == -EPIPE)
    return 0;
  return shs_fail_system(status, "cannot register '%s' with the manager at %s", name, manager);
}

void shs_libshm_free(struct shs_libshm *connection, const char *name) {
  if (connection == NULL)
    return;
  if (connection->pid == shs_os_pid())
    (void)request(connection, name, true);
  release(connection);
}
