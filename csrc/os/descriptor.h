/* Kept until the pool's start uses handles. */
#include "os/linux/descriptor.h"
