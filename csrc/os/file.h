/* Opening, measuring and locking files, and telling one from another. */
#ifndef SHS_OS_FILE_H
#define SHS_OS_FILE_H

#include <stdint.h>

#include "os/descriptor.h"

/* Room for any path, and its terminating zero. */
#define SHS_MAX_PATH 4096

enum shs_open_flag {
  SHS_OPEN_WRITE = 1,
  /* Makes the file, with mode 0600, or gives -EEXIST. */
  SHS_OPEN_NEW = 2,
  SHS_OPEN_NO_SYMLINK = 4,
  /* Only fixes which file is meant. */
  SHS_OPEN_PIN = 8,
};

/* Enough to know a file that is in memory, where inode numbers are not soon used again. */
struct shs_file_info {
  uint64_t device, inode, size;
  uint32_t uid, links;
  bool regular;
};

/* A disk gives the inode of a removed file to the very next one, so the number is not enough. */
struct shs_file_id {
  uint64_t device, inode;
  uint64_t birth;  /* in nanoseconds, but only as fine as the kernel's tick; 0 if unknown */
  uint64_t serial; /* from shs_os_file_serial; 0 if unknown */
};

struct shs_file_facts {
  struct shs_file_id id; /* with no serial */
  uint64_t size, allocated;
  uint32_t uid, links;
  bool regular, directory;
};

/* FNV-1a. */
static inline uint64_t shs_digest(const void *bytes, size_t length) {
  uint64_t digest = UINT64_C(0xcbf29ce484222325);
  for (size_t i = 0; i < length; i++)
    digest = (digest ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
  return digest;
}

/* What either side does not know cannot tell them apart. */
static inline bool shs_file_is_same(const struct shs_file_id *a, const struct shs_file_id *b) {
  return a->device == b->device && a->inode == b->inode &&
         (a->birth == b->birth || a->birth == 0 || b->birth == 0) &&
         (a->serial == b->serial || a->serial == 0 || b->serial == 0);
}

/* Opening never waits, not even for the other end of a pipe. */
int shs_os_file_open(const char *path, int flags);
/* A new open file description, with locks of its own, for a descriptor that may be a pinned one. */
int shs_os_file_reopen(int fd, int flags);
/* Whether a descriptor was opened for reading and, if asked, for writing. */
bool shs_os_file_allows(int fd, bool writing);

int shs_os_file_info(int fd, struct shs_file_info *info);
/* A symbolic link is not followed. */
int shs_os_path_info(const char *path, struct shs_file_info *info);
int shs_os_file_examine(int fd, struct shs_file_facts *facts);
int shs_os_path_examine(const char *path, struct shs_file_facts *facts);
/* A digest of the file system's own name for the file, which no later file gets; 0 if it
 * has none. */
uint64_t shs_os_file_serial(int fd);
/* The bytes that the file's disk has free; UINT64_MAX if it sets no limit. */
uint64_t shs_os_file_room(int fd);

/* Whether writing that range is within RLIMIT_FSIZE. Otherwise it would raise SIGXFSZ. */
bool shs_os_file_may_reach(uint64_t offset, uint64_t bytes);
int shs_os_file_truncate(int fd, uint64_t size);
/* Fixes the size of an anonymous file for good. */
int shs_os_file_seal(int fd);
/* Writes part of a shared mapping to its disk, and waits. */
int shs_os_file_flush(void *address, size_t bytes);

enum shs_file_lock { SHS_UNLOCKED, SHS_LOCK_SHARED, SHS_LOCK_EXCLUSIVE };
/* Never waits: -EAGAIN, after which the descriptor has no lock at all. A lock lasts while any copy
 * of the descriptor, or any mapping made from it, does. */
int shs_os_file_lock(int fd, enum shs_file_lock lock);

/* The path from the root, with no symbolic link in it. */
int shs_os_path_resolve(const char *path, char resolved[SHS_MAX_PATH]);
int shs_os_path_remove(const char *path);

#endif
