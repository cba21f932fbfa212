/* The header of a .npy file, which is a Python dictionary. */
#ifndef SHS_CORE_FILES_NPY_HEADER_H
#define SHS_CORE_FILES_NPY_HEADER_H

#include "core/files/elements.h"

#define SHS_NPY_MAGIC "\x93NUMPY"
#define SHS_NPY_DICTIONARY_ROOM 256

/* The text is untrusted. On success the layout is valid. */
int shs_npy_parse_header(const char *text, size_t length, struct shs_stored_array *array);
/* Returns the length of the dictionary, which is not padded. The type is not bfloat16. */
size_t shs_npy_format_header(const struct shs_layout *layout,
                             char text[static SHS_NPY_DICTIONARY_ROOM]);

#endif
