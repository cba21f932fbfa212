/* The C half of the Python package. It uses only shstore.h and Python's stable ABI.
 *
 * Whatever owns a resource, or takes a message, is in C, because Ctrl-C can raise between any two
 * steps of Python code. Functions give NULL or -1 with an exception set, as Python's own do. */
#ifndef SHSTORE_PYTHON_NATIVE_H
#define SHSTORE_PYTHON_NATIVE_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <errno.h>
#include <string.h>

#include "shstore.h"

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* ---- calls.c: what every call into the library needs ---- */

PyObject *raise_os_error(int code, const char *message);
/* The same for a call of the library that failed. */
PyObject *raise_status(int status);
/* A converter for "O&": None or seconds, to a double that is infinite for None. */
int to_timeout(PyObject *given, void *seconds);
/* Calls `attempt` without the GIL until it does not time out, or `timeout` has passed. */
int wait_for(int (*attempt)(void *context, double timeout), void *context, double timeout);
PyObject *import_from(const char *module, const char *name);
/* Makes a type and adds it to the module. */
PyTypeObject *add_type(PyObject *module, PyType_Spec *spec);
/* The last step of a deallocator. */
void free_instance(PyObject *instance);

/* ---- arrays.c ---- */

enum tensors { NUMPY, TORCH };

int arrays_init(PyObject *module);
/* A converter for "O&": "numpy" or "torch", to an enum tensors. It imports PyTorch if need be. */
int to_tensors(PyObject *given, void *tensors);
const char *tensors_name(enum tensors tensors);
/* An array or tensor on the storage's memory, which it retains. */
PyObject *array_of(shstore_storage *storage, enum tensors tensors);
/* A new storage on an array's memory: a view if that is shared, and otherwise a wrapped one, which
 * is valid while the array is. Gives 0, with no storage, for anything but a contiguous array of a
 * type that the library has, and otherwise 1. */
int storage_of(PyObject *array, shstore_storage **storage);

/* ---- encode.c ---- */

/* A list that grows. */
struct vector {
  void *items;
  size_t count, room;
};

/* A Python value, as shstore_channel_send_value takes it. */
struct encoded {
  struct vector parts, objects;
  struct vector storages; /* those of the objects that were made for it */
  PyObject *kept;         /* a list of what the parts point into */
};

/* Release `encoded` afterwards, also after a failure. */
int encode(PyObject *value, struct encoded *encoded);
void encoded_release(struct encoded *encoded);

/* ---- decode.c ---- */

PyObject *decode(const shstore_message *message, enum tensors tensors);

/* ---- endpoints.c: channels and topics ---- */

int endpoints_init(PyObject *module);
/* Each retains its argument. */
PyObject *channel_of(shstore_channel *channel, enum tensors tensors);
PyObject *topic_of(shstore_topic *topic, enum tensors tensors);
/* What a Channel or Topic is sent as; NULL, with no exception, for anything else. */
const shstore_object *endpoint_object(PyObject *value);

#endif
