/* shstore manager: removes names whose holders died, serves PyTorch, and exits when idle. It never
 * waits for a client, so one that stalls or talks nonsense harms only itself. */
#include "core/name/linux/manager.h"

#include <stdio.h>

#include "cli/commands.h"
#include "cli/linux/registry.h"
#include "core/base/error.h"
#include "core/name/linux/holding.h"
#include "os/linux/daemon.h"
#include "os/linux/poller.h"
#include "os/linux/shm.h"
#include "os/probe.h"

#define SWEEP_INTERVAL (200 * SHS_MILLISECOND)
/* With very many names, sweeps are spaced out to this many times their length. */
#define REST_FACTOR 5
#define ELECTION_TIMEOUT (3 * SHS_SECOND)
#define BRIEF_PAUSE (2 * SHS_MILLISECOND)

struct client {
  int socket;
  size_t received;
  struct shs_manager_request request;
  struct registration *registrations;
};

struct manager {
  struct shs_manager_address address;
  int directory, listener, poller;
  size_t clients;
  int64_t busy_at;
};

static void pause_briefly(void) {
  (void)shs_os_sleep_until(shs_os_now() + BRIEF_PAUSE);
}

/* On failure there is no listener. */
static int listen_afresh(struct manager *manager) {
  shs_os_close(manager->listener);
  manager->listener = shs_os_local_listen(manager->address.socket);
  int status = manager->listener < 0 ? manager->listener
                                     : shs_os_poller_add(manager->poller, manager->listener, NULL);
  if (status < 0) {
    shs_os_close(manager->listener);
    shs_os_local_remove(manager->address.socket);
    manager->listener = -1;
  }
  return status;
}

/* Whoever has the lock on the directory is the manager. One that is leaving removes the directory,
 * which gives -ENOENT here. */
static int try_to_become_manager(struct manager *manager) {
  manager->directory = shs_os_private_directory_open(manager->address.directory);
  if (manager->directory < 0)
    return manager->directory;
  struct shs_file_info info;
  int status = shs_os_file_lock(manager->directory, SHS_LOCK_EXCLUSIVE);
  if (status == 0 && (status = shs_os_file_info(manager->directory, &info)) == 0) {
    SHS_STEP("manager.elected");
    status = info.links == 0 ? -ENOENT : listen_afresh(manager);
  }
  if (status < 0)
    shs_os_close(manager->directory);
  return status;
}

/* 1 if this process is now the manager, and 0 if another is. */
static int elect(struct manager *manager) {
  for (int64_t deadline = shs_os_now() + ELECTION_TIMEOUT;; pause_briefly()) {
    int status = try_to_become_manager(manager);
    if (status == 0)
      return 1;
    if ((status != -EAGAIN && status != -ENOENT) || shs_os_now() > deadline)
      return shs_fail_system(status, "cannot listen on %s", manager->address.socket);
    int socket = shs_os_local_connect(manager->address.socket);
    shs_os_close(socket);
    if (socket >= 0 || socket == -EAGAIN)
      return 0;
  }
}

/* False if nobody was waiting. */
static bool admit(struct manager *manager) {
  int socket = shs_os_local_accept(manager->listener);
  if (socket == -EAGAIN)
    return false;
  struct client *client = socket < 0 ? NULL : shs_os_alloc_zeroed(1, sizeof *client);
  if (client == NULL || shs_os_poller_add(manager->poller, socket, client) < 0) {
    shs_os_free(client);
    shs_os_close(socket);
    /* With no descriptor to spare, the listener stays readable. */
    pause_briefly();
    return true;
  }
  client->socket = socket;
  manager->clients++;
  return true;
}

static int answer(struct client *client) {
  const char *name = shs_manager_request_name(&client->request);
  if (name == NULL)
    return -EBADMSG;
  if (client->request.is_free) {
    registry_free(&client->registrations, name);
    return 0;
  }
  int status = registry_add(&client->registrations, name);
  if (status < 0)
    return status;
  return shs_os_local_send(client->socket, SHS_MANAGER_REPLY, sizeof SHS_MANAGER_REPLY - 1, 0);
}

