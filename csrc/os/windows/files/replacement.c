#include "os/replacement.h"

#include <inttypes.h>
#include <stdio.h>
#include <wchar.h>

#include "os/probe.h"
#include "os/system.h"
#include "os/windows/files/path.h"

#define NAME_ROOM 40
/* Virus scanners and indexers open a file that has just been written, mostly for less than this. */
#define PATIENCE SHS_SECOND
#define RETRY_MILLISECONDS 10

struct new_file {
  bool replaces, is_marked;
  wchar_t path[SHS_MAX_PATH], temporary[SHS_MAX_PATH + NAME_ROOM];
  /* The old file's permissions. A list of them is at most 64 KiB. */
  _Alignas(SECURITY_DESCRIPTOR) char permissions[65536 + sizeof(SECURITY_DESCRIPTOR)];
};

static struct new_file *state_of(const struct shs_os_replacement *replacement) {
  return (struct new_file *)(uintptr_t)replacement->opaque[0];
}

static int examine_old(HANDLE old, struct new_file *file, SECURITY_ATTRIBUTES *security) {
  BY_HANDLE_FILE_INFORMATION info;
  if (GetFileType(old) != FILE_TYPE_DISK)
    return -ESPIPE;
  if (!GetFileInformationByHandle(old, &info))
    return shs_win32_failure();
  if (info.dwFileAttributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_READONLY))
    return info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? -EISDIR : -EACCES;
  /* Some file systems have neither links nor permissions, and refuse these questions. */
  DWORD length = GetFinalPathNameByHandleW(old, file->temporary, SHS_MAX_PATH, 0);
  if (length > 0 && length < SHS_MAX_PATH)
    wcscpy(file->path, file->temporary);
  if (GetKernelObjectSecurity(old, DACL_SECURITY_INFORMATION, file->permissions,
                              sizeof file->permissions, &length))
    security->lpSecurityDescriptor = file->permissions;
  return 0;
}

/* Finds the file that `path` leads to, and its permissions if it exists. */
static int locate(const char *path, struct new_file *file, SECURITY_ATTRIBUTES *security) {
  int status = shs_win32_path(path, file->path);
  if (status < 0 || file->path[2] == L'.')
    return status < 0 ? status : -ESPIPE;
  struct shs_os_handle old;
  status = shs_win32_open(file->path, READ_CONTROL | FILE_READ_ATTRIBUTES | FILE_WRITE_DATA, NULL,
                          OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, &old);
  file->replaces = status == 0;
  if (status == -ENOENT && GetLastError() == ERROR_DELETE_PENDING)
    return -EBUSY;
  if (status < 0)
    return status == -ENOENT && GetLastError() == ERROR_FILE_NOT_FOUND ? 0 : status;
  status = examine_old(shs_win32_of(old), file, security);
  shs_os_handle_close(&old);
  return status;
}

/* A file so marked goes with its last handle, however its process ends. */
static bool mark_for_deletion(struct shs_os_handle file, bool deletes) {
  FILE_DISPOSITION_INFO disposition = {deletes};
  return SetFileInformationByHandle(shs_win32_of(file), FileDispositionInfo, &disposition,
                                    sizeof disposition);
}

static int create(struct new_file *file, SECURITY_ATTRIBUTES *security,
                  struct shs_os_handle *made) {
  char name[NAME_ROOM];
  (void)snprintf(name, sizeof name, ".shstore-%016" PRIx64 ".tmp", shs_os_random());
  (void)shs_win32_widen(name, wcsrchr(wcscpy(file->temporary, file->path), L'\\') + 1, NAME_ROOM);
  int status = shs_win32_adopt(CreateFileW(file->temporary, GENERIC_WRITE | DELETE, 0, security,
                                           CREATE_NEW, FILE_ATTRIBUTE_NORMAL, NULL),
                               made);
  file->is_marked = status == 0 && mark_for_deletion(*made, true);
  return status;
}

int shs_os_replacement_begin(const char *path, struct shs_os_replacement *replacement) {
  SECURITY_ATTRIBUTES security = {.nLength = sizeof security};
  struct new_file *file = shs_os_alloc(sizeof *file);
  *replacement = (struct shs_os_replacement){.opaque = {(uintptr_t)file}};
  int status = file == NULL ? -ENOMEM : locate(path, file, &security);
  if (status == 0)
    status = create(file, &security, &replacement->file);
  if (status < 0)
    shs_os_free(file);
  return status;
}

static int finish_writing(struct shs_os_replacement *replacement) {
  /* Otherwise a power cut could lose the old contents as well as the new. */
  if (state_of(replacement)->replaces) {
    if (SHS_FAULT("fdatasync"))
      return -EIO;
    if (!FlushFileBuffers(shs_win32_of(replacement->file)))
      return shs_win32_failure();
  }
  SHS_STEP("replacement.written");
  return !state_of(replacement)->is_marked || mark_for_deletion(replacement->file, false)
             ? 0
             : shs_win32_failure();
}

static int try_renaming(const struct new_file *file) {
  if (MoveFileExW(file->temporary, file->path, MOVEFILE_REPLACE_EXISTING))
    return 0;
  /* The old file could be opened for writing, so this means that it is open or mapped. */
  return file->replaces && GetLastError() == ERROR_ACCESS_DENIED ? -EBUSY : shs_win32_failure();
}

static int rename_into_place(const struct new_file *file) {
  int64_t deadline = shs_os_now() + PATIENCE;
  if (SHS_FAULT("rename"))
    return -EIO;
  int status;
  while (((status = try_renaming(file)) == -EBUSY || status == -EACCES) && shs_os_now() < deadline)
    Sleep(RETRY_MILLISECONDS);
  return status;
}

int shs_os_replacement_commit(struct shs_os_replacement *replacement) {
  int status = finish_writing(replacement);
  shs_os_handle_close(&replacement->file);
  if (status == 0)
    status = rename_into_place(state_of(replacement));
  if (status < 0)
    shs_os_replacement_abort(replacement);
  else
    shs_os_free(state_of(replacement));
  return status;
}

void shs_os_replacement_abort(struct shs_os_replacement *replacement) {
  shs_os_handle_close(&replacement->file);
  DeleteFileW(state_of(replacement)->temporary);
  shs_os_free(state_of(replacement));
}
