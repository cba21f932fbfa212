/* Windows documents no way to learn who has an object open. This asks the kernel for its table of
 * handles, as the system's own tools do. */
#include "os/windows/process/sections.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "os/system.h"
#include "os/windows/win32.h"

#include <winternl.h>

#define ALL_HANDLES 64
#define NAME_ROOM 512
#define VIEW_ALIGNMENT 65536

struct entry {
  void *object;
  ULONG_PTR pid;
  HANDLE handle;
  ULONG access;
  USHORT trace, type;
  ULONG attributes, reserved;
};

struct table {
  ULONG_PTR count, reserved;
  struct entry entries[];
};

struct search {
  int (*visit)(const struct shs_os_section *, void *context);
  void *context;
  /* Both are learnt from a section of this process's own. */
  USHORT type;
  char directory[3 * NAME_ROOM];
};

/* Gives the directory in `path`, and returns the name after it; NULL for a section with none. */
static const char *name_of(HANDLE section, char path[static 3 * NAME_ROOM]) {
  struct {
    UNICODE_STRING name;
    wchar_t room[NAME_ROOM];
  } info;
  if (NtQueryObject(section, ObjectNameInformation, &info, sizeof info - sizeof(wchar_t), NULL) <
          0 ||
      info.name.Length == 0)
    return NULL;
  info.name.Buffer[info.name.Length / sizeof(wchar_t)] = L'\0';
  char *slash =
      shs_win32_narrow(info.name.Buffer, path, 3 * NAME_ROOM) == 0 ? strrchr(path, '\\') : NULL;
  if (slash == NULL)
    return NULL;
  *slash = '\0';
  return slash + 1;
}

/* NULL for this process, and for one of another user. */
static HANDLE open_peer(ULONG_PTR pid) {
  HANDLE process = pid == GetCurrentProcessId()
                       ? NULL
                       : OpenProcess(PROCESS_DUP_HANDLE | PROCESS_QUERY_LIMITED_INFORMATION, FALSE,
                                     (DWORD)pid),
         token;
  if (process == NULL)
    return NULL;
  union {
    TOKEN_USER user;
    char room[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
  } owner;
  DWORD length;
  bool is_ours = OpenProcessToken(process, TOKEN_QUERY, &token);
  if (is_ours) {
    is_ours = GetTokenInformation(token, TokenUser, &owner, sizeof owner, &length) &&
              EqualSid(owner.user.User.Sid, shs_win32_user());
    CloseHandle(token);
  }
  if (!is_ours)
    CloseHandle(process);
  return is_ours ? process : NULL;
}

/* The number may have come to mean a pipe, and asking for the name of one of those can hang. */
static bool is_section(HANDLE handle) {
  struct {
    PUBLIC_OBJECT_TYPE_INFORMATION type;
    wchar_t room[NAME_ROOM];
  } info;
  const UNICODE_STRING *name = &info.type.TypeName;
  return NtQueryObject(handle, ObjectTypeInformation, &info, sizeof info, NULL) >= 0 &&
         name->Length == sizeof L"Section" - sizeof(wchar_t) &&
         memcmp(name->Buffer, L"Section", name->Length) == 0;
}

static int report(const struct search *search, HANDLE process, const struct entry *entry) {
  HANDLE copy;
  char path[3 * NAME_ROOM];
  if (!DuplicateHandle(process, entry->handle, GetCurrentProcess(), &copy, 0, FALSE,
                       DUPLICATE_SAME_ACCESS))
    return 0;
  struct shs_os_section section = {(int32_t)entry->pid, HandleToLong(entry->handle),
                                   is_section(copy) ? name_of(copy, path) : NULL,
                                   shs_win32_handle(copy)};
  int status = section.name != NULL && strcmp(path, search->directory) == 0
                   ? search->visit(&section, search->context)
                   : 0;
  CloseHandle(copy);
  return status;
}

/* The table lists each process's handles together. */
static int report_all(const struct search *search, const struct table *table) {
  int status = 0;
  for (const struct entry *entry = table->entries, *end = entry + table->count;
       entry < end && status >= 0;) {
    ULONG_PTR pid = entry->pid;
    HANDLE process = open_peer(pid);
    for (; entry < end && entry->pid == pid && status >= 0; entry++)
      if (process != NULL && entry->type == search->type)
        status = report(search, process, entry);
    if (process != NULL)
      CloseHandle(process);
  }
  return status;
}

static int learn_from(HANDLE sample, const struct table *table, struct search *search) {
  for (ULONG_PTR i = 0; i < table->count; i++) {
    if (table->entries[i].pid == GetCurrentProcessId() && table->entries[i].handle == sample) {
      search->type = table->entries[i].type;
      return name_of(sample, search->directory) != NULL ? 0 : -EIO;
    }
  }
  return -EACCES;
}

int shs_os_each_section(int (*visit)(const struct shs_os_section *, void *context), void *context) {
  char name[48];
  (void)snprintf(name, sizeof name, "shstore-survey-%016" PRIx64, shs_os_random());
  HANDLE sample =
      CreateFileMappingA(INVALID_HANDLE_VALUE, shs_win32_user_only(), PAGE_READWRITE, 0, 1, name);
  if (sample == NULL)
    return shs_win32_failure();
  struct search search = {.visit = visit, .context = context};
  void *table = NULL;
  int status = shs_win32_system_table(ALL_HANDLES, &table);
  if (table != NULL)
    status = learn_from(sample, table, &search);
  CloseHandle(sample);
  if (table != NULL && status == 0)
    status = report_all(&search, table);
  shs_os_free(table);
  return status;
}

bool shs_os_section_read(const struct shs_os_section *section, uint64_t offset, void *to,
                         size_t bytes) {
  size_t lead = offset % VIEW_ALIGNMENT;
  uint64_t start = offset - lead;
  const char *view = MapViewOfFile(shs_win32_of(section->copy), FILE_MAP_READ, (DWORD)(start >> 32),
                                   (DWORD)start, lead + bytes);
  if (view == NULL)
    return false;
  /* Unlike a plain copy, this fails on a page that is not committed. */
  bool is_read = ReadProcessMemory(GetCurrentProcess(), view + lead, to, bytes, NULL);
  UnmapViewOfFile(view);
  return is_read;
}

uint64_t shs_os_commit_room(void) {
  MEMORYSTATUSEX machine = {.dwLength = sizeof machine};
  return GlobalMemoryStatusEx(&machine) ? machine.ullAvailPageFile : 0;
}
