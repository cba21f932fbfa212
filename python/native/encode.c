/* Python values as the parts and objects of a message. */
#include "native.h"

#include <math.h>

/* The library's own limit. Checking it here also stops a list that contains itself. */
#define DEEPEST 200

static int push(struct vector *vector, const void *item, size_t size) {
  if (vector->count == vector->room) {
    size_t room = vector->room > 0 ? 2 * vector->room : 8;
    void *items = PyMem_Realloc(vector->items, room * size);
    if (items == NULL) {
      PyErr_NoMemory();
      return -1;
    }
    vector->items = items;
    vector->room = room;
  }
  memcpy((char *)vector->items + vector->count++ * size, item, size);
  return 0;
}

static int put(struct encoded *encoded, shstore_value part) {
  return push(&encoded->parts, &part, sizeof part);
}

/* Another thread may change the containers while the message is being sent. */
static int keep(struct encoded *encoded, PyObject *value) {
  if (encoded->kept == NULL && (encoded->kept = PyList_New(0)) == NULL)
    return -1;
  return PyList_Append(encoded->kept, value);
}

static int put_integer(struct encoded *encoded, PyObject *value) {
  int overflow;
  int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (overflow == 0)
    return put(encoded, (shstore_value){SHSTORE_VALUE_INTEGER, {.integer = integer}});
  uint64_t large = PyLong_AsUnsignedLongLong(value);
  if (!PyErr_Occurred())
    return put(encoded, (shstore_value){SHSTORE_VALUE_UINT64, {.uint64 = large}});
  PyErr_SetString(PyExc_OverflowError, "an int that needs more than 64 bits cannot be sent");
  return -1;
}

static int put_bytes(struct encoded *encoded, PyObject *value) {
  char *bytes;
  Py_ssize_t length;
  if (PyBytes_AsStringAndSize(value, &bytes, &length) < 0 || keep(encoded, value) < 0)
    return -1;
  return put(encoded, (shstore_value){SHSTORE_VALUE_STRING, {.string = {bytes, (size_t)length}}});
}

static int put_text(struct encoded *encoded, PyObject *value) {
  PyObject *bytes = PyUnicode_AsEncodedString(value, "utf-8", "surrogateescape");
  int status = bytes != NULL ? put_bytes(encoded, bytes) : -1;
  Py_XDECREF(bytes);
  return status;
}

static int put_object(struct encoded *encoded, PyObject *value, const shstore_object *object) {
  size_t index = encoded->objects.count;
  if (keep(encoded, value) < 0 || push(&encoded->objects, &object, sizeof(shstore_object *)) < 0)
    return -1;
  return put(encoded, (shstore_value){SHSTORE_VALUE_OBJECT, {.index = index}});
}

/* Takes over `storage`. */
static int put_array(struct encoded *encoded, PyObject *array, shstore_storage *storage) {
  if (push(&encoded->storages, &storage, sizeof(shstore_storage *)) == 0)
    return put_object(encoded, array, shstore_storage_object(storage));
  shstore_storage_release(storage);
  return -1;
}

static int put_value(struct encoded *encoded, PyObject *value, int depth);

static int put_counts(struct encoded *encoded, Py_ssize_t items, Py_ssize_t pairs, int depth) {
  if (depth == DEEPEST) {
    PyErr_Format(PyExc_ValueError, "the value is nested more than %d deep, or contains itself",
                 DEEPEST);
    return -1;
  }
  if (items + 2 * pairs > INT32_MAX) {
    PyErr_SetString(PyExc_OverflowError, "the list or dict is too long for a Lua table");
    return -1;
  }
  return put(encoded,
             (shstore_value){SHSTORE_VALUE_TABLE, {.table = {(uint32_t)items, (uint32_t)pairs}}});
}

