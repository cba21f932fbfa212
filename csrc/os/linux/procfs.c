#include "os/linux/procfs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "os/linux/descriptor.h"
#include "os/probe.h"

#define START_BITS 40
#define START_MASK ((UINT64_C(1) << START_BITS) - 1)

/* Fields of /proc/PID/stat, counted from the one after the command. */
enum { STATE_FIELD = 0, FLAGS_FIELD = 6, THREADS_FIELD = 17, START_FIELD = 19 };

/* The kernel's PF_EXITING, which a zombie keeps. */
#define FLAG_EXITING 4

struct process_stat {
  char text[1024];
  const char *fields[START_FIELD + 1];
};

/* The process has gone or is not ours to see, as opposed to this one being short of something. */
static bool is_unavailable(int status) {
  return status == -ENOENT || status == -ESRCH || status == -EACCES || status == -EPERM;
}

static int read_text(const char *path, char *text, size_t room) {
  if (SHS_FAULT("open"))
    return -EMFILE;
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0)
    return -errno;
  ssize_t length = TEMP_FAILURE_RETRY(read(fd, text, room - 1));
  int status = length < 0 ? -errno : 0;
  text[length < 0 ? 0 : length] = '\0';
  close(fd);
  return status;
}

static int read_stat(const char *path, struct process_stat *stat) {
  stat->text[0] = '\0';
  int status = read_text(path, stat->text, sizeof stat->text);
  char *rest = strrchr(stat->text, ')');
  if (status < 0 || rest == NULL || rest[1] != ' ')
    return status < 0 ? status : -ESRCH;
  rest += 2;
  for (int i = 0; i <= START_FIELD; i++)
    if ((stat->fields[i] = strsep(&rest, " ")) == NULL)
      return -EIO;
  return 0;
}

/* Visits the entries of a directory whose names are numbers. */
static int each_number(const char *path, int (*visit)(int number, void *), void *context) {
  if (SHS_FAULT("opendir"))
    return -EMFILE;
  DIR *directory = opendir(path);
  if (directory == NULL)
    return shs_os_proc_failure(-errno);
  int status = 0;
  for (const struct dirent *entry; status >= 0 && (entry = readdir(directory)) != NULL;)
    if (entry->d_name[0] >= '0' && entry->d_name[0] <= '9')
      status = visit((int)strtol(entry->d_name, NULL, 10), context);
  closedir(directory);
  return status < 0 ? status : 0;
}

int shs_os_each_process(int (*visit)(int pid, void *context), void *context) {
  /* An unmounted /proc is an empty directory, which would read as no processes. */
  int status = shs_os_proc_failure(-ENOENT);
  return status == -SHS_ENOPROC ? status : each_number("/proc", visit, context);
}

static bool is_thread_exiting(int32_t thread) {
  char path[SHS_PROC_PATH_ROOM];
  struct process_stat stat;
  (void)snprintf(path, sizeof path, "/proc/%d/task/%d/stat", thread, thread);
  return read_stat(path, &stat) == 0 &&
         (strtoul(stat.fields[FLAGS_FIELD], NULL, 10) & FLAG_EXITING) != 0;
}

static int take_if_live(int thread, void *found) {
  if (is_thread_exiting(thread))
    return 0;
  *(int32_t *)found = thread;
  return -ECANCELED;
}

int32_t shs_os_live_thread(int32_t pid) {
  if (!is_thread_exiting(pid))
    return pid;
  char path[SHS_PROC_PATH_ROOM];
  int32_t found = 0;
  (void)snprintf(path, sizeof path, "/proc/%d/task", pid);
  (void)each_number(path, take_if_live, &found);
  return found;
}

int shs_os_through_live_thread(int32_t pid, int (*attempt)(int32_t thread, const void *context),
                               const void *context) {
  int status = attempt(pid, context);
  /* The thread that was found may end too, before it is used. */
  for (int32_t tried = pid, thread; status < 0; tried = thread) {
    thread = shs_os_live_thread(pid);
    if (thread == tried || thread == 0)
      break;
    status = attempt(thread, context);
  }
  return status;
}

/* Gives the pid and start time in one word, or -ESRCH for a process that only awaits its parent. */
static int read_process(const char *path, uint64_t *process) {
  struct process_stat stat;
  int status = read_stat(path, &stat);
  if (status != 0)
    return status;
  if (strchr("ZX", *stat.fields[STATE_FIELD]) != NULL &&
      strtol(stat.fields[THREADS_FIELD], NULL, 10) <= 1)
    return -ESRCH;
  uint64_t start = strtoull(stat.fields[START_FIELD], NULL, 10) & START_MASK;
  *process = strtoull(stat.text, NULL, 10) << START_BITS | start;
  return 0;
}

uint32_t shs_os_pid_space(void) {
  struct stat space;
  return stat("/proc/thread-self/ns/pid", &space) == 0 ? (uint32_t)space.st_ino : 0;
}

/* 0 if /proc is missing, or belongs to another namespace and so shows other pids. This takes no
 * descriptor, so running out of them cannot make a live process look out of sight. */
static uint32_t own_space(void) {
  char shown[16] = "";
  if (readlink("/proc/self", shown, sizeof shown - 1) < 0 || strtol(shown, NULL, 10) != getpid())
    return 0;
  return shs_os_pid_space();
}

struct shs_os_identity shs_os_identity(void) {
  static _Thread_local struct shs_os_identity known;
  uint64_t pid = (uint64_t)getpid();
  if (known.process >> START_BITS == pid)
    return known;
  /* When the start time cannot be read it stays 0, and the pid has to do. */
  struct shs_os_identity own = {pid << START_BITS, own_space()};
  if (own.space != 0 && read_process("/proc/self/stat", &own.process) == 0)
    known = own;
  return own;
}

