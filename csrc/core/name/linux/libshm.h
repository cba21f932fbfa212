/* A client of PyTorch's own manager, which removes its names once it has no clients. A process has
 * one connection to each manager, for as long as it has a name registered there. */
#ifndef SHS_CORE_NAME_LINUX_LIBSHM_H
#define SHS_CORE_NAME_LINUX_LIBSHM_H

struct shs_libshm;

/* `name` has its leading slash and fits a request. Gives NULL and succeeds if the manager is gone,
 * since nothing is then left to remove the name from under us. */
int shs_libshm_register(const char *manager, const char *name, struct shs_libshm **connection);
/* NULL is allowed. A forked child lets go of the connection without speaking on it. */
void shs_libshm_free(struct shs_libshm *connection, const char *name);

#endif
