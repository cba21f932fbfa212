/* For the shstore program, and never for the library. */
#ifndef SHS_OS_PROGRAM_H
#define SHS_OS_PROGRAM_H

/* Makes the arguments of main() UTF-8. */
int shs_os_program_begin(int *count, char ***arguments);
/* Has a terminal take what is printed as UTF-8, until the program exits. */
void shs_os_program_prints_names(void);

#endif
