#include "cuda/errors.h"

#include "core/base/error.h"

struct shs_cudart shs_cudart;

/* The runtime keeps each thread's last error, where the program's own checks would find ours. */
bool shs_cuda_failed(shs_cudart_error error) {
  if (error != SHS_CUDART_SUCCESS)
    (void)shs_cudart.cudaGetLastError();
  return error != SHS_CUDART_SUCCESS;
}

static const struct remedy {
  shs_cudart_error error;
  int code;
  const char *advice;
} remedies[] = {
    {SHS_CUDART_OUT_OF_MEMORY, ENOMEM, ""},
    {SHS_CUDART_NOT_INITIALIZED, EPERM,
     "; if this process was forked after CUDA was used, " SHS_CUDA_FORK_ADVICE},
    {SHS_CUDART_STUB_DRIVER, ENODEV,
     "; take the toolkit's stubs directory off LD_LIBRARY_PATH, and install the NVIDIA driver"},
    {SHS_CUDART_OLD_DRIVER, ENODEV,
     "; install or update the NVIDIA driver, or set SHSTORE_CUDART to an older runtime"},
    {SHS_CUDART_NO_DEVICE, ENODEV, "; check nvidia-smi and CUDA_VISIBLE_DEVICES"},
    {SHS_CUDART_BAD_DEVICE, ENODEV, "; check nvidia-smi and CUDA_VISIBLE_DEVICES"},
    {SHS_CUDART_NOT_SUPPORTED, EOPNOTSUPP, ""},
    {SHS_CUDART_DRIVER_MISMATCH, ENODEV,
     "; the NVIDIA kernel module differs from the driver's library, so reload it or reboot"},
    {SHS_CUDART_SUCCESS, EIO, ""},
};

int shs_cuda_check(shs_cudart_error error, const char *doing) {
  if (!shs_cuda_failed(error))
    return 0;
  const struct remedy *remedy = remedies;
  while (remedy->error != error && remedy->error != SHS_CUDART_SUCCESS)
    remedy++;
  return shs_fail(remedy->code, "cannot %s: %s (%s)%s", doing, shs_cudart.cudaGetErrorString(error),
                  shs_cudart.cudaGetErrorName(error), remedy->advice);
}

int shs_cuda_check_ipc(shs_cudart_error error, const char *doing) {
  int status = shs_cuda_check(error, doing);
  if (error == SHS_CUDART_NOT_SUPPORTED)
    shs_error_set("%s; CUDA IPC is not available with this driver, as with many on Windows; use "
                  "to(\"cpu\") and share that",
                  shs_error_message());
  return status;
}