static void serve(struct manager *manager, struct client *client) {
  int status = shs_os_local_receive(client->socket, (char *)&client->request + client->received,
                                    sizeof client->request - client->received, 0);
  if (status == -ETIMEDOUT)
    return;
  if (status > 0 && (client->received += (size_t)status) == sizeof client->request) {
    client->received = 0;
    status = answer(client);
  }
  if (status >= 0)
    return;
  registry_abandon(&client->registrations);
  shs_os_close(client->socket);
  shs_os_free(client);
  manager->clients--;
}

static void serve_until(struct manager *manager, int64_t deadline) {
  for (void *client; shs_os_now() < deadline;) {
    if (shs_os_poller_next(manager->poller, deadline, &client) < 0)
      continue;
    if (client == NULL)
      admit(manager);
    else
      serve(manager, client);
    manager->busy_at = shs_os_now();
  }
}

static int collect(struct shs_segment_file *file, struct shs_census *census, void *context) {
  int state = shs_segment_collect(file, census);
  *(bool *)context |= state != SHS_NAME_PERSISTENT && state != SHS_NAME_DEAD;
  return 0;
}

/* True while some name may yet need removing. */
static bool sweep(void) {
  bool has_work = registry_sweep();
  int status = shs_segment_each(collect, &has_work);
  return has_work || (status < 0 && status != -ENOENT);
}

/* A client that has connected relies on this manager. So the socket's path is removed first, and
 * only then is the backlog checked. Returns false if a client was waiting. */
static bool retire(struct manager *manager) {
  shs_os_local_remove(manager->address.socket);
  SHS_STEP("manager.retiring");
  if (!admit(manager))
    return true;
  while (admit(manager) && shs_os_now() - manager->busy_at < 2 * SHS_MANAGER_LINGER)
    continue;
  manager->busy_at = shs_os_now();
  return listen_afresh(manager) < 0;
}

/* Its clients would look elsewhere if another file system were mounted over shared memory. */
static bool is_displaced(const struct manager *manager) {
  struct shs_manager_address address;
  return shs_manager_address(&address) == 0 &&
         strcmp(strrchr(address.directory, '/'), strrchr(manager->address.directory, '/')) != 0;
}

static void run(struct manager *manager) {
  manager->busy_at = shs_os_now();
  do {
    int64_t start = shs_os_now();
    if (sweep() || manager->clients > 0)
      manager->busy_at = start;
    int64_t end = shs_os_now(), rest = (end - start) * REST_FACTOR;
    if (end - manager->busy_at > SHS_MANAGER_LINGER && retire(manager))
      break;
    serve_until(manager, end + (rest > SWEEP_INTERVAL ? rest : SWEEP_INTERVAL));
  } while (!is_displaced(manager));
  shs_os_local_remove(manager->address.socket);
  shs_os_local_remove(manager->address.directory);
}

/* Prints one line, as libshm's manager does: the socket's path, or an error. */
static int command_manager(const struct invocation *invocation) {
  struct manager manager = {.listener = -1};
  (void)invocation;
  shs_os_daemon_settle("shstore-manager");
  manager.poller = shs_os_poller_open();
  int status = manager.poller < 0 ? shs_fail_system(manager.poller, "cannot watch sockets")
                                  : shs_manager_address(&manager.address);
  if (status == 0)
    status = elect(&manager);
  if (status < 0)
    (void)printf("ERROR: %s\n", shs_error_message());
  else
    (void)puts(manager.address.socket);
  shs_os_daemon_fall_silent();
  if (status > 0)
    run(&manager);
  return status < 0 ? STATUS_FAILED : STATUS_OK;
}

const struct command service = {"manager", command_manager, false, false, false};
const char service_summary[] = "remove names as their holders die; the library starts this itself";
