--- The functions of Windows and its C runtime that the harness needs, declared under private names.
local ffi = require "ffi"

local DECLARATIONS = {
  kernel32 = [[
    int AssignProcessToJobObject(void *, void *)
    int CloseHandle(void *)
    int CreateDirectoryW(const void *, void *)
    void *CreateFileMappingW(void *, void *, uint32_t, uint32_t, uint32_t, const void *)
    void *CreateJobObjectA(void *, const char *)
    int CreateProcessW(void *, void *, void *, void *, int, int, void *, void *, void *, void *)
    void *CreateRemoteThread(void *, void *, size_t, void *, void *, uint32_t, void *)
    void *CreateToolhelp32Snapshot(uint32_t, uint32_t)
    int DeleteFileW(const void *)
    int DuplicateHandle(void *, void *, void *, void **, uint32_t, int, uint32_t)
    int FindClose(void *)
    void *FindFirstFileW(const void *, void *)
    int FindNextFileW(void *, void *)
    void *GetCommandLineW(void)
    uint32_t GetCurrentDirectoryW(uint32_t, void *)
    void *GetCurrentProcess(void)
    int GetCurrentProcessId(void)
    int GetExitCodeProcess(void *, uint32_t *)
    uint32_t GetFileAttributesW(const void *)
    uint32_t GetLastError(void)
    uint32_t GetModuleFileNameW(void *, void *, uint32_t)
    void *GetModuleHandleA(const char *)
    void *GetProcAddress(void *, const char *)
    int GetThreadContext(void *, void *)
    int K32GetProcessMemoryInfo(void *, void *, uint32_t)
    void *MapViewOfFile(void *, uint32_t, uint32_t, uint32_t, size_t)
    int MultiByteToWideChar(unsigned, uint32_t, const char *, int, void *, int)
    void *OpenFileMappingW(uint32_t, int, const void *)
    void *OpenJobObjectA(uint32_t, int, const char *)
    void *OpenProcess(uint32_t, int, uint32_t)
    void *OpenThread(uint32_t, int, uint32_t)
    int PeekNamedPipe(void *, void *, uint32_t, void *, uint32_t *, void *)
    int Process32NextW(void *, void *)
    int Process32FirstW(void *, void *)
    int QueryInformationJobObject(void *, int, void *, uint32_t, void *)
    int QueryPerformanceCounter(int64_t *)
    int QueryPerformanceFrequency(int64_t *)
    int RemoveDirectoryW(const void *)
    int ResumeThread(void *)
    int SetFileAttributesW(const void *, uint32_t)
    int SetHandleInformation(void *, uint32_t, uint32_t)
    int SetInformationJobObject(void *, int, void *, uint32_t)
    int SuspendThread(void *)
    int TerminateProcess(void *, unsigned)
    int Thread32First(void *, void *)
    int Thread32Next(void *, void *)
    int UnmapViewOfFile(void *)
    size_t VirtualQueryEx(void *, const void *, void *, size_t)
    uint32_t WaitForSingleObject(void *, uint32_t)
    int WideCharToMultiByte(unsigned, uint32_t, const void *, int, char *, int, void *, void *)
  ]],
  ntdll = [[
    int NtDelayExecution(bool, const int64_t *)
    int NtQueryObject(void *, int, void *, uint32_t, void *)
    int NtQuerySystemInformation(int, void *, uint32_t, void *)
    int NtResumeProcess(void *)
    int NtSuspendProcess(void *)
  ]],
  msvcrt = [[
    int _chdir(const char *)
    int _close(int)
    void *_get_osfhandle(int)
    int64_t _lseeki64(int, int64_t, int)
    int _open(const char *, int, int)
    int _open_osfhandle(intptr_t, int)
    int _pipe(int *, unsigned, int)
    int _putenv(const char *)
    int _read(int, void *, unsigned)
    int _write(int, const void *, unsigned)
    int fflush(void *)
    char *strerror(int)
  ]],
}

local UTF8, MOST_CHARACTERS = 65001, 32768
local ALL_ACCESS = 0x1fffff

local win32 = { INVALID_HANDLE = ffi.cast("void *", -1), libraries = {} }

for name, declarations in pairs(DECLARATIONS) do
  local library = ffi.load(name)
  win32.libraries[name] = library
  for result, symbol, parameters in declarations:gmatch "([^\n]-)([%w_]+)(%b())" do
    ffi.cdef(('%s spec_support_%s%s asm("%s");'):format(result, symbol, parameters, symbol))
    win32[symbol] = library["spec_support_" .. symbol]
  end
end

--- Passes on the result of a call that gives zero or NULL when it fails, or raises its error.
function win32.check(result, what)
  if result == 0 or result == nil or result == win32.INVALID_HANDLE then
    error(("%s: Windows error %d"):format(what, win32.GetLastError()), 2)
  end
  return result
end

function win32.wide(text)
  local wide = ffi.new("uint16_t[?]", #text + 1)
  win32.MultiByteToWideChar(UTF8, 0, text, #text, wide, #text)
  return wide
end

local narrowed = ffi.new("char[?]", MOST_CHARACTERS)

---@param length? integer in characters; without it, the text ends with a zero
function win32.narrow(wide, length)
  local bytes =
    win32.WideCharToMultiByte(UTF8, 0, wide, length or -1, narrowed, MOST_CHARACTERS, nil, nil)
  return ffi.string(narrowed, length and bytes)
end

--- Gives what `fn(handle)` does for a process, or nothing if there is no such process.
function win32.with_process(pid, fn)
  local process = win32.OpenProcess(ALL_ACCESS, 0, pid or win32.GetCurrentProcessId())
  if process ~= nil then
    local result = fn(process)
    win32.CloseHandle(process)
    return result
  end
end

return win32
