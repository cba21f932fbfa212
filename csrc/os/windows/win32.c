#include "os/windows/win32.h"

#include <limits.h>
#include <winternl.h>

#include "os/system.h"

#define TOO_SMALL ((NTSTATUS)0xc0000004)

static const struct {
  DWORD error;
  int code;
} codes[] = {
    {ERROR_ACCESS_DENIED, EACCES},
    {ERROR_ALREADY_EXISTS, EEXIST},
    {ERROR_BAD_EXE_FORMAT, ENOEXEC},
    {ERROR_BAD_NETPATH, ENOENT},
    {ERROR_BAD_NET_NAME, ENOENT},
    {ERROR_BAD_PATHNAME, ENOENT},
    {ERROR_BROKEN_PIPE, EPIPE},
    {ERROR_BUFFER_OVERFLOW, ENAMETOOLONG},
    {ERROR_CALL_NOT_IMPLEMENTED, ENOSYS},
    {ERROR_CANT_RESOLVE_FILENAME, ELOOP},
    {ERROR_COMMITMENT_LIMIT, ENOMEM},
    {ERROR_DELETE_PENDING, ENOENT},
    {ERROR_DIRECTORY, ENOTDIR},
    {ERROR_DIR_NOT_EMPTY, ENOTEMPTY},
    {ERROR_DISK_FULL, ENOSPC},
    {1295 /* ERROR_DISK_QUOTA_EXCEEDED, which mingw lacks */, EDQUOT},
    {ERROR_EXE_MACHINE_TYPE_MISMATCH, ENOEXEC},
    {ERROR_FILENAME_EXCED_RANGE, ENAMETOOLONG},
    {ERROR_FILE_EXISTS, EEXIST},
    {ERROR_FILE_NOT_FOUND, ENOENT},
    {ERROR_FILE_TOO_LARGE, EFBIG},
    {ERROR_HANDLE_DISK_FULL, ENOSPC},
    {ERROR_INSUFFICIENT_BUFFER, ENAMETOOLONG},
    {ERROR_INVALID_DRIVE, ENOENT},
    {ERROR_INVALID_FUNCTION, EOPNOTSUPP},
    {ERROR_INVALID_HANDLE, EBADF},
    {ERROR_INVALID_NAME, ENOENT},
    {ERROR_INVALID_PARAMETER, EINVAL},
    {ERROR_LOCK_VIOLATION, EBUSY},
    {ERROR_MOD_NOT_FOUND, ENOENT},
    {ERROR_NOACCESS, EFAULT},
    {ERROR_NOT_ENOUGH_MEMORY, ENOMEM},
    {ERROR_NOT_ENOUGH_QUOTA, ENOMEM},
    {ERROR_NOT_SAME_DEVICE, EXDEV},
    {ERROR_NOT_SUPPORTED, EOPNOTSUPP},
    {ERROR_NO_DATA, EPIPE},
    {ERROR_NO_SYSTEM_RESOURCES, ENOMEM},
    {ERROR_NO_UNICODE_TRANSLATION, EILSEQ},
    {ERROR_OPERATION_ABORTED, EINTR},
    {ERROR_OUTOFMEMORY, ENOMEM},
    {ERROR_PATH_NOT_FOUND, ENOENT},
    {ERROR_PIPE_BUSY, EBUSY},
    {ERROR_PIPE_NOT_CONNECTED, EPIPE},
    {ERROR_PRIVILEGE_NOT_HELD, EPERM},
    {ERROR_SHARING_VIOLATION, EBUSY},
    {ERROR_TOO_MANY_OPEN_FILES, EMFILE},
    {ERROR_USER_MAPPED_FILE, EBUSY},
    {ERROR_WRITE_PROTECT, EROFS},
};

int shs_win32_status(DWORD error) {
  for (size_t i = 0; i < sizeof codes / sizeof *codes; i++)
    if (codes[i].error == error)
      return -codes[i].code;
  return -EIO;
}

int shs_win32_failure(void) {
  return shs_win32_status(GetLastError());
}

