/* A family is a worker, its head, with the programs that it runs and those that they run. A program
 * that starts a session of its own has left it. The families of one pool have the same `label`. */
#ifndef SHS_OS_LINUX_FAMILY_H
#define SHS_OS_LINUX_FAMILY_H

#include <stdint.h>

/* Makes this process a head, which signals to its parent's group no longer reach. Its process group
 * is killed when it ends, unless that is by shs_os_leave. */
void shs_os_family_start(uint32_t label);
/* Lets the family outlive this process, if this is a head. */
void shs_os_family_spare(void);
/* Signals the family of `head`, even after its end; or with 0, every family that has the label. */
void shs_os_family_signal(uint32_t label, int32_t head, int signal);

#endif
