#include "os/windows/runtime.h"

#include "os/library.h"

static struct shs_win32_runtime runtime;

/* The library from which `module` imports its stdio, or NULL. */
static HMODULE find_runtime_of(HMODULE module) {
  const char *base = (const char *)module;
  const IMAGE_NT_HEADERS *headers =
      (const void *)(base + ((const IMAGE_DOS_HEADER *)module)->e_lfanew);
  DWORD imports =
      headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
  for (const IMAGE_IMPORT_DESCRIPTOR *entry = (const void *)(base + imports);
       imports != 0 && entry->Name != 0; entry++) {
    HMODULE library = GetModuleHandleA(base + entry->Name);
    if (library != NULL && GetProcAddress(library, "_get_osfhandle") != NULL)
      return library;
  }
  return NULL;
}

static BOOL CALLBACK find_functions(INIT_ONCE *once, void *parameter, void **found) {
  (void)once, (void)parameter;
  HMODULE luajit = GetModuleHandleW(L"lua51.dll");
  HMODULE library = find_runtime_of(luajit != NULL ? luajit : shs_win32_own_module());
  if (library == NULL)
    return TRUE;
  shs_os_library_function(library, "__acrt_iob_func", &runtime.standard_stream);
  shs_os_library_function(library, "_get_stream_buffer_pointers", &runtime.buffer_of);
  if (!shs_os_library_function(library, "_set_thread_local_invalid_parameter_handler",
                               &runtime.set_misuse_handler))
    shs_os_library_function(library, "_set_invalid_parameter_handler", &runtime.set_misuse_handler);
  if (shs_os_library_function(library, "fflush", &runtime.flush) &&
      shs_os_library_function(library, "_fileno", &runtime.descriptor_of) &&
      shs_os_library_function(library, "_fseeki64", &runtime.seek) &&
      shs_os_library_function(library, "fread", &runtime.read) &&
      shs_os_library_function(library, "_write", &runtime.write) &&
      shs_os_library_function(library, "_get_osfhandle", &runtime.handle_of))
    *found = &runtime;
  return TRUE;
}

const struct shs_win32_runtime *shs_win32_runtime(void) {
  static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
  void *found = NULL;
  InitOnceExecuteOnce(&once, find_functions, NULL, &found);
  return found;
}

static void forgive(const wchar_t *condition, const wchar_t *function, const wchar_t *file,
                    unsigned line, uintptr_t reserved) {
  (void)condition, (void)function, (void)file, (void)line, (void)reserved;
}

/* By default Visual C++'s runtimes end a process that asks about a closed descriptor. */
struct shs_os_handle shs_win32_handle_in_runtime(int descriptor) {
  if (descriptor < 0 || shs_win32_runtime() == NULL)
    return SHS_NO_HANDLE;
  void *usual =
      runtime.set_misuse_handler != NULL ? runtime.set_misuse_handler((void *)forgive) : NULL;
  intptr_t native = runtime.handle_of(descriptor);
  if (runtime.set_misuse_handler != NULL)
    runtime.set_misuse_handler(usual);
  return shs_win32_handle((HANDLE)native);
}