int shs_win32_adopt(HANDLE native, struct shs_os_handle *handle) {
  *handle = shs_win32_handle(native);
  return shs_os_handle_is_set(*handle) ? 0 : shs_win32_failure();
}

/* A size of 0 would ask for the length, and convert nothing. */
static int clamp(size_t room) {
  return room == 0 ? -1 : room < INT_MAX ? (int)room : INT_MAX;
}

int shs_win32_widen(const char *text, wchar_t *wide, size_t room) {
  int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide, clamp(room));
  return length > 0 ? 0 : shs_win32_failure();
}

int shs_win32_narrow(const wchar_t *wide, char *text, size_t room) {
  int length =
      WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, wide, -1, text, clamp(room), NULL, NULL);
  return length > 0 ? 0 : shs_win32_failure();
}

static struct security {
  INIT_ONCE once;
  union {
    TOKEN_USER token;
    char room[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
  } user;
  DWORD list[(sizeof(ACL) + sizeof(ACCESS_ALLOWED_ACE) + SECURITY_MAX_SID_SIZE) / sizeof(DWORD)];
  SECURITY_DESCRIPTOR descriptor;
  SECURITY_ATTRIBUTES attributes;
} security = {.once = INIT_ONCE_STATIC_INIT};

/* If the user cannot be found, the list stays empty, which lets nobody in. */
static BOOL CALLBACK describe_user(INIT_ONCE *once, void *parameter, void **context) {
  (void)once, (void)parameter, (void)context;
  static SID nobody = {SID_REVISION, 1, {SECURITY_NULL_SID_AUTHORITY}, {SECURITY_NULL_RID}};
  ACL *list = (ACL *)security.list;
  DWORD length;
  InitializeAcl(list, sizeof security.list, ACL_REVISION);
  InitializeSecurityDescriptor(&security.descriptor, SECURITY_DESCRIPTOR_REVISION);
  if (GetTokenInformation(GetCurrentProcessToken(), TokenUser, &security.user, sizeof security.user,
                          &length)) {
    AddAccessAllowedAce(list, ACL_REVISION, GENERIC_ALL, security.user.token.User.Sid);
    SetSecurityDescriptorOwner(&security.descriptor, security.user.token.User.Sid, FALSE);
  } else {
    security.user.token.User.Sid = &nobody;
  }
  SetSecurityDescriptorDacl(&security.descriptor, TRUE, list, FALSE);
  security.attributes =
      (SECURITY_ATTRIBUTES){sizeof security.attributes, &security.descriptor, FALSE};
  return TRUE;
}

SECURITY_ATTRIBUTES *shs_win32_user_only(void) {
  InitOnceExecuteOnce(&security.once, describe_user, NULL, NULL);
  return &security.attributes;
}

PSID shs_win32_user(void) {
  (void)shs_win32_user_only();
  return security.user.token.User.Sid;
}

DWORD shs_win32_milliseconds(int64_t deadline) {
  if (deadline == SHS_FOREVER)
    return INFINITE;
  int64_t left = deadline - shs_os_now();
  if (left <= 0)
    return 0;
  return left / SHS_MILLISECOND < INT_MAX ? (DWORD)(left / SHS_MILLISECOND) + 1 : INT_MAX;
}

int shs_win32_system_table(int kind, void **table) {
  for (ULONG room = 1 << 20; room != 0; room *= 2) {
    if ((*table = shs_os_alloc(room)) == NULL)
      break;
    NTSTATUS status = NtQuerySystemInformation((SYSTEM_INFORMATION_CLASS)kind, *table, room, NULL);
    if (status >= 0)
      return 0;
    shs_os_free(*table);
    *table = NULL;
    if (status != TOO_SMALL)
      return shs_win32_status(RtlNtStatusToDosError(status));
  }
  return -ENOMEM;
}

/* This also keeps the library loaded for good. Its finalizers, threads and shared memory outlive
 * any Lua state, and closing a state unloads the state's modules. */
HMODULE shs_win32_own_module(void) {
  HMODULE module = NULL;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     (const wchar_t *)(const void *)&security, &module);
  return module;
}

__attribute__((constructor)) static void stay_loaded(void) {
  (void)shs_win32_own_module();
}