/* Converting an entry can run Python code, so this and put_dict go through a copy. */
static int put_list(struct encoded *encoded, PyObject *list, int depth) {
  PyObject *items = PySequence_Tuple(list);
  if (items == NULL)
    return -1;
  int status = put_counts(encoded, PyTuple_Size(items), 0, depth);
  for (Py_ssize_t i = 0; status == 0 && i < PyTuple_Size(items); i++)
    status = put_value(encoded, PyTuple_GetItem(items, i), depth + 1);
  Py_DECREF(items);
  return status;
}

static int put_key(struct encoded *encoded, PyObject *key, int depth) {
  size_t index = encoded->parts.count;
  if (put_value(encoded, key, depth) < 0)
    return -1;
  const shstore_value *part = (shstore_value *)encoded->parts.items + index;
  if (part->kind != SHSTORE_VALUE_NIL && part->kind != SHSTORE_VALUE_TABLE &&
      part->kind != SHSTORE_VALUE_OBJECT &&
      (part->kind != SHSTORE_VALUE_NUMBER || !isnan(part->as.number)))
    return 0;
  PyErr_Format(PyExc_TypeError, "a key must be a string, a number or a boolean, got %R", key);
  return -1;
}

static int put_dict(struct encoded *encoded, PyObject *dict, int depth) {
  PyObject *pairs = PyDict_Copy(dict), *key, *value;
  if (pairs == NULL)
    return -1;
  int status = put_counts(encoded, 0, PyDict_Size(pairs), depth);
  for (Py_ssize_t place = 0; status == 0 && PyDict_Next(pairs, &place, &key, &value);)
    status = put_key(encoded, key, depth + 1) < 0 ? -1 : put_value(encoded, value, depth + 1);
  Py_DECREF(pairs);
  return status;
}

static int put_simplified(struct encoded *encoded, PyObject *value, int depth) {
  static PyObject *simplify;
  if (simplify == NULL && (simplify = import_from("shstore._types", "simplify")) == NULL)
    return -1;
  if (Py_EnterRecursiveCall(" while encoding a value") != 0)
    return -1;
  PyObject *simpler = PyObject_CallFunctionObjArgs(simplify, value, NULL);
  int status = simpler != NULL ? put_value(encoded, simpler, depth) : -1;
  Py_XDECREF(simpler);
  Py_LeaveRecursiveCall();
  return status;
}

static int put_value(struct encoded *encoded, PyObject *value, int depth) {
  shstore_storage *storage;
  int is_array = storage_of(value, &storage);
  if (is_array != 0)
    return is_array < 0 ? -1 : put_array(encoded, value, storage);
  if (value == Py_None)
    return put(encoded, (shstore_value){.kind = SHSTORE_VALUE_NIL});
  if (PyBool_Check(value))
    return put(encoded, (shstore_value){SHSTORE_VALUE_BOOLEAN, {.boolean = value == Py_True}});
  if (PyLong_Check(value))
    return put_integer(encoded, value);
  if (PyFloat_Check(value))
    return put(encoded, (shstore_value){SHSTORE_VALUE_NUMBER, {.number = PyFloat_AsDouble(value)}});
  if (PyBytes_Check(value))
    return put_bytes(encoded, value);
  if (PyUnicode_Check(value))
    return put_text(encoded, value);
  if (PyList_Check(value) || PyTuple_Check(value))
    return put_list(encoded, value, depth);
  if (PyDict_Check(value))
    return put_dict(encoded, value, depth);
  const shstore_object *object = endpoint_object(value);
  return object != NULL ? put_object(encoded, value, object)
                        : put_simplified(encoded, value, depth);
}

int encode(PyObject *value, struct encoded *encoded) {
  *encoded = (struct encoded){0};
  return put_value(encoded, value, 0);
}

void encoded_release(struct encoded *encoded) {
  for (size_t i = 0; i < encoded->storages.count; i++)
    shstore_storage_release(((shstore_storage **)encoded->storages.items)[i]);
  PyMem_Free(encoded->storages.items);
  PyMem_Free(encoded->objects.items);
  PyMem_Free(encoded->parts.items);
  Py_XDECREF(encoded->kept);
}
