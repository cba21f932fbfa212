#include "os/library.h"

#include <dlfcn.h>
#include <string.h>

#include "os/probe.h"

void *shs_os_library_open(const char *path, const char **reason) {
  *reason = "Cannot allocate memory";
  if (SHS_FAULT("dlopen"))
    return NULL;
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == NULL)
    *reason = dlerror();
  return library;
}

bool shs_os_library_is_loaded(const char *path) {
  void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (library != NULL)
    dlclose(library);
  return library != NULL;
}

bool shs_os_library_function(void *library, const char *name, void *slot) {
  void *address = dlsym(library, name);
  memcpy(slot, &address, sizeof address);
  return address != NULL;
}

void shs_os_limit_openmp(void) {
  void (*set_threads)(int count);
  void *library = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (library != NULL && shs_os_library_function(library, "omp_set_num_threads", &set_threads))
    set_threads(1);
}
