/* Arguments and output are bytes here, which a terminal takes as UTF-8 already. */
#include "os/program.h"

int shs_os_program_begin(int *count, char ***arguments) {
  (void)count, (void)arguments;
  return 0;
}

void shs_os_program_prints_names(void) {
}
