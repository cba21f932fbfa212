/* Runs the functions named by __attribute__((cleanup)) when a Lua error passes through.
 *
 * LuaJIT raises an error as a structured exception of its own, and libgcc's handler ignores any
 * exception that gcc did not throw. These two functions replace libgcc's. A frame with a cleanup
 * catches the error, runs the cleanup, and raises the error again. */
#include <stdbool.h>
#include <stdint.h>
#include <windows.h>

#include "os/assert.h"

/* The low byte is the status, such as LUA_ERRRUN. The error's value stays on the Lua stack. */
#define LUAJIT_EXCEPTION 0xe24c4a00u
/* How gcc's tables mark a field that is left out, and one that is in LEB128. */
enum { OMITTED = 0xff, LEB128 = 0x01 };

static uintptr_t read_leb128(const uint8_t **at) {
  uintptr_t value = 0;
  for (int shift = 0;; shift += 7) {
    uint8_t byte = *(*at)++;
    value |= (uintptr_t)(byte & 0x7f) << shift;
    if (byte < 0x80)
      return value;
  }
}

/* The code that runs the cleanups for the call that the frame is in, or NULL if it has none. */
static void *find_landing_pad(const DISPATCHER_CONTEXT *frame) {
  const uint8_t *at = frame->HandlerData;
  SHS_ASSERT(at[0] == OMITTED && at[1] == OMITTED && at[2] == LEB128);
  at += 3;
  uintptr_t table_bytes = read_leb128(&at);
  uintptr_t function = frame->ImageBase + frame->FunctionEntry->BeginAddress;
  uintptr_t call = frame->ControlPc - 1 - function;
  for (const uint8_t *end = at + table_bytes; at < end;) {
    uintptr_t start = read_leb128(&at), length = read_leb128(&at), pad = read_leb128(&at);
    (void)read_leb128(&at);
    if (call - start < length)
      return pad != 0 ? (void *)(function + pad) : NULL;
  }
  return NULL;
}

EXCEPTION_DISPOSITION __gcc_personality_seh0(EXCEPTION_RECORD *exception, void *stack,
                                             CONTEXT *context, DISPATCHER_CONTEXT *frame) {
  DWORD code = exception->ExceptionCode;
  bool is_searching = !(exception->ExceptionFlags & (EXCEPTION_UNWINDING | EXCEPTION_EXIT_UNWIND));
  void *pad = is_searching && (code & ~0xffu) == LUAJIT_EXCEPTION ? find_landing_pad(frame) : NULL;
  /* The pad gets the code in rax, and passes it to _Unwind_Resume. */
  if (pad != NULL)
    RtlUnwindEx(stack, pad, exception, (void *)(uintptr_t)code, context, frame->HistoryTable);
  return ExceptionContinueSearch;
}

void _Unwind_Resume(void *code) {
  RaiseException((DWORD)(uintptr_t)code, EXCEPTION_NONCONTINUABLE, 0, NULL);
}