int shs_os_life_of(struct shs_os_identity identity) {
  if (identity.space == 0 || identity.space != shs_os_identity().space)
    return SHS_OUT_OF_SIGHT;
  char path[SHS_PROC_PATH_ROOM];
  uint64_t process = 0;
  (void)snprintf(path, sizeof path, "/proc/%d/stat", (int)(identity.process >> START_BITS));
  int status = read_process(path, &process);
  if (status < 0)
    return is_unavailable(status) ? SHS_DEAD : status;
  return process == identity.process || (identity.process & START_MASK) == 0 ? SHS_ALIVE : SHS_DEAD;
}

struct region {
  uint64_t start, end, device, inode;
  const char *path;
};

/* A line is "start-end access offset major:minor inode path". */
static bool parse_region(char *line, struct region *region) {
  line[strcspn(line, "\n")] = '\0';
  region->start = strtoull(line, &line, 16);
  region->end = strtoull(line + (*line == '-'), &line, 16);
  for (int i = 0; i < 3; i++)
    strsep(&line, " ");
  if (line == NULL)
    return false;
  unsigned major = (unsigned)strtoul(line, &line, 16);
  unsigned minor = (unsigned)strtoul(line + (*line == ':'), &line, 16);
  region->device = makedev(major, minor);
  region->inode = strtoull(line, &line, 10);
  region->path = line + strspn(line, " ");
  return true;
}

/* Stops at the first visit that gives anything but 0, and returns that. */
static int each_region(const char *path, int (*visit)(const struct region *, void *),
                       void *context) {
  if (SHS_FAULT("open"))
    return -EMFILE;
  FILE *file = fopen(path, "re");
  if (file == NULL)
    return shs_os_proc_failure(-errno);
  char *line = NULL;
  size_t room = 0;
  int status = 0;
  for (struct region region; status == 0 && getline(&line, &room, file) > 0;)
    if (parse_region(line, &region))
      status = visit(&region, context);
  free(line);
  (void)fclose(file);
  return status;
}

struct mapping_search {
  uint64_t device;
  int (*visit)(int32_t pid, uint64_t inode, void *context);
  void *context;
  int32_t pid;
};

static int report_mapping(const struct region *region, void *context) {
  const struct mapping_search *search = context;
  if (region->device != search->device)
    return 0;
  return search->visit(search->pid, region->inode, search->context);
}

static int search_mappings(int pid, void *context) {
  char path[SHS_PROC_PATH_ROOM];
  ((struct mapping_search *)context)->pid = pid;
  (void)snprintf(path, sizeof path, "/proc/%d/maps", shs_os_live_thread(pid));
  int status = each_region(path, report_mapping, context);
  return is_unavailable(status) ? 0 : status;
}

int shs_os_each_mapping(uint64_t device, int (*visit)(int32_t pid, uint64_t inode, void *context),
                        void *context) {
  struct mapping_search search = {device, visit, context, 0};
  return shs_os_each_process(search_mappings, &search);
}

struct file_search {
  const char *prefix;
  int (*visit)(int32_t pid, int fd, const char *label, void *context);
  void *context;
  int32_t pid, thread;
};

static int report_file(int fd, void *context) {
  static const char anonymous[] = "/memfd:";
  const struct file_search *search = context;
  char path[SHS_PROC_PATH_ROOM], target[320] = "";
  (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", search->thread, fd);
  if (readlink(path, target, sizeof target - 1) < 0 ||
      strncmp(target, anonymous, sizeof anonymous - 1) != 0)
    return 0;
  char *label = target + sizeof anonymous - 1;
  label[strcspn(label, " ")] = '\0';
  if (strncmp(label, search->prefix, strlen(search->prefix)) != 0)
    return 0;
  return search->visit(search->pid, fd, label, search->context);
}

static int search_files(int pid, void *context) {
  char path[SHS_PROC_PATH_ROOM];
  struct file_search *search = context;
  search->pid = pid;
  search->thread = shs_os_live_thread(pid);
  (void)snprintf(path, sizeof path, "/proc/%d/fd", search->thread);
  int status = each_number(path, report_file, context);
  return is_unavailable(status) ? 0 : status;
}

int shs_os_each_anonymous_file(const char *prefix,
                               int (*visit)(int32_t pid, int fd, const char *label, void *context),
                               void *context) {
  struct file_search search = {prefix, visit, context, 0, 0};
  return shs_os_each_process(search_files, &search);
}

int shs_os_mapping_limit(void) {
  char text[24] = "";
  int status = read_text("/proc/sys/vm/max_map_count", text, sizeof text);
  return status < 0 ? status : (int)strtol(text, NULL, 10);
}

struct text {
  char *bytes;
  size_t room;
};

static int take_own_directory(const struct region *region, void *context) {
  const struct text *directory = context;
  uintptr_t here = (uintptr_t)take_own_directory;
  const char *slash = strrchr(region->path, '/');
  if (here < region->start || here >= region->end || slash == NULL)
    return 0;
  int length = (int)(slash - region->path);
  (void)snprintf(directory->bytes, directory->room, "%.*s", length, region->path);
  return (size_t)length < directory->room ? 1 : -ENAMETOOLONG;
}

/* dladdr would give the path as it was loaded, which a later chdir makes wrong. */
int shs_os_own_directory(char *directory, size_t room) {
  struct text text = {directory, room};
  *directory = '\0';
  int status = each_region("/proc/thread-self/maps", take_own_directory, &text);
  return status == 0 ? -ENOENT : status < 0 ? status : 0;
}
