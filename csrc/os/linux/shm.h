/* POSIX shared-memory objects, by their names without a slash. */
#ifndef SHS_OS_LINUX_SHM_H
#define SHS_OS_LINUX_SHM_H

#include "os/linux/descriptor.h"
#include "os/linux/handle.h"
#include "os/memory.h"

#define SHS_SHM_MOUNT "/dev/shm"

/* Opens an object for reading and writing. Follows no link and waits for no peer. */
int shs_os_shm_open(const char *name);
/* A new object of mode 0600 that has no name yet, and vanishes unless it gets one. */
int shs_os_shm_create_unnamed(void);
/* Names such an object; -EEXIST if the name is taken. */
int shs_os_shm_link(int fd, const char *name);
int shs_os_shm_unlink(const char *name);
/* What has the name now. "" is the directory itself. */
int shs_os_shm_info(const char *name, struct shs_file_info *info);
int shs_os_shm_space(uint64_t *total, uint64_t *available);
/* Visits every object, until a visit gives a negative status. */
int shs_os_shm_each(int (*visit)(const char *name, uint64_t inode, void *context), void *context);

/* Returns how many bytes there were. */
int shs_os_shm_read(int fd, uint64_t offset, void *bytes, uint32_t length);
int shs_os_shm_write(int fd, uint64_t offset, const void *bytes, size_t length);

/* Replaces a shared mapping of a file by one made from `fd`, another description of that file. */
int shs_os_shm_remap(int fd, void *address, size_t bytes);

#endif
