/* Opening, measuring and sizing files, and telling one from another. Paths are UTF-8. */
#ifndef SHS_OS_FILE_H
#define SHS_OS_FILE_H

#include "os/error.h"
#include "os/handle.h"

/* Room for any path, and its terminating zero. */
#define SHS_MAX_PATH 4096

enum shs_open_flag {
  SHS_OPEN_WRITE = 1,
  /* Makes the file, for its user alone, or gives -EEXIST. */
  SHS_OPEN_NEW = 2,
  SHS_OPEN_NO_SYMLINK = 4,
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
int shs_os_file_open(const char *path, int flags, struct shs_os_handle *file);
/* A new file in memory with no path, to be passed on as a descriptor. -EOPNOTSUPP on a system that
 * has no such files. */
int shs_os_file_create_anonymous(const char *label, struct shs_os_handle *file);
/* Fixes the size of such a file for good. */
int shs_os_file_seal(struct shs_os_handle file);
/* Whether it was opened for reading and, if asked, for writing. */
bool shs_os_file_allows(struct shs_os_handle file, bool writing);

int shs_os_file_examine(struct shs_os_handle file, struct shs_file_facts *facts);
int shs_os_path_examine(const char *path, struct shs_file_facts *facts);
/* A digest of the file system's own name for the file, which no later file gets; 0 if it
 * has none. */
uint64_t shs_os_file_serial(struct shs_os_handle file);

/* Examines the file, and gives -ESTALE unless it is a regular one with that id. */
static inline int shs_os_file_verify(struct shs_os_handle file, const struct shs_file_id *id,
                                     struct shs_file_facts *facts) {
  int status = shs_os_file_examine(file, facts);
  if (status < 0)
    return status;
  if (id->serial != 0)
    facts->id.serial = shs_os_file_serial(file);
  return facts->regular && shs_file_is_same(&facts->id, id) ? 0 : -ESTALE;
}

/* The bytes that the file's disk has free; UINT64_MAX if it sets no limit. */
uint64_t shs_os_file_room(struct shs_os_handle file);
/* Sets space aside for a range, growing the file to cover it, so that writing to it cannot fault.
 */
int shs_os_file_allocate(struct shs_os_handle file, uint64_t offset, uint64_t bytes);
int shs_os_file_truncate(struct shs_os_handle file, uint64_t size);

/* The path from the root, with no symbolic link in it. -EXDEV if it leads through a network, on a
 * system where shs_os_path_is_absolute refuses those. */
int shs_os_path_resolve(const char *path, char resolved[SHS_MAX_PATH]);
bool shs_os_path_is_absolute(const char *path);
int shs_os_path_remove(const char *path);
/* The directory in which shm_open's objects are files; NULL on a system that has none. */
const char *shs_os_shm_directory(void);

#endif
